"""Pairs of runs whose gold is hidden from the product, and programs that judge them by it."""

import random
from dataclasses import dataclass, replace

import numpy as np
from rapidfuzz.distance import Levenshtein

from pytest_ocrbench.gates.review import judge_review
from pytest_ocrbench.records import BenchmarkRun, Gate, Prediction, Result, Sample
from pytest_ocrbench.review.draw import Choice, Draw
from pytest_ocrbench.scoring import installed

LETTERS = "abcdefghijklmnopqrstuvwxyz"


def _page(sample):
    return int(sample.id[:5])


class _Remembering(Draw):
    """Many draws are made of one pair, whose pages need to be compared only once."""

    def __init__(self, benchmark, known):
        self._known = known
        super().__init__(benchmark)

    def _differences(self, new):
        if (page := _page(new.sample)) not in self._known:
            self._known[page] = super()._differences(new)
        return self._known[page]


@dataclass
class Pair:
    golds: list
    olds: list
    news: list
    form: str = "text"

    def __post_init__(self):
        scorer = installed(self.form)()
        sides = [list(map(scorer.prepare, some, self.golds)) for some in (self.olds, self.news)]
        self.scored_golds = [one.gold for one in sides[0]]
        old, new = (np.array([Levenshtein.distance(c.gold, c.answer) for c in s]) for s in sides)
        self.moves, self.lengths = new - old, np.array(list(map(len, self.scored_golds)))
        self.rise = self.moves.sum() / self.lengths.sum()
        self._judged, self._places = {}, {}

    def draw(self, seed=0, times=1):
        """Each page is there so many `times`. A draw follows from the benchmark's name too."""
        ids = (f"{n:05}/{copy}" for n in range(len(self.golds)) for copy in range(times))
        samples = [Sample(name, None, None, form=self.form) for name in ids]
        old, new = (
            [Result(sample, Prediction(answers[_page(sample)]), {}) for sample in samples]
            for answers in (self.olds, self.news)
        )
        benchmark = BenchmarkRun(f"trial-{seed}", {}, [], {}, len(samples), new)
        return _Remembering(
            replace(benchmark, baseline={r.sample.id: r for r in old}), self._places
        )

    def judge(self, question, types=True):
        """Take the reading that is right. Else type the gold's words, or take the nearer one."""
        key = _page(question.result.sample), question.place.starts
        if key not in self._judged:
            self._judged[key] = self._right_reading(question)
        right = self._judged[key]
        a, b = (Levenshtein.distance(one.strip(), right) for one in question.readings)
        if a == b:
            return Choice("same")
        return Choice("neither", right) if types and a and b else Choice("ab"[b < a])

    def _right_reading(self, question):
        """Cut it from the gold, where the answer with the better reading has the place."""
        gold, place = self.scored_golds[_page(question.result.sample)], question.place
        (old, new), (i, j) = question.texts, place.starts
        sides = [(old, i, place.old, place.new), (new, j, place.new, place.old)]

        def gain_by_the_other(side):
            text, start, own, other = side
            swapped = text[:start] + other + text[start + len(own) :]
            return Levenshtein.distance(text, gold) - Levenshtein.distance(swapped, gold), own

        text, start, reading, _ = min(sides, key=gain_by_the_other)
        blocks = Levenshtein.opcodes(text, gold)

        def in_the_gold(at):
            block = next((one for one in blocks if one.src_end > at), None)
            return (
                min(block.dest_start + at - block.src_start, block.dest_end) if block else len(gold)
            )

        first = in_the_gold(start - 1) + 1 if start else 0
        return gold[first : in_the_gold(start + len(reading))].strip()

    def review(self, draw, count, types=True, tolerance=0.001):
        return next(self.rounds(draw, [count], types, tolerance))

    def rounds(self, draw, counts, types=True, tolerance=0.001):
        """Yield the review after each round. It counts what is `read`, and its `context`."""
        judged, self.read, self.context = {}, 0, 0
        for count in counts:
            for question in draw.questions(range(len(judged), min(count, draw.places))):
                judged[question.number] = choice = self.judge(question, types)
                self.read += sum(map(len, [*question.readings, choice.text]))
                self.context += sum(map(len, question.context(is_located=True)))
            yield draw.review(judged, tolerance)


def trial(pair, draw, rounds, types=True):
    """Look after each round, and stop at a verdict. Return it, and whether each interval held."""
    has_held, verdict = True, "incomplete"
    for review in pair.rounds(draw, rounds, types):
        has_held &= review.rise.low - 1e-9 <= pair.rise <= review.rise.high + 1e-9
        outcome = judge_review(Gate("", "", "", ""), review).outcome
        verdict = {"passed": "pass", "failed": "fail"}.get(outcome, verdict)
        if verdict != "incomplete":
            break
    return verdict, has_held, review


def converters(folder, old, new):
    """Two converters' answers to DP-Bench's pages."""
    golds = sorted((folder / "gold").glob("*.md"))
    sides = ([folder / "answers" / name / gold.name for gold in golds] for name in (old, new))
    return Pair(
        *([file.read_text("utf-8") for file in some] for some in (golds, *sides)), "markdown"
    )


def invented(seed, pages=60, words=150, shared=0.02, old=0.004, new=0.004, fault=None, on=0.05):
    """Both runs misread a `shared` share of the letters, and each some more of its own.

    `fault` spoils the new answer further `on` a share of the pages.
    """
    rng = random.Random(seed)
    known = ["".join(rng.choices(LETTERS, k=rng.randint(2, 9))) for _ in range(2000)]
    often = [1 / rank for rank in range(1, len(known) + 1)]

    def misread(text, rate):
        letters = list(text)
        for place in (place for place in range(len(text)) if rng.random() < rate):
            letters[place] = rng.choice([*LETTERS, "", "", "", letters[place] + "i"])
        return "".join(letters)

    golds = [" ".join(rng.choices(known, often, k=words)) for _ in range(pages)]
    olds, news = [], []
    for gold in golds:
        hardness = rng.lognormvariate(-0.32, 0.8)
        both = misread(gold, min(shared * hardness, 0.5))
        olds.append(misread(both, old * hardness))
        answer = misread(both, new * hardness)
        news.append(fault(answer) if fault and rng.random() < on else answer)
    return Pair(golds, olds, news)


def dropped(text):
    return text[: len(text) // 3] + text[2 * len(text) // 3 :]


def repeated(text):
    return text[: len(text) // 2] + text[len(text) // 3 :]


def swapped(text):
    a, b, c = (len(text) * part // 10 for part in (3, 4, 5))
    return text[:a] + text[b:c] + text[a:b] + text[c:]
