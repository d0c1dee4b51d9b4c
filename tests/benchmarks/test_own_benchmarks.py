"""A third party's benchmark with structured gold and a scorer of its own: the docs' example."""

import json

import pytest
from fakes import Site, draw
from support import example

from pytest_ocrbench import evaluate

EXAMPLE = example("class Fields")
KEYS = {"company": "MERRY MART SDN BHD", "date": "26/12/2026", "total": "9.50"}
RUN = Site.REPLAY, "--ocr-data=keys=data"


@pytest.fixture
def receipts(pytester, site, monkeypatch):
    """Write four receipts. The answer to the first is as given, and the others are right."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    pytester.makeconftest(EXAMPLE)
    site.thresholds("[keys.sample]\nfields.min = 1\n[keys.aggregate]\nwrong_total_rate.max = 0")
    (pytester.path / "data/key").mkdir(parents=True)

    def write(first=KEYS):
        answers = list(enumerate([first, KEYS, KEYS, KEYS]))
        rows = (json.dumps({"id": n, "prediction": json.dumps(one)}) for n, one in answers)
        (pytester.path / "answers.jsonl").write_text("\n".join(rows))
        for number, answer in answers:
            (pytester.path / f"data/key/{number}.json").write_text(json.dumps(KEYS))
            draw(pytester.path / f"data/img/{number}.png", json.dumps(answer))
            (pytester.path / f"data/img/{number}.png").replace(f"data/img/{number}.jpg")

    write()
    return write


def test_the_example_is_short():
    assert len([line for line in EXAMPLE.splitlines() if line.strip()]) <= 30


def test_the_example_passes_then_fails_with_its_own_flag(bench, receipts, pytester):
    assert bench(*RUN).run["verdict"] == "pass"
    receipts(KEYS | {"total": "9.60"})
    done = bench(*RUN, "-n2", "--ocr-report=report.html")
    assert done.gates == {"keys.aggregate.wrong_total_rate": "failed"}
    first = done.samples("keys")["0"]
    assert (first["gold"], first["scores"]["fields"], first["causes"]) == (
        KEYS,
        2 / 3,
        {"misread": 1},
    )
    assert "cause: wrong_total: The total is not the receipt's." in done.output
    assert "9.[6]0" in done.output
    assert "The total is not the receipt" in (pytester.path / "report.html").read_text()


def test_its_runs_open_without_the_scorer(bench, receipts, pytester, ocrbench):
    bench(*RUN, to="old.json")
    assert ocrbench("accept", "old.json")[0] == 0
    receipts("unreadable")
    bench(*RUN)
    pytester.makeconftest(EXAMPLE.replace("len(right) /", "(len(right) - 1 or 1) /"))
    bench(*RUN, "--ocr-score-only", to="alone.json")
    changed = bench(*RUN, "--ocr-baseline=old.json", to="changed.json")
    assert changed.samples("keys")["1"]["baseline"]["scores"]["fields"] == 2 / 3

    (pytester.path / "conftest.py").unlink()
    code, output = ocrbench("compare", "old.json", "run.json", "-v")
    assert (code, "broke, against 0 mended" in output) == (1, True)
    assert ocrbench("report", "run.json", "-o", "report.html")[0] == 0
    code, output = ocrbench("compare", "old.json", "alone.json")
    assert (code, '"fields"' in output) == (4, True)


@pytest.mark.usefixtures("receipts")
def test_a_change_that_no_digest_sees_never_meets_old_scores(bench, pytester, ocrbench):
    pytester.makeconftest(EXAMPLE.replace("/ len(gold)", "/ int(open('divisor').read())"))
    (pytester.path / "divisor").write_text("6")
    bench(*RUN, to="old.json")
    (pytester.path / "divisor").write_text("3")
    change = bench(*RUN, "--ocr-baseline=old.json").run["benchmarks"]["keys"]["changes"]
    assert change["aggregate"]["fields"]["old"] == 1
    bench(*RUN)
    assert ocrbench("compare", "old.json", "run.json")[0] == 4


@pytest.mark.parametrize(
    ("right", "wrong", "code", "words"),
    [
        ('{"fields": len', '{"feilds": len', 1, 'Did you mean "fields"?'),
        ('flags = [] if "total" in right else ["wrong_total"]', 'flags = ["total"]', 1, "FLAGS"),
        ('{"fields": len(right) / len(gold)}', "{}", 1, "it gave no fields"),
        ("len(right) / len(gold)", "None", 1, "is the headline"),
        ("len(right) /", "100 * len(right) /", 1, "must be a fraction"),
        ("len(right) /", "float('nan') /", 1, "it gave nan"),
        ("gold, found = compared.parsed", "1 / 0", 1, "ZeroDivisionError"),
        ("Compared(*texts,", "Compared(gold, found,", 1, "two texts"),
        ("higher_is_better=True", "higher_is_better=True, pooled=True", 1, "needs counts"),
        ("higher_is_better=True", "higher_is_better=True, maximum=100", 4, "must be a fraction"),
        ('Metric("fields"', 'Metric("seconds"', 4, "that name is taken"),
        ('receipts, "fields"', 'receipts, "feilds"', 4, 'Did you mean "fields"?'),
        ('{"fields": Fields}', '{"fields": Fields()}', 4, "must be a subclass"),
        ('json.loads(path.read_text("utf-8"))', "{1, 2}", 4, "keys/0: the gold is not plain JSON"),
        ('"key/*.json"', '"key/*.json", 1', 4, "keys: its function failed: TypeError"),
    ],
)
@pytest.mark.usefixtures("receipts")
def test_a_slip_is_an_error_in_plain_words(bench, pytester, ocrbench, right, wrong, code, words):
    assert right in EXAMPLE
    pytester.makeconftest(EXAMPLE.replace(right, wrong))
    done = bench(*RUN, "--ocr-report=report.html")
    assert (done.ret, words in done.output, "Traceback" in done.output) == (code, True, False)
    if code == 1:
        assert ocrbench("report", "run.json", "-o", "report.html")[0] == 0


@pytest.mark.usefixtures("receipts")
def test_evaluate_takes_it_and_the_scorer_supplies_the_draft(monkeypatch):
    theirs, drafts = {}, []
    exec(EXAMPLE, theirs)
    theirs["Fields"].draft = classmethod(lambda cls, gold: f"total: {gold['total']}")
    monkeypatch.setattr("pytest_ocrbench.models.function.Function.wants_drafts", True)

    class Model:
        def predict(self, requests):
            drafts.extend(request.draft for request in requests)
            return [json.dumps(KEYS)] * len(requests)

    benchmarks, scorers = theirs["pytest_ocrbench_benchmarks"](), {"fields": theirs["Fields"]}
    run = evaluate(Model(), {"keys": "data"}, benchmarks=benchmarks, scorers=scorers)
    assert (run.verdict, drafts) == ("pass", ["total: 9.50"])  # The four pages are identical.
