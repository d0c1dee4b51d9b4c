"""Measures box matching against plain Python, and the scoring of runaway answers.

Run it as `python tests/perf/box_scoring.py`. All times are CPU seconds of this process.
"""

import json
import random
import sys
import time

from scipy.optimize import linear_sum_assignment

from pytest_ocrbench import score
from pytest_ocrbench.scoring.boxes import match_boxes

SIZE = (2480, 3508)
MEGABYTE = 1_000_000
LEAST_RATIO = 10
MOST_SECONDS = 10


def seconds(work, repeats=1):
    best = float("inf")
    for _ in range(repeats):
        start = time.process_time()
        work()
        best = min(best, time.process_time() - start)
    return best


def plain_match(gold, answer):
    def iou(a, b):
        width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
        if width <= 0 or height <= 0:
            return 0.0
        shared = width * height
        return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)

    cost = [[1 - v if (v := iou(a, b)) >= 0.5 else 1e6 for b in answer] for a in gold]
    return [(i, j) for i, j in zip(*linear_sum_assignment(cost), strict=True) if cost[i][j] < 1]


def compare_matching(gold, draw):
    def jittered(boxes):
        return [[side + draw.randint(-4, 4) for side in box] for box in boxes]

    ratios = []
    for name, answer in {
        "400 lines, 400 boxes": jittered(gold),
        "400 lines, 40 found twice": jittered(gold + gold[::10]),
        "400 lines, each found twice": jittered(gold + gold),
    }.items():
        assert len(match_boxes(gold, answer)) == len(plain_match(gold, answer))
        plain = seconds(lambda answer=answer: plain_match(gold, answer), 5)
        ours = seconds(lambda answer=answer: [match_boxes(gold, answer) for _ in range(20)], 3) / 20
        ratios.append(plain / ours)
        print(f"{name:<48}{ours * 1000:6.1f} ms, {plain / ours:.0f} times as fast as plain Python")
    return min(ratios)


def time_runaways(gold):
    records = [{"text": f"Line {n} of the page", "bbox": box} for n, box in enumerate(gold)]
    text = " ".join(record["text"] for record in records)
    golds = {"box": gold, "lines": records, "text": text}

    def loop(start, unit):
        return start + unit * (MEGABYTE // len(unit))

    answers = {
        "10,000 boxes, one repeated": ("box", json.dumps(gold + gold[-1:] * 9600)),
        "10,000 boxes, the page repeated, cut": ("box", json.dumps(gold * 25)[:-9]),
        "10,000 records, cut": ("lines", json.dumps(records * 25)[:-9]),
        "1 MB of boxes without commas": ("box", loop("[", f"{gold[0]} ")),
        "1 MB of records in single quotes": ("lines", repr(records * 42)),
        "1 MB of records with stray quotes": (
            "lines",
            loop("[", '{"text": "a "b" c, "bbox": [1},'),
        ),
        '1 MB of {"a":"[': ("lines", loop("[", '{"a":"[')),
        "1 MB of {": ("lines", loop("[", "{")),
        '1 MB of {"text": "a "b" c,': ("text", loop("", '{"text": "a "b" c, ')),
        "1 MB of [1]": ("box", loop("", "[1]")),
    }
    times = []
    for name, (output, answer) in answers.items():
        arguments = ("grounded", answer, golds[output])
        times.append(seconds(lambda a=arguments, o=output: score(*a, output=o, size=SIZE)))
        print(f"{name:<48}{times[-1]:6.2f} s")
    return max(times)


def main():
    draw = random.Random(0)
    gold = [
        [left, top, left + draw.randint(200, 540), top + 26]
        for top in range(100, 3400, 33)
        for left in range(100, 2400, 580)
    ]
    assert len(gold) == 400
    ratio, slowest = compare_matching(gold, draw), time_runaways(gold)
    return 0 if ratio >= LEAST_RATIO and slowest <= MOST_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
