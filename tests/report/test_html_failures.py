"""Each failure is explained by its own pages, and all three views say the same."""

import re
from dataclasses import replace

import pytest
import triage_scenes as scenes
from triage_runs import benchmark_of, listed, opened, run_of
from triage_texts import PROSE

from pytest_ocrbench.records import ModelInfo
from pytest_ocrbench.report.markdown import markdown
from pytest_ocrbench.report.terminal import summary_lines

CHOOSE_EACH_OPTION = """async (start) => {
  await go(start);
  const options = [...document.querySelectorAll("#filters select:not([name=order]) option")]
    .filter((option) => option.value)
    .map((option) => [option.parentNode, option.value, option.text]);
  const found = [];
  for (const [n, [select, value, text]] of options.entries()) {
    if (select !== options[n - 1]?.[0]) await go(start);
    select.value = value;
    select.dispatchEvent(new Event("input", { bubbles: true }));
    await showList();
    found.push([text, byId("count").textContent]);
  }
  return found;
}"""


def terminal(run, **options):
    return "\n".join(text for text, _ in summary_lines(run, **options))


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


@pytest.mark.parametrize("gain", [0.25, 0.02], ids=["better on the whole", "worse on the whole"])
def test_a_slice_that_regressed_leads_whatever_the_mean_did(show, gain):
    run = scenes.hidden_slice(gain)
    change = run.benchmarks["scans"].overall.changes["cer"]
    assert (change.new < change.old) == (gain > 0.1)

    page = show(run)
    cause = "100% of the regression is text missing from 25 pages."
    assert texts(page, ".findings li")[0] == cause
    assert texts(page, ".first a") == scenes.CUT[:3]
    assert page.locator(".first").bounding_box()["y"] < 400
    assert listed(page, 60)[:25] == scenes.CUT
    for view in (terminal(run), markdown(run)):
        assert cause in view
        assert re.search(f"ook first: {scenes.CUT[0]} .*{scenes.CUT[1]} .*{scenes.CUT[2]} ", view)
        assert "misread" not in view


def test_a_gate_on_loops_leads_to_the_looping_pages_alone(show):
    run = scenes.only_loops()
    page = show(run)
    assert texts(page, ".findings li") == ["100% of the error is 3 looping pages."]
    page.click(".failure h2 a")
    assert listed(page, 3) == ["Latin/00", "Latin/01", "Latin/02"]
    assert "misread" not in terminal(run)


@pytest.mark.parametrize(
    ("thresholds", "metric"),
    [
        (scenes.BY_LANGUAGE, "cer"),
        ("[scans.by.language.German]\ncer = { max = 0.01 }", "cer"),
        ("[scans.by.language.German]\nwer = { max = 0.01 }", "wer"),
    ],
)
def test_a_gates_links_list_its_worst_pages_by_its_metric(show, thresholds, metric):
    run = scenes.hidden_slice(thresholds=thresholds)
    scores = {r.sample.id: r.scores[metric] for r in run.benchmarks["scans"].results}
    page = show(run)
    links = ".failure h2 a", ".slices tr:has(.failed) th a", "#about .gates tr:has(.failed) a"
    assert len({page.get_attribute(link, "href") for link in links}) == 1
    page.click(links[0])
    names = listed(page, 25)
    assert sorted(names) == sorted(scenes.CUT)
    assert [scores[name] for name in names] == sorted(map(scores.get, names), reverse=True)
    shown = texts(page, "#list .score")[0]
    assert shown.startswith(metric)
    assert shown.endswith(f"{scores[names[0]]:.3f}")


def test_the_worst_gate_comes_first_and_each_card_counts_its_own(show):
    run = scenes.two_benchmarks()
    page = show(run)
    gates = ["zeta.regression.cer", "scans.regression.language.German.cer"]
    assert texts(page, ".failure h2 a") == [
        "zeta: cer 0.000 → 0.298",
        "language German: cer 0.016 → 0.077",
    ]
    assert re.findall(r"FAILED (\S+):", terminal(run)) == gates
    assert re.findall(r"### FAILED (\S+)", markdown(run)) == gates
    assert texts(page, ".summary h2") == ["zeta failed", "scans failed"]
    zeta, scans = (
        sum(gate.outcome == "passed" for gate in run.gates_of(run.benchmarks[name]))
        for name in ("zeta", "scans")
    )
    assert [text.partition("gates: ")[2] for text in texts(page, ".counts")] == [
        f"2 failed, {zeta} passed",  # Its CER, and its share of collapsed pages: one group.
        f"1 failed, {scans} passed",
    ]
    colour = "node => getComputedStyle(node).color"
    assert page.locator(".summary .better").evaluate(colour) == page.locator("body").evaluate(
        colour
    )
    assert [name[:5] for name in listed(page, 72)[:4]] == ["Latin", "Germa"] * 2


