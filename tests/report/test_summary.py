"""The summary that a tired reader gets, and what -v adds."""

import html
import json
from dataclasses import replace

import pytest
import triage_scenes as scenes
from fakes import BAD, GOLD, TYPO
from markdown_it import MarkdownIt
from triage_runs import benchmark_of, listed, opened, run_of
from triage_texts import CHINESE, HOSTILE, PROSE

from pytest_ocrbench.benchmarks.demo import demo_dataset
from pytest_ocrbench.report.markdown import markdown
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


def test_one_benchmark_takes_about_twenty_lines_and_ends_with_the_cause(bench, site, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    bench(site.pages(40).REPLAY, site.DATA, to="old.json")
    site.pages(40, **{f"s{n:02}": GOLD[:20] for n in range(1, 30, 2)}).thresholds(GATES)
    words = site.MODEL, site.DATA, "--ocr-baseline=old.json", "--ocr-new-images"
    lines = summary(bench(*words))
    assert len(lines) <= 22
    assert max(map(len, lines)) <= 80
    end = lines[lines.index("verdict: fail") :]
    assert len(end) <= 9
    assert any("is text missing from 15 pages." in line for line in end)

    verbose = "\n".join(summary(bench(*words, "-v")))
    assert verbose.count("FAILED") == 6
    assert all(words in verbose for words in ("signature:", "wer"))


def test_wide_characters_are_wrapped_by_their_columns_and_ids_stay_whole():
    lines = wrapped(" ".join(CHINESE[n : n + 4] for n in range(0, 60, 4)), 40)
    assert [len(line.split()) for line in lines] == [4, 4, 4, 3]
    assert "x" * 90 in wrapped("see " + "x" * 90, 40)[1]


def test_a_long_name_leaves_a_tables_numbers_in_their_columns():
    rows = [(scenes.page(name, n), PROSE[:-9], PROSE) for name in ("a", "b" * 50) for n in range(4)]
    rows[0] = rows[0][0], PROSE[:-90], PROSE
    lines = [text for text, _ in summary_lines(run_of(benchmark_of("scans", rows)), width=80)]
    values = [line for line in lines if "cer 0.000 to" in line]
    assert max(map(len, lines)) <= 80
    assert "b" * 50 in "".join(line.split()[0] for line in lines if line.startswith("    bb"))
    assert len({line.index("cer") for line in values}) == 1
    assert [line.split()[-1].rstrip("?") for line in values] == ["worse"] * 3


@pytest.mark.parametrize("width", [60, 80])
def test_columns_that_dont_fit_go_on_below(width):
    run = run_of(replace(scenes.languages(), baseline={}))
    lines = [text for text, _ in summary_lines(run, True, width)]
    wide = [text for text, _ in summary_lines(run, True, 200)]
    assert max(map(len, lines)) <= width
    narrow_cells, wide_cells = (
        [cell for line in some if line.startswith("  German") for cell in line.split()[1:]]
        for some in (lines, wide)
    )
    assert narrow_cells == wide_cells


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


def test_no_run_urges_snapshots_and_many_changed_ones_are_one_group(bench, site):
    site.pages(33).thresholds("[pages.aggregate]\ncer = { max = 0.5 }")
    assert "snapshot" not in "\n".join(summary(bench(site.REPLAY, site.DATA)))
    bench(site.REPLAY, site.DATA, "--snapshot-update")
    site.pages(33, **{f"s{n:02}": TYPO for n in range(22)}, s22=BAD)
    done = bench(site.REPLAY, site.DATA)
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
    for view in (page.inner_text(".failure"), done.output):
        assert cause in view
        assert "misread" not in view
    assert listed(page, 8)[:2] == ["s07", "s06"]
    page.click(".first a")
    opened(page, "s07")
    assert page.locator("#snapshot ins").all_inner_texts() == ["a", "i"]


def test_pass_rate_says_why_it_ignores_the_users_assertions(bench, site, pytester, visit):
    site.pages(8, **{f"s{n:02}": TYPO for n in range(5)})
    pytester.makepyfile(test_mine=OWN_TEST)
    done = bench("test_mine.py", site.REPLAY, site.DATA, "-v", "--ocr-report=report.html")
    assert done.run["benchmarks"]["pages"]["aggregate"]["pass_rate"] == 1
    page = visit(site.path / "report.html")
    for view in (done.output, page.inner_text("main")):
        assert "counts as passed 5 samples that failed a snapshot or an assertion" in view
        assert "5 pages failed an assertion in your own test" in view
        assert "a duck was read (5 pages)" in view


@pytest.mark.parametrize("view", ["terminal", "verbose", "markdown"])
def test_the_wording_of_each_view(view, snapshot):
    run = scenes.hidden_slice()
    run = replace(run, gates=[replace(gate, message="the gate's words") for gate in run.gates])
    lines = (text for text, _ in summary_lines(run, view == "verbose", 100))
    assert (markdown(run) if view == "markdown" else "\n".join(lines)) == snapshot


def test_a_users_text_is_never_read_as_markup():
    name = "[bold]x[/nothing] :smile: *y* <b> | `z`"
    rows = [(scenes.page(one, 0), PROSE[:-90]) for one in (name, HOSTILE)]
    run = run_of(benchmark_of("scans", rows), thresholds="[scans.sample]\ncer = { max = 0 }")
    text = "\n".join(text for text, _ in summary_lines(run, True, 1000))
    assert text.count(name) == 2  # In a table and in a sentence.
    assert text.replace("\n", "").isprintable()
    page = MarkdownIt().enable("table").render(markdown(run))
    assert f"<td>language {html.escape(name)}</td>" in page
    assert not any(tag in page for tag in ("<em>", "<b>", "<code>", "<script", "<img"))


def test_markdown_stays_far_below_githubs_limit():
    run = scenes.only_loops()
    document = markdown(replace(run, reasons=[f"{n} {'*' * 5000}" for n in range(3000)]))
    assert len(document.encode()) < 300_000


def test_a_looping_page_is_flagged_gated_and_reported(bench, pytester):
    answers = {page.id: page.text for page in demo_dataset().pages}

    def replay(name, *args):
        lines = (json.dumps({"id": key, "prediction": text}) for key, text in answers.items())
        (pytester.path / f"{name}.jsonl").write_text("\n".join(lines))
        model = f"--ocr-model=replay:{name}.jsonl"
        return bench(model, "--ocr-benchmark=demo", *args, to=f"{name}.json")

    pytester.makefile(".toml", thresholds="[demo.aggregate]\nloop_rate = { max = 0 }")
    replay("old")
    answers["clean/01"] += " until further notice" * 200
    answers["clean/02"] += HOSTILE
    new = replay("new", "--ocr-baseline=old.json", "--ocr-report=report.html")

    assert new.gates == {"demo.aggregate.loop_rate": "failed"}
    assert new.samples("demo")["clean/01"]["flags"] == ["loop"]
    report = (pytester.path / "report.html").read_text(encoding="utf-8")
    for view in (new.output, report):
        assert "100% of the regression is 1 looping page." in view
