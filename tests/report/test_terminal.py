"""The summary that a tired reader gets, and what -v adds."""

import triage_scenes as scenes
from fakes import BAD, GOLD, TYPO
from triage_runs import benchmark_of, listed, opened, run_of
from triage_texts import CHINESE, PROSE

from pytest_ocrbench.report.terminal import summary_lines, wrapped

GATES = """
[pages.sample]
cer = { max = 0.1 }
[pages.aggregate]
cer = { max = 0.02 }
[pages.by.language."*"]
cer = { max = 0.05 }
[pages.regression]
cer = { tolerance = 0.01, by = ["language"] }
"""
OWN_TEST = """
import pytest

@pytest.mark.ocr_benchmark("pages")
def test_pages(ocr_result):
    assert "quack" not in ocr_result.text, "a duck was read"
"""


def summary(done):
    lines = done.result.outlines
    start = next(n for n, line in enumerate(lines) if line.strip("= ") == "ocrbench")
    return lines[start + 1 : -1]


def test_one_benchmark_takes_about_twenty_lines_and_ends_with_the_cause(
    bench, site, monkeypatch, workers
):
    monkeypatch.setenv("COLUMNS", "80")
    bench(site.pages(40).REPLAY, site.DATA, to="old.json")
    site.pages(40, **{f"s{n:02}": GOLD[:20] for n in range(1, 30, 2)}).thresholds(GATES)
    words = site.MODEL, site.DATA, "--ocr-baseline=old.json", "--ocr-new-images", workers
    lines = summary(bench(*words))
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 80
    end = lines[lines.index("verdict: fail") :]
    assert len(end) <= 9
    assert any("is text missing from 15 pages." in line for line in end)

    verbose = "\n".join(summary(bench(*words, "-v")))
    assert verbose.count("FAILED") == 6
    assert all(words in verbose for words in ("signature:", "wer", "changed most", "(limit from"))


def test_wide_characters_are_wrapped_by_their_columns_and_ids_stay_whole():
    lines = wrapped(" ".join(CHINESE[n : n + 4] for n in range(0, 60, 4)), 40)
    assert [len(line.split()) for line in lines] == [4, 4, 4, 3]
    assert "x" * 90 in wrapped("see " + "x" * 90, 40)[1]


def test_a_long_name_leaves_a_tables_figures_in_their_columns():
    rows = [(scenes.page(name, n), PROSE[:-9], PROSE) for name in ("a", "b" * 50) for n in range(4)]
    rows[0] = rows[0][0], PROSE[:-90], PROSE
    lines = [text for text, _ in summary_lines(run_of(benchmark_of("scans", rows)), width=80)]
    figures = [line for line in lines if "cer 0.000 to" in line]
    assert f"  language {'b' * 50}" in lines
    assert len({line.index("cer") for line in figures}) == 1
    assert [line.split()[-1].rstrip("?") for line in figures] == ["worse"] * 3


def test_notes_that_the_baseline_had_too_are_behind_v(bench, site):
    site.pages(3).edit("s02", text="").thresholds("[pages.regression]\ncer = { tolerance = 0.01 }")
    first = bench(site.REPLAY, site.DATA, to="old.json")
    [note] = first.run["benchmarks"]["pages"]["notes"]
    assert note in first.output
    words = site.REPLAY, site.DATA, "--ocr-baseline=old.json"
    again = bench(*words).output
    assert note not in again
    assert "-v shows 1 that the baseline had too" in again
    assert note in bench(*words, "-v").output


def test_no_run_urges_snapshots_and_many_changed_ones_are_one_group(bench, site, workers):
    site.pages(33).thresholds("[pages.aggregate]\ncer = { max = 0.5 }")
    assert "snapshot" not in "\n".join(summary(bench(site.REPLAY, site.DATA)))
    bench(site.REPLAY, site.DATA, "--snapshot-update")
    site.pages(33, **{f"s{n:02}": TYPO for n in range(22)}, s22=BAD)
    done = bench(site.REPLAY, site.DATA, workers)
    done.result.assert_outcomes(failed=23, passed=11)
    assert len(done.result.outlines) < 70
    assert "FAILED pages.snapshot: 23 pages failed the snapshot" in done.output
    assert "look first: s22 " in done.output
    assert bench(site.REPLAY, site.DATA, "-v").output.count("rerun: ") == 23


def test_two_failed_snapshots_lead_though_other_pages_have_more_errors(bench, site, visit):
    bad = {f"s{n:02}": BAD for n in range(6)}
    bench(site.pages(8, **bad).REPLAY, site.DATA, "--snapshot-update")
    site.pages(8, **bad, s06=TYPO, s07=TYPO.replace("dog", "dig"))
    done = bench(site.REPLAY, site.DATA, "--ocr-report=report.html")
    page = visit(site.path / "report.html")
    cause = "100% of the change from the snapshots is other letters or words on 2 pages."
    for view in (page.inner_text(".story"), done.output):
        assert cause in view
        assert "misread" not in view
    assert listed(page, 8)[:2] == ["s07", "s06"]
    page.click(".first a")
    opened(page, "s07")
    assert page.locator("#snapshot ins").all_inner_texts() == ["a", "i"]


def test_pass_rate_says_why_it_ignores_the_users_assertions(bench, site, pytester, visit, workers):
    site.pages(8, **{f"s{n:02}": TYPO for n in range(5)})
    pytester.makepyfile(test_mine=OWN_TEST)
    done = bench("test_mine.py", site.REPLAY, site.DATA, "-v", "--ocr-report=report.html", workers)
    assert done.run["benchmarks"]["pages"]["aggregate"]["pass_rate"] == 1
    page = visit(site.path / "report.html")
    for view in (done.output, page.inner_text("main")):
        assert "counts as passed 5 samples that failed a snapshot or an assertion" in view
        assert "5 pages failed an assertion in your own test" in view
        assert "a duck was read (5 pages)" in view
