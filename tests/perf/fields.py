"""The json scorer beside two others, its worst cases, and its gates: python tests/perf/fields.py

It needs `pip install anls-star omni-extract-bench`. `speed`, `limits` or `gates` runs one part.
"""

import json
import random
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from extraction import Forms, after, invoice, scored
from runs import accepted

from pytest_ocrbench import score

ROW = {"type": "object", "properties": {key: {} for key in invoice(random.Random(), 1)["items"][0]}}
SCHEMA = {"properties": {"number": {}, "total": {}, "items": {"type": "array", "items": ROW}}}


def misread(record, rng, rate):
    def row(item):
        return {k: f"{str(v)[1:]}7" if rng.random() < rate else v for k, v in item.items()}

    return record | {
        "items": [row(one) for one in rng.sample(record["items"], len(record["items"]))]
    }


def seconds(work, times):
    def once():
        started = time.process_time()
        work()
        return time.process_time() - started

    return statistics.median(once() for _ in range(times))


def speed():
    from anls_star import anls_score
    from omni_extract_bench import score as omni_score

    rng = random.Random(1)
    gold = invoice(rng, 200)
    for rate in (0.05, 0.5, 1):
        text = json.dumps(misread(gold, rng, rate))
        ours = seconds(lambda text=text: score("json", text, gold), 9)
        omni = seconds(lambda text=text: omni_score(json.loads(text), gold, SCHEMA), 9)
        anls = seconds(lambda text=text: anls_score(gold, json.loads(text)), 1)
        print(
            f"200 shuffled rows, {rate:.0%} of the leaves misread: {1000 * ours:.0f} ms, "
            f"{ours / omni:.2f} of omni-extract-bench's time and {ours / anls:.4f} of anls-star's"
        )


def _case(name):
    rng = random.Random(2)
    gold = invoice(rng, 4000 if "4,000" in name else 200)
    row = json.dumps(gold["items"][0])
    if "100,000" in name:
        text = '{"items": [' + ",".join([row] * 100_000) + "]}" * ("closed" in name)
    elif "7,900" in name:
        text = '{"items": [' + ",".join([row] * 7900) + "]}"
    elif "nested" in name:
        for item in gold["items"]:
            item["parts"] = [
                {"tax": one["tax"], "count": one["count"]} for one in invoice(rng, 4)["items"]
            ]
        answer = misread(gold, rng, 0)
        text = json.dumps(answer | {"items": [one | {"code": "?"} for one in answer["items"]]})
    else:
        text = json.dumps(misread(gold, rng, 1 if "all" in name else 0.05))
    taken = seconds(lambda: scored({"a": gold}, {"a": text}), 1)
    return f"{name}: {taken:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB"


def limits():
    cases = [
        *("a loop of 100,000 rows, closed", "a loop of 100,000 rows, cut off"),
        *("a loop of 7,900 rows against 200", "200 rows with 4 nested rows each"),
        *("4,000 rows, 5% misread", "4,000 rows, all misread"),
    ]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(*pool.map(_case, cases), sep="\n")


def _worse(field, usual):
    return min(usual + 0.3, 1) if field == "f00" else usual / 2


def _trial(count, folders, median, seed):
    forms = Forms.make(count, 30, seed, median, folders)
    text = accepted(baseline := forms.run())
    equal, worse = (after(baseline, run, text) for run in (forms.run(), forms.run(_worse)))
    return equal.verdict == "pass", worse.verdict == "pass"


def gates(rounds=100):
    print("30 fields. The worse model gets 30% more of one field wrong, and half of the others'.")
    with ProcessPoolExecutor() as pool:
        for count, folders in ((24, 1), (60, 1), (200, 1), (200, 5)):
            for median in (0.005, 0.05, 0.2):
                trials = [pool.submit(_trial, count, folders, median, n) for n in range(rounds)]
                equal, worse = map(statistics.mean, zip(*(t.result() for t in trials), strict=True))
                print(
                    f"{count} pages in {folders} folders, {median:.1%} wrong: "
                    f"equal passes {equal:.0%}, worse passes {worse:.0%}",
                    flush=True,
                )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "limits", "gates"):
        {"speed": speed, "limits": limits, "gates": gates}[part]()
