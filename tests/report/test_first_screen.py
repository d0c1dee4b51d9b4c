"""What kind of run is this, may it ship, and what do I type next?"""

import re
from dataclasses import replace

import pytest
import triage_scenes as scenes
from fakes import BAD, GOLD, TYPO
from triage_runs import benchmark_of, run_of
from triage_texts import PROSE

from pytest_ocrbench import read_run
from pytest_ocrbench.records import Prediction
from pytest_ocrbench.report.figures import Figures
from pytest_ocrbench.report.terminal import summary_lines


def terminal(run):
    return "\n".join(text for text, _ in summary_lines(run, width=200))


@pytest.mark.parametrize("width", [1280, 400])
def test_each_kind_of_run_says_so_and_its_command_leads_on(bench, site, visit, ocrbench, width):
    def banner(*words, model=site.REPLAY):
        bench(model, site.DATA, "--ocr-label=new", "--ocr-report=r.html", *words, judged=True)
        page = visit(site.path / "r.html")
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator(".next code").bounding_box()["y"] < 700
        return page, " ".join(page.inner_text(".model").split()), page.inner_text(".next code")

    site.pages(21, s01=TYPO)
    _, said, command = banner()
    assert "new may not ship yet. First run, with no limits yet: 21 samples" in said
    assert command == "ocrbench accept ~/run.json"
    assert ocrbench("accept", "run.json")[0] == 0

    page, said, command = banner()
    assert ("new may ship. A whole run" in said, command) == (True, "ocrbench accept ~/run.json")
    assert page.locator(".findings, .first").count() == 0

    _, said, command = banner("--ocr-limit=6")
    assert "A part of the run: 6 of 21 samples" in said
    assert command.endswith(f"{site.REPLAY} {site.DATA}")
    for words, kind in (("--ocr-score-only", "Scores only"), ("-knot gate", "A part")):
        _, said, command = banner(words)
        assert (kind in said, command.endswith(site.DATA)) == (True, True)
    _, said, command = banner("--ocr-shard=1/2")
    assert ("Shard 1 of 2" in said, command.split()[1]) == (True, "merge")

    site.pages(21, s02="raise")
    page, said, command = banner(model=site.MODEL)
    assert "run it again" in page.inner_text(".next")
    assert command.endswith(f"{site.MODEL} {site.DATA}")

    site.pages(21, **{f"s{n:02}": TYPO for n in range(12)}, s12=BAD)
    page, said, command = banner()
    assert " may not ship. A whole run" in said
    assert command.endswith("--ocr-sample=s12")
    assert re.fullmatch(r".+: cer 0\.\d+ → 0\.\d+", page.inner_text(".failure h2 a"))


def test_unreviewed_answers_are_not_offered_for_accepting(bench, site):
    words = site.pages(3).REPLAY, site.DATA, "--ocr-option=truth=none"
    bench(*words, to="old.json")
    bench(*words, "--ocr-baseline=old.json", "--ocr-report=r.html", judged=True)
    assert "<code>ocrbench review OLD NEW</code>" in (site.path / "r.html").read_text()


@pytest.mark.parametrize("width", [400, 900])
def test_no_table_overflows_and_every_number_has_its_name(show, width):
    page = show(scenes.two_benchmarks())
    page.set_viewport_size({"width": width, "height": 800})
    too_wide = "(nodes) => nodes.filter((node) => node.scrollWidth > node.clientWidth + 1).length"
    assert page.locator(".slices, .scrolls").evaluate_all(too_wide) == 0
    name = "(node) => getComputedStyle(node, '::before').content"
    assert "change" in page.locator(".spread").first.evaluate(name)
    titles = page.locator(".charts h2").all_inner_texts()
    assert {title.partition(":")[0] for title in titles} == {"zeta", "scans"}


def test_a_small_change_has_the_digits_to_show_it():
    rows = [
        (scenes.page("a", n, PROSE * 9), (PROSE * 9)[: -5 - n % 2], (PROSE * 9)[:-5])
        for n in range(30)
    ]
    run = run_of(benchmark_of("scans", rows))
    figure = Figures(run.benchmarks["scans"], ()).leading(None)
    assert (figure.course(), figure.judgement) == ("0.00068 to 0.00075", "worse")
    assert not re.search(r"[-+]0\.0+\b", figure.spread)


def test_passed_gates_stand_beside_the_samples_that_failed_the_run():
    rows = [(scenes.page("a", n), Prediction(error="no") if n else PROSE) for n in range(4)]
    run = run_of(benchmark_of("scans", rows), thresholds="[scans.aggregate]\ncer = { max = 1 }")
    assert "gates: 1 passed; samples: 3 failed\nverdict: fail" in terminal(run)


def test_errors_have_no_speed(bench, site):
    output = bench(site.pages(2, s00="raise", s01="raise").MODEL, site.DATA).output
    assert not re.search(r"\d pages/s\b", output)


def test_a_limit_that_the_baseline_met_is_explained_by_the_change():
    old = PROSE[100:]
    rows = [(scenes.page("a", n), old.replace("e", "c") if n else old, old) for n in range(4)]
    limits = "[scans.aggregate]\ncer = { max = 0.15 }\n[scans.sample]\ncer = { max = 0.15 }"
    said = terminal(run_of(benchmark_of("scans", rows), thresholds=limits))
    assert "is misread characters on 3 pages" in said
    assert "missing" not in said


def test_a_page_that_is_as_bad_as_before_is_not_to_blame(show):
    rows = [(scenes.page("a", n), PROSE[100:], PROSE[100:]) for n in range(4)]
    run = run_of(benchmark_of("scans", rows), thresholds="[scans.aggregate]\ncer = { max = 0.1 }")
    assert set(show(run).locator("#list .status").all_inner_texts()) == {"passed"}


def test_a_limit_that_capping_puts_on_the_other_side_is_not_drawn():
    run = scenes.hidden_slice()
    [failed] = (one for one in run.gates if one.outcome == "failed")
    benchmark = run.benchmarks["scans"]
    figure = Figures(benchmark, run.gates).leading(failed.gate.slice)
    assert figure.limit == ("tolerance 0.01", pytest.approx(figure.old + 0.01))
    assert replace(figure, value=figure.old).limit == ("tolerance 0.01, with pages capped", None)


def test_a_report_named_md_is_the_summary_in_markdown(bench, site, ocrbench):
    bench(site.pages(3, s01=GOLD[:9]).REPLAY, site.DATA, "--ocr-report=card.md")
    card = (site.path / "card.md").read_text()
    assert card.startswith("## OCR verdict: incomplete")
    assert ocrbench("report", "run.json", "-o", "card.md")[0] == 0
    read_run(site.path / "run.json").report(site.path / "again.MD")
    assert (site.path / "card.md").read_text() == (site.path / "again.MD").read_text() == card
    (site.path / "README.md").write_text("# My model")
    assert "would overwrite" in ocrbench("report", "run.json", "-o", "README.md")[1]
    assert "for one run" in ocrbench("report", "run.json", "run.json", "-o", "two.md")[1]
