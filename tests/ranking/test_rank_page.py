import json
import textwrap
from dataclasses import replace

import pytest
from PIL import Image
from support import real_data
from triage_runs import benchmark_of, listed, opened, run_of
from triage_texts import ARABIC, HOSTILE, PROSE, book

from pytest_ocrbench import evaluate
from pytest_ocrbench.cli import main
from pytest_ocrbench.evaluation.scoring import our_source
from pytest_ocrbench.records import ImageRef, Metric, ModelInfo, Sample
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stored.run_file import write_run

THRESHOLDS = """
[scans.sample]
cer = { max = 0.2 }
[scans.aggregate]
cer = { max = 0.045 }
[scans.by.shelf."*"]
cer = { max = 0.09 }
"""
GOLDS = textwrap.wrap(book(21_000), 500)[:40]
CONVERTERS = ["opendataloader-hybrid", "pymupdf4llm", "markitdown"]
BOXES = [[20, 20, 300, 50], [20, 60, 300, 90]]


def week(number, image):
    """Every page loses three more letters a week, and one page is empty every other week."""
    rows = []
    for n, gold in enumerate(GOLDS):
        sample = Sample(f"p{n}", image, gold, {"shelf": "ab"[n % 2]})
        rows.append((sample, gold[: len(gold) - 3 * number]))
    flaky = ARABIC[:40]
    rows += [
        (Sample("flaky", image, flaky, {"shelf": "a"}), "" if number % 2 else flaky),
        (Sample("typo", image, PROSE.replace("brig", "prig"), {"shelf": "a"}), PROSE),
        (
            Sample("x" + HOSTILE, None, "gold " + HOSTILE, {"shelf": HOSTILE}),
            f"gold {HOSTILE}{number}",
        ),
    ]
    context = {"output": "box", "size": [400, 300]}
    lines = Sample("lines", image, BOXES, protocol="grounded", context=context, task="detect_lines")
    boxes = benchmark_of(
        "boxes", [(lines, json.dumps(BOXES[: 1 + number % 2]))], [Metric("f1", True)]
    )
    run = run_of(benchmark_of("scans", rows), boxes, thresholds=THRESHOLDS)
    label = HOSTILE if number == 2 else f"week-{number}"
    model = ModelInfo("weekly", f"f{number}", label=label)
    benchmarks = {n: replace(one, scored_by=our_source()) for n, one in run.benchmarks.items()}
    return replace(
        run, model=model, benchmarks=benchmarks, created=f"2026-01-{number + 1:02}T00:00:00+00:00"
    )


def write_weeks(folder):
    Image.new("RGB", (400, 300), "wheat").save(folder / "page.png")
    files = [str(folder / f"{number}.json") for number in range(10)]
    for number in range(10):
        write_run(week(number, ImageRef(str(folder / "page.png"))), folder / f"{number}.json")
    assert main(["report", *files[::-1], "-o", str(folder / "weeks.html")]) == 0
    return folder / "weeks.html"


def report_of(folder):
    assert main(["report", *map(str, folder.glob("*.json")), "-o", str(folder / "runs.html")]) == 0
    return folder / "runs.html"


def two_runs(rows, folder):
    for name in "ab":
        write_run(run_of(benchmark_of("scans", rows), model=name), folder / f"{name}.json")
    return report_of(folder)


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    return write_weeks(tmp_path_factory.mktemp("weeks"))


def test_the_page_opens_with_the_winner_the_ranks_and_the_slide(visit, weeks):
    page = visit(weeks)
    assert "scans: week-0 is best." in page.inner_text(".verdict")
    rows = page.locator(".ranking:has-text('scans:') tbody tr")
    assert rows.first.inner_text().split()[:2] == ["1", "week-0"]
    assert rows.last.inner_text().split()[:4] == ["10", "week-9", "0.054", "fail"]
    page.click(".verdict a:has-text('The whole set has been sliding since week-0')")
    assert page.inner_text(".slides .trend .number").endswith("→ 0.054")
    assert page.locator(".leads .better").all_inner_texts() == ["week-0", "week-0"]


def test_each_metric_and_slice_is_drawn_in_the_order_of_time_with_its_limit(visit, weeks):
    page = visit(weeks)
    section = page.locator("[data-trends]:has-text('scans:')")
    chart = section.locator(".overall .trend").first
    heights = [float(dot.get_attribute("cy")) for dot in chart.locator("circle").all()]
    limit = float(chart.locator(".limit").first.get_attribute("y1"))
    assert heights == sorted(heights, reverse=True)
    assert sum(height < limit for height in heights) == chart.locator(".failed").count() == 2
    assert section.locator(".by-slice .limit").count() == 3 * 10
    section.locator("select").select_option("wer")
    assert section.locator(".by-slice .limit").count() == 0
    section.locator(".by-slice a:has-text('shelf=b')").click()
    assert len(listed(page, 20)) == 20


def test_a_flipping_page_opens_with_all_runs_answers(visit, weeks):
    page = visit(weeks)
    flipping = page.locator(".flipping:has-text('flaky') tr")
    assert flipping.first.inner_text().split() == ["flaky", "9", "flips"]
    assert flipping.first.locator(".bar.over").count() == 5
    flipping.first.locator("a").click()
    opened(page, "flaky")
    assert page.locator("#viewport image").count() == 1
    assert page.locator(".runs label").count() == 10
    assert page.locator("#texts .label").all_inner_texts() == [
        "gold",
        f"week-0, {printable(HOSTILE)}, week-4 and 2 more",
        "week-1, week-3, week-5 and 2 more",
    ]
    assert page.locator("#texts .text").first.get_attribute("dir") == "rtl"
    for number in (1, 3, 5, 7, 9):
        page.uncheck(f".runs label:has-text('week-{number}') input")
    assert page.locator("#texts .label").all_inner_texts() == ["same"]


