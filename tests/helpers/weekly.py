"""A user's weekly flow on replayed answers: a folder of scans, a first run, and later ones."""

import json
import random
import tomllib

from fakes import draw

WORDS = ["river", "mill", "granary", "ledger", "bridge", "toll", "parish", "orchard", "lantern"]
LOOP = " the mill" * 600


def gold(name):
    rng = random.Random(name)
    words = rng.choices(WORDS, k=90)
    amounts = [f"{rng.randint(10, 999)}.{rng.randint(10, 99)}" for _ in range(2)]
    return " ".join([*words, *amounts])


def misread(text, rate, seed=0):
    """Spoil that share of the characters, and only letters."""
    letters = [place for place, character in enumerate(text) if character.isalpha()]
    places = set(random.Random(f"{text}{seed}").sample(letters, round(rate * len(text))))
    return "".join("x" if place in places else character for place, character in enumerate(text))


class Weekly:
    COMMAND = "--ocr-model=replay:answers.jsonl", "--ocr-data=scans"

    def __init__(self, path, bench):
        self.path, self._bench, self.golds = path, bench, {}

    def add(self, folder, count, text=gold, suffix=".txt"):
        start = sum(name.startswith(f"{folder}/") for name in self.golds)
        for name in (f"{folder}/{number:03}" for number in range(start, start + count)):
            self.golds[name] = text(name)
            draw(self.path / "scans" / f"{name}.png", name)
            (self.path / "scans" / f"{name}{suffix}").write_text(self.golds[name])
        return self

    def run(self, read, *args, **more):
        """Run pytest. `read` is a share of misread characters, or a function of name and gold."""
        self._answer(read)
        return self._bench(*self.COMMAND, *args, judged=True, **more)

    def judge(self, read, **arguments):
        """Do the same far faster, where pytest's part is not the subject. Return the run file."""
        from pytest_ocrbench import evaluate

        self._answer(read)
        evaluate("replay:answers.jsonl", "scans", **arguments).save("run.json")
        return json.loads((self.path / "run.json").read_text())

    def verdict(self, read, **arguments):
        return self.judge(read, **arguments)["verdict"]

    def accept(self, read):
        self.judge(read)
        assert self.accepts()
        return self

    def accepts(self):
        from pytest_ocrbench.cli import main

        return main(["accept", "run.json"]) == 0

    def _answer(self, read):
        rows = (
            {"id": name, "prediction": read(name, text) if callable(read) else misread(text, read)}
            for name, text in self.golds.items()
        )
        (self.path / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))

    @property
    def accepted(self):
        return tomllib.loads((self.path / "thresholds.toml").read_text())["scans"]["accepted"]

    @property
    def files(self):
        paths = (self.path / name for name in ("thresholds.toml", "baseline.json"))
        return [path.read_bytes() if path.is_file() else None for path in paths]
