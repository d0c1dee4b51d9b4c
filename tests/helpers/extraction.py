"""Invented records, models that read each field at a rate of their own, and their weekly runs."""

import json
import random
from dataclasses import dataclass

from runs import accepted, judged, run_of

from pytest_ocrbench.benchmarks.extraction import Extraction
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import Prediction, Sample

_SCORING = Scoring()


def invoice(rng, rows):
    items = [
        {
            "name": " ".join(rng.choices(["oak", "pine", "bolt", "nail", "glue", "rope"], k=3)),
            "code": f"{rng.randrange(10**6):06}",
            "count": rng.randint(1, 9),
            "price": f"{rng.uniform(1, 500):.2f}",
            "tax": rng.choice(["A", "B"]),
        }
        for _ in range(rows)
    ]
    return {"number": f"R-{rng.randrange(9999)}", "items": items, "total": "1250.00"}


def scored(golds, answers, slices=lambda name: {}):
    """Make a run of the real scorer's results. Both are by id."""
    results = []
    for name, gold in golds.items():
        sample = Sample(name, None, gold, slices(name), protocol="json-record", form="json")
        answer = answers[name]
        text = answer if isinstance(answer, str) else json.dumps(answer)
        results.append(_SCORING.score(sample, Prediction(text))[0])
    return run_of(results, Extraction(golds, {}, "pages").metrics, rates=())


@dataclass
class Forms:
    """Fields and pages of unequal difficulty. A third of the fields are often or mostly blank."""

    golds: dict
    rates: dict
    hardness: dict
    folders: int
    rng: random.Random

    @classmethod
    def make(cls, count, fields, seed, median=0.05, folders=1):
        rng = random.Random(f"{count} {fields} {seed} {median}")
        names = [f"f{number:02}" for number in range(fields)]
        filled = {
            name: rng.choice([0.5, 0.05]) if n % 3 == 1 else 1 for n, name in enumerate(names)
        }
        golds = {
            f"{page:04}": {f: f"{f} {page}" if rng.random() < filled[f] else None for f in names}
            for page in range(count)
        }
        rates = {name: min(median * rng.lognormvariate(0, 1), 0.7) for name in names}
        hardness = {page: rng.lognormvariate(0, 0.5) for page in golds}
        return cls(golds, rates, hardness, folders, rng)

    def run(self, rate=lambda field, usual: usual):
        """Each run draws its own errors. A blank field is invented a fifth as often."""
        answers = {}
        for page, gold in self.golds.items():
            answers[page] = answer = dict(gold)
            for field, value in gold.items():
                chance = (
                    rate(field, self.rates[field]) * self.hardness[page] * (1 if value else 0.2)
                )
                if self.rng.random() < chance:
                    answer[field] = (
                        self.rng.choice(["wrong", "wrong", None]) if value else "made up"
                    )
        return scored(self.golds, answers, lambda page: {"folder": str(int(page) % self.folders)})


def after(baseline, candidate, text=None):
    """Judge a run by what `accept` writes for the baseline."""
    return judged(candidate, text or accepted(baseline), baseline)
