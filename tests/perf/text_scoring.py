"""SARD against the plain recipe, and CHURRO on loops: python tests/perf/text_scoring.py"""

import random
import sys
import time
import warnings

from nltk.translate.bleu_score import sentence_bleu
from rapidfuzz.distance import Levenshtein

from pytest_ocrbench import score
from pytest_ocrbench.scoring.edits import char_edits

LETTERS = "ابتثجحخدذرزسشصضطظعغفقكلمنهويءأإآةى"
XML = "<HistoricalDocument><Page><Body>"
LOOPS = [
    *("the same words again ", "a", "\n", " ", "-", ".", "| ", "a-\n", "1.", "\u0301\u0323", "ﷺ"),
    *("[", "![", "[a](", "[a]\n", "<", "<p ", "<input ", "<input checked=", "<output ", "&#1"),
    *("<Gap/>", "<Gap ", "<Line>word</Line>", "<Line ", "<?xml ", "<Page><Body>word "),
]


def seconds(work, repeats):
    times = []
    for _ in range(repeats):
        char_edits.cache_clear()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def page(rng, words=800):
    vocabulary = ["".join(rng.choices(LETTERS, k=rng.randint(2, 8))) for _ in range(3000)]
    weights = [1 / rank for rank in range(1, 3001)]
    return " ".join(rng.choices(vocabulary, weights, k=words))


def misread(rng, text, rate):
    def slip(letter):
        return rng.choice(["", rng.choice(LETTERS), letter + rng.choice(LETTERS)])

    return "".join(slip(letter) if rng.random() < rate else letter for letter in text)


def recipe(answer, gold):
    gold_words, answer_words = gold.split(), answer.split()
    return {
        "cer": Levenshtein.distance(answer, gold) / len(gold),
        "wer": Levenshtein.distance(answer_words, gold_words) / len(gold_words),
        "bleu": sentence_bleu([gold_words], answer_words),
    }


def sard_speedup(rng, rate):
    pairs = [(misread(rng, gold, rate), gold) for gold in (page(rng) for _ in range(40))]
    for pair in pairs:
        ours = score("sard", *pair)
        assert all(abs(value - ours[name]) < 1e-9 for name, value in recipe(*pair).items())
    # Taking turns spreads any other load on the machine over both sides.
    turns = [
        (
            seconds(lambda: [recipe(*pair) for pair in pairs], 1),
            seconds(lambda: [score("sard", *pair) for pair in pairs], 1),
        )
        for _ in range(15)
    ]
    theirs, ours = map(min, zip(*turns, strict=True))
    each = 1000 * ours / len(pairs)
    print(f"SARD, {rate:.0%} misread: {theirs / ours:.1f} times as fast, {each:.2f} ms a page")
    return theirs / ours


def churro_growth(gold):
    """Return the worst growth in time for an answer four times as long."""
    found = []
    for scorer in ("churro", "churro-paper"):
        for unit in LOOPS:
            for head, tail in (("x", "x"), ("x", "])>x"), (XML, "")):

                def cost(length, scorer=scorer, head=head, unit=unit, tail=tail):
                    answer = head + unit * (length // len(unit)) + tail
                    return seconds(lambda: score(scorer, answer, gold, language="Arabic"), 2)

                long = cost(100_000)
                found.append((long / cost(25_000), long, scorer, head + unit * 2 + tail))
    for title, row in (("growth", max(found)), ("time", max(found, key=lambda row: row[1]))):
        print(
            "CHURRO, worst {}: {:.1f} times from 25,000 to 100,000 characters, "
            "{:.3f} s ({}, {!r})".format(title, *row)
        )
    plain = found[0]
    print(f"CHURRO, a loop of words: {plain[0]:.1f} times, {plain[1]:.3f} s; {len(found)} loops")
    return max(found)[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng = random.Random(0)
    speedups = [sard_speedup(rng, rate) for rate in (0.01, 0.05, 0.2)]
    # Linear growth is 4 times, and quadratic growth 16.
    sys.exit(speedups[1] < 3 or churro_growth(page(rng, 400)) > 8)
