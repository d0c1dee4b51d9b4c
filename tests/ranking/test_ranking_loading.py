import csv
import json
import random
import shutil
from pathlib import Path

import pytest
from fakes import draw

from pytest_ocrbench import evaluate

WORDS = [
    "harbour",
    "master",
    "ledger",
    "ships",
    "expected",
    "brig",
    "winter",
    "rope",
    "berth",
    "clerk",
    "salt",
    "anchor",
]


def gold(number):
    return " ".join(random.Random(number).choices(WORDS, k=12))


@pytest.fixture
def checkpoint(bench, pytester):
    """Run stored answers that lack the last letters of each page."""

    def run(label, lost, *flags, pages=range(24), truth=gold, answers=None, seconds=1.0, **more):
        rows, replayed = [], []
        for n in pages:
            draw(pytester.path / f"{n}.png", "")
            rows.append({"id": f"p{n}", "image": f"{n}.png", "text": truth(n), "side": n % 2})
            text = (answers or {}).get(n, gold(n)[: len(gold(n)) - lost])
            replayed.append({"id": f"p{n}", "prediction": text, "seconds": seconds, "tokens": 9})
        for name, lines in (("pages", rows), ("answers", replayed)):
            (pytester.path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
        if flags:
            words = "--ocr-model=replay:answers.jsonl", "--ocr-data=pages.jsonl"
            bench(*words, "--ocr-name=weekly", f"--ocr-label={label}", *flags, to=f"{label}.json")
        else:
            done = evaluate(
                "replay:answers.jsonl", "pages.jsonl", name="weekly", label=label, **more
            )
            done.save(f"{label}.json")
        return f"{label}.json"

    return run


@pytest.fixture
def rank(ocrbench, pytester):
    def run(*words):
        code, said = ocrbench("rank", *words, "--csv", "ranks.csv")
        assert code == 0, said
        with (pytester.path / "ranks.csv").open(encoding="utf-8-sig", newline="") as stream:
            return {row["label"]: row for row in csv.DictReader(stream)}, said

    return run


def test_the_best_comes_first_with_its_verdict_and_cost(checkpoint, rank, site):
    site.thresholds("[pages.aggregate]\ncer = { max = 0.1 }")
    files = [checkpoint("bad", 20), checkpoint("good", 1, seconds=2.5)]
    rows, said = rank(*files, checkpoint("twin", 1))
    assert [(label, row["rank"], row["verdict"]) for label, row in rows.items()] == [
        ("good", "1", "pass"),
        ("twin", "1", "pass"),
        ("bad", "3", "fail"),
    ]
    stored = json.loads((site.path / "bad.json").read_text())["benchmarks"]["pages"]
    bad = rows["bad"]
    assert (bad["benchmark"], bad["metric"]) == ("pages", "cer")
    assert float(bad["value"]) == pytest.approx(stored["aggregate"]["cer"])
    assert 0 < float(bad["behind_low"]) < float(bad["behind"]) < float(bad["behind_high"])
    assert (rows["good"]["seconds"], rows["good"]["tokens"]) == ("2.5", "9.0")
    assert "No clear winner among good, twin." in said
    assert list(rank(*files, "--metric", "Seconds")[0]) == ["bad", "good"]


def test_a_winner_that_failed_its_gates_is_not_offered_as_fit(checkpoint, rank, site):
    site.thresholds("[pages.aggregate]\ncer = { max = 0.001 }")
    said = rank(checkpoint("a", 1), checkpoint("b", 20))[1]
    assert "a is best. No run has earned a pass, so none may ship." in said


def test_only_shared_pages_count(checkpoint, rank):
    easy = checkpoint("few", 5, pages=range(16))
    more = checkpoint("more", 1, answers=dict.fromkeys(range(16, 24), ""))
    rows, said = rank(easy, more)
    assert [(label, row["samples"]) for label, row in rows.items()] == [
        ("more", "16"),
        ("few", "16"),
    ]
    assert "Only the 16 samples that all runs share count, of 24" in said


def test_an_error_counts_as_an_empty_answer(checkpoint, rank):
    crashed = checkpoint("crashed", 0, answers=dict.fromkeys(range(12)))
    rows, said = rank(crashed, checkpoint("whole", 2))
    assert list(rows) == ["whole", "crashed"]
    assert (rows["crashed"]["errors"], rows["whole"]["samples"]) == ("12", "24")
    assert "fail (12 errors)" in said


@pytest.mark.parametrize(
    ("options", "keys", "why"),
    [
        ([], {"truth": lambda n: gold(n) + " too"}, "other ground truth"),
        ([], {"pages": range(20, 44)}, "has 4 of its 24 samples"),
        ([], {"pages": range(5)}, "it has 5 samples, where others have 24"),
        ([], {"limit": 20}, "a subset of 20 of 24"),
        (["--ocr-shard=1/2"], {}, "shard 1 of 2"),
        (["-k", "not p3"], {}, "only 23 of its 24 samples reported"),
        ([], {"options": {"scorer": "markdown"}}, "asked for markdown"),
    ],
)
def test_a_run_that_is_not_comparable_is_named_and_changes_nothing(
    checkpoint, rank, options, keys, why
):
    files = [checkpoint("a", 3), checkpoint("b", 9)]
    alone = rank(*files)[0]
    rows, said = rank(*files, checkpoint("odd", 0, *options, **keys))
    assert rows == alone
    assert why in next(line for line in said.splitlines() if "Not comparable: odd" in line)


def test_each_benchmark_has_its_own_ranking(checkpoint, rank):
    both = checkpoint("both", 1, "--ocr-data=second=pages.jsonl")
    said = rank(both, checkpoint("one", 9))[1]
    assert "pages: 2 runs" in said
    assert "second: 1 run " in said
    assert "Not comparable: one (one.json): it has no run of second." in said


def test_older_runs_are_scored_again_like_the_newest(checkpoint, rank):
    shouted = {n: gold(n).upper() for n in range(24)}
    old = checkpoint("old", 0, answers=shouted, truth=lambda n: gold(n) + " typo" * (n == 3))
    rows, said = rank(old, checkpoint("new", 4, options={"normalize": "case"}))
    assert (rows["old"]["value"], rows["old"]["rank"], rows["new"]["rank"]) == ("0.0", "1", "2")
    assert "Scored again as new was: old" in said
    assert "Scored again against the ground truth of new: old" in said


def test_scores_that_todays_scorer_would_not_give_are_replaced(checkpoint, rank, site):
    path = site.path / checkpoint("old", 9)
    stored = json.loads(path.read_text())
    del stored["benchmarks"]["pages"]["scored_by"]
    for sample in stored["benchmarks"]["pages"]["samples"]:
        sample["scores"]["cer"] = sample["counts"]["cer"][0] = 0
    path.write_text(json.dumps(stored))
    assert list(rank("old.json", checkpoint("new", 2))[0]) == ["new", "old"]


def test_a_run_never_wins_by_losing_the_pages_that_it_read_badly(checkpoint, rank):
    starts = {n: gold(n)[:15] for n in range(5)}
    old = checkpoint("old", 0, answers=starts, truth=lambda n: starts.get(n, gold(n)))
    rows, said = rank(old, checkpoint("new", 2))
    assert [(label, row["samples"]) for label, row in rows.items()] == [("new", "24")]
    assert "the ground truth of p0, p1, p2, p3, p4 has changed so much" in said


def test_the_run_that_lacks_a_cost_is_left_out_even_if_it_is_the_newest(checkpoint, rank):
    files = [checkpoint("a", 1), checkpoint("b", 2, seconds=3)]
    files += [checkpoint("crashed", 0, answers={3: None}), checkpoint("untimed", 0, seconds=None)]
    rows, said = rank(*files, "--metric=seconds")
    assert list(rows) == ["a", "b"]
    assert "lack seconds for p3" in said
    assert "untimed (untimed.json): it has no seconds" in said


def test_a_slide_is_named_whatever_the_gates_said(checkpoint, ocrbench, site):
    site.thresholds("[pages.regression]\ncer = { tolerance = 0.03 }")
    fixed, moving = [checkpoint("w0", 0)], ["w0.json"]
    for week in (1, 2, 3, 4):
        fixed.append(checkpoint(f"f{week}", 2 * week, baseline="w0.json"))
        odd = {n: gold(n)[: -3 * week] for n in range(1, 24, 2)}
        moving.append(checkpoint(f"m{week}", 0, baseline=moving[-1], answers=odd))
    assert "whole set has been sliding since w0" in ocrbench("report", *fixed, "-o", "r.html")[1]
    said = ocrbench("report", *moving, "-o", "r.html")[1]
    assert "side 1 has been sliding since w0" in said
    assert "side 0 has" not in said


def test_a_copy_of_a_run_counts_once_and_equal_labels_differ(checkpoint, rank):
    shutil.move(checkpoint("final", 1), "june.json")
    shutil.copy(checkpoint("final", 9), "baseline.json")
    rows, said = rank("june.json", "final.json", "baseline.json")
    assert list(rows) == ["final (june)", "final (final)"]
    assert "baseline.json is the same run as final.json" in said


def test_a_label_stays_text(checkpoint, rank):
    rows, said = rank(checkpoint("=1+1\x1b[2J", 1))
    assert list(rows) == ["'=1+1\x1b[2J"]
    assert "\x1b" not in said


def test_the_report_of_weekly_runs_points_out_their_slide(checkpoint, ocrbench, site):
    site.thresholds("[pages.regression]\ncer = { tolerance = 0.03 }")
    files = [checkpoint("w0", 0)]
    for week in (1, 2, 3, 4):
        files.append(checkpoint(f"w{week}", week, baseline=files[-1]))
        assert json.loads((site.path / files[-1]).read_text())["verdict"] == "pass"
    code, said = ocrbench("report", *files, "-o", "trend.html")
    assert code == 0
    assert "has been sliding since w0: cer went from 0.000 to " in said
    assert "in 4 of 4 steps" in said
    assert "<code>ocrbench compare w0.json w4.json -v</code>" in Path("trend.html").read_text()
    assert "sliding" not in ocrbench("report", *files[::-1], "--keep-order", "-o", "back.html")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rank"], "Missing argument"),
        (["rank", "a.json", "pages.jsonl"], "pages.jsonl: not valid JSON"),
        (["rank", "a.json", "gone.json"], "gone.json: can't be read"),
        (["rank", "a.json", "--metric=cerr"], 'Did you mean "cer"?'),
        (["rank", "a.json", "--csv", "a.json"], "--csv a.json would overwrite an input"),
        (["rank", "--csv", "b.json", "a.json"], "b.json would overwrite a run file"),
        (["report", "-o", "b.json", "a.json", "a.json"], "b.json would overwrite a run file"),
        (["report", "a.json", "--metric=wer", "-o", "r.html"], "--metric ranks several"),
        (["export", "a.json", "-o", "rows.xlsx"], ".csv or .parquet"),
    ],
)
def test_bad_input_is_explained_and_costs_no_file(checkpoint, ocrbench, site, words, message):
    shutil.copy(checkpoint("a", 1, pages=range(2)), "b.json")
    before = (site.path / "a.json").read_bytes()
    code, said = ocrbench(*words)
    assert code == 4
    assert message in said
    assert (site.path / "a.json").read_bytes() == (site.path / "b.json").read_bytes() == before