def test_the_gold_is_searched_and_marked_where_most_runs_differ_from_it(visit, weeks):
    page = visit(weeks)
    page.fill("[name=search]", "HARBOUR master")
    assert listed(page, 1) == ["typo"]
    page.click("#list a")
    opened(page, "typo")
    assert page.locator("#texts :is(del, ins)").all_text_contents() == ["p", "b"]
    assert "all runs" in page.locator("#texts .label").all_inner_texts()


def test_swapped_labels_are_listed_and_filtered(visit, tmp_path):
    rows = [(Sample(f"p{n}", None, GOLDS[n]), GOLDS[m]) for n, m in enumerate([1, 0, 2])]
    page = visit(two_runs(rows, tmp_path), "#shows=suspect+gold")
    assert listed(page, 2) == ["p0", "p1"]
    page.click(".suspects a:has-text('p1')")
    opened(page, "p1")
    assert "p0 and p1" in page.inner_text("#why .hint")


def test_the_winners_of_many_slices_unfold(visit, tmp_path):
    rows = [(Sample(f"p{n}", None, GOLDS[n], {"shelf": f"s{n}"}), GOLDS[n]) for n in range(12)]
    page = visit(two_runs(rows, tmp_path))
    page.click(".leads .unfold")
    assert page.locator(".leads a:visible").count() == 12


def test_each_runs_boxes_can_be_drawn(visit, weeks):
    page = visit(weeks, "#sample=lines")
    assert page.locator("#viewport .matched").count() == 2
    page.select_option("#box-tools select", label="week-8")
    assert page.locator("#viewport .missed").count() == 1


def test_hostile_labels_ids_and_answers_stay_text(visit, weeks):
    page = visit(weeks)
    assert "<img src=x onerror=window.pwned=1>" in page.inner_text(".ranking")
    page.click(".leads a:has-text('pwned')")
    listed(page, 1)
    page.click("#list a")
    page.click("text=Whole texts")
    assert page.locator("#texts .text").count() == 11
    assert page.locator("img").count() == 0


def test_it_fits_a_narrow_screen(visit, weeks):
    page = visit(weeks)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_real_converters_are_ranked_and_any_page_shows_them_all(visit, tmp_path):
    data = real_data("dp-bench-markdown")
    for engine in (data / "answers" / name for name in CONVERTERS):
        run = evaluate(f"replay:{engine}", {"dp": data / "gold"}, limit=40, cache=None)
        run.save(tmp_path / f"{engine.name}.json")
    page = visit(report_of(tmp_path))
    ranks = [row.split()[:2] for row in page.locator(".ranking tbody tr").all_inner_texts()]
    assert ranks == [[str(rank), name] for rank, name in enumerate(CONVERTERS, 1)]
    page.select_option("[name=order]", "id")
    first, second = listed(page, 40)[:2]
    page.click("#list a")
    opened(page, first)
    page.keyboard.press("j")
    opened(page, second)
    page.click("text=Raw")
    page.click("text=Whole texts")
    shown = ", ".join(page.locator("#texts h3").all_inner_texts()).split(", ")
    assert sorted(shown) == sorted(["gold", *(label for _, label in ranks)])


@pytest.mark.parametrize("width", [1280, 400])
def test_the_first_screen_says_what_may_ship_what_slides_and_what_to_type(visit, weeks, width):
    page = visit(weeks)
    page.set_viewport_size({"width": width, "height": 1000})
    said = page.inner_text(".verdict")
    assert "No run has earned a pass, so none may ship." in said
    assert "shelf a has been sliding since week-0" in said
    assert page.inner_text(".next code").endswith("9.json -o why.html")
    assert page.locator(".next").bounding_box()["y"] < 1000
    name = page.locator(".ranking th:has-text('week-9')").first.bounding_box()
    assert name["height"] < 40
    label = "(node) => getComputedStyle(node, '::before').content"
    assert ("spread" in page.locator("#list td").last.evaluate(label)) == (width == 400)


def test_the_address_keeps_the_ticks_and_the_charts_metric(visit, weeks):
    page = visit(weeks)
    chooser = "[data-trends]:has-text('scans:') select"
    page.select_option(chooser, "wer")
    page.evaluate("go(address(index.rows.find((row) => row.id === 'p0')))")
    opened(page, "p0")
    for box in page.locator(".runs input").all():
        box.uncheck()
    page.reload()
    opened(page, "p0")
    assert page.inner_text("#texts") == "No run is ticked."
    assert page.input_value(chooser) == "wer"


def test_answers_are_searched_and_the_gold_stays_in_view(visit, weeks):
    page = visit(weeks, "#search=brig")
    assert listed(page, 1) == ["typo"]
    page = visit(weeks, "#sample=p0&layout=whole")
    gold = page.locator("#texts .gold")
    left = gold.bounding_box()["x"]
    page.locator(".whole").evaluate("node => node.scrollTo(1e6, 0)")
    assert gold.bounding_box()["x"] == left