def test_gates_that_did_not_pass_are_never_folded_away(show):
    rows = [
        (scenes.page(f"L{value:02}", n), PROSE[: -50 if value < 15 else -300 - value])
        for value in range(40)
        for n in range(2)
    ]
    limits = "".join(f"[scans.by.language.L{n:02}]\ncer = {{ max = 0.01 }}\n" for n in range(15))
    page = show(run_of(benchmark_of("scans", rows), thresholds=limits))
    assert page.locator(".slices .status.failed:visible").count() == 15
    assert page.locator(".failure h2 a:visible, #more-failures th a:visible").count() == 15
    page.click("text=show all 40")
    assert page.locator(".slices th a:visible").count() == 40


def test_the_models_error_is_on_the_first_screen(show):
    run = scenes.refused_connections()
    page = show(run)
    cause = page.locator(".findings li").first
    assert cause.inner_text().endswith("Connection refused (12 pages)")
    assert cause.bounding_box()["y"] < 300
    assert page.locator(".failure").count() == 1
    for view in (terminal(run), markdown(run)):
        assert "Connection refused (12 pages)" in view


@pytest.mark.parametrize(
    ("fingerprint", "words"),
    [("0ddba11", ["weekly", "c0ffee", "0ddba1"]), ("c0ffee1", ["weekly (the same weights)"])],
)
def test_two_checkpoints_of_one_name_are_told_apart(show, fingerprint, words):
    new, old = ModelInfo("weekly", "c0ffee1"), ModelInfo("weekly", fingerprint)
    run = replace(scenes.hidden_slice(), model=new, baseline=old)
    for view in (show(run).inner_text(".model"), terminal(run), markdown(run)):
        assert all(word in view.splitlines()[0] for word in words)


def test_an_aggregate_of_the_compared_samples_is_told_from_that_of_all(show):
    run = scenes.some_baseline_errors()
    overall = run.benchmarks["scans"].overall
    assert overall.estimates["cer"].value > overall.changes["cer"].new + 0.01
    label = f"On all 30, cer is {overall.estimates['cer'].value:.3f}."
    page = show(run)
    assert label in page.inner_text(".summary")
    assert "on the 28 of 30 samples compared" in page.inner_text(".claim")
    assert label in terminal(run)
    assert label in markdown(run)


@pytest.mark.parametrize(
    "scene", [scenes.two_benchmarks, scenes.only_loops, scenes.refused_connections]
)
def test_every_count_is_the_length_of_the_list_that_it_links_to(show, scene):
    page = show(scene())
    promises = page.evaluate(
        """() => [...document.querySelectorAll(":is(.findings, .counts, .causes, .slices) a, .all")]
          .map((link) => {
            const cell = link.closest(".causes tr")?.lastElementChild
              ?? (link.hash.includes("slice=") && link.closest(".slices tr")?.cells[1]);
            return [link.hash, (cell || link).textContent];
          })"""
    )
    counted = [(to, re.findall(r"\d+(?![\d%])", words)) for to, words in promises]
    counted = [(to, numbers[-1]) for to, numbers in counted if numbers]
    assert len(counted) >= 4
    for to, count in counted:
        shown = page.evaluate("to => go(to).then(() => byId('count').textContent)", to)
        assert shown.startswith(f"{count} of"), to


def test_each_option_counts_the_rows_that_it_would_leave(show):
    page = show(scenes.two_benchmarks(), "#benchmark=zeta")
    assert texts(page, "[name=outcome] option") == [
        "all",
        "passed (1)",
        "worse (11)",
        "xfailed (11)",
    ]
    for start in ("#benchmark=scans", "#cause=omission", "#blame=scans%3Aerror", "#search=due"):
        options = page.evaluate(CHOOSE_EACH_OPTION, start)
        assert len(options) > 5
        for text, count in options:
            assert text.endswith(f"({count.split()[0]})"), (start, text)


def test_a_failure_opens_its_worst_page_and_steps_through_its_own(show):
    page = show(scenes.hidden_slice())
    page.click(".first a")
    opened(page, scenes.CUT[0])
    assert page.inner_text("#sample-place") == "1 of 25"
    assert page.inner_text("#sample-outcome") == "passed, but to blame"
    assert "To blame for scans.regression.language.German.cer (5.9%)" in page.inner_text("#why")
    page.keyboard.press("j")
    opened(page, scenes.CUT[1])
