"""A user's flow on pages that have no ground truth."""

import json

from fakes import draw


class Production:
    """Pages without ground truth in prod/, and runs of replayed answers to them."""

    def __init__(self, path, bench, ocrbench):
        self.path, self._bench, self._ocrbench = path, bench, ocrbench

    def run(self, name, answers, *words, **more):
        rows = []
        for page, answer in answers.items():
            if not list((self.path / "prod").glob(f"{page}.*")):
                draw(self.path / "prod" / f"{page}.png", page)
            rows.append(
                {"id": page} | (answer if isinstance(answer, dict) else {"prediction": answer})
            )
        (self.path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        command = f"--ocr-model=replay:{name}.jsonl", "--ocr-data=prod", "--ocr-option=truth=none"
        return self._bench(*command, *words, to=f"{name}.json", **more)

    def pair(self, olds, news, *words):
        assert (self.run("old", olds, *words).ret, self.run("new", news, *words).ret) == (0, 0)
        return self

    def limit(self, text):
        (self.path / "thresholds.toml").write_text(text)

    def ask(self, count=100, *words):
        runs = "old.json", "new.json"
        code, output = self._ocrbench("review", *runs, "-n", count, "--questions=q.jsonl", *words)
        assert code == 0, output
        lines = (self.path / "q.jsonl").read_text("utf-8").split("\n")
        return [json.loads(line) for line in lines if line]

    def compare(self, rows, *words):
        """Return the exit code, the output and the judged run."""
        (self.path / "j.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        (judged := self.path / "judged.json").unlink(missing_ok=True)
        files = "old.json", "new.json", "--judgements=j.jsonl", "-o", judged
        code, output = self._ocrbench("compare", *files, *words)
        return code, output, json.loads(judged.read_text("utf-8")) if judged.exists() else None


def by_the_gold(questions, golds):
    """Judge as a program would that has only the questions file."""
    for row in questions:
        readings = {side: row["before"] + row[side] + row["after"] for side in "ab"}
        right = [side for side in "ab" if readings[side] in golds[row["sample"]]]
        choice = max(right, key=lambda side: len(row[side]), default="same")
        yield {"question": row["question"], "choice": choice}


def review_of(run):
    return run["benchmarks"]["prod"]["pairing"]["review"]
