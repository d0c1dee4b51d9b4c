"""The report's address, Back, the keyboard and a narrow screen."""

import json

import pytest
import triage_scenes as scenes
from PIL import Image
from triage_runs import benchmark_of, listed, opened, run_of
from triage_texts import book

from pytest_ocrbench import evaluate, read_run
from pytest_ocrbench.records import ImageRef, Metric, Sample
from pytest_ocrbench.report.html import write_report

GERMAN = "#slice=language%3DGerman"
LINES = [{"text": f"line {n}", "bbox": [20, 20 + 40 * n, 300, 50 + 40 * n]} for n in range(68)]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("about") / "report.html"
    write_report(scenes.hidden_slice(), path)
    return path


@pytest.fixture
def boxes(tmp_path):
    Image.new("L", (400, 2800), 230).save(tmp_path / "tall.png")

    def sample(name, gold, task, output, **fields):
        context = {"output": output, "size": [400, 2800]}
        image = ImageRef(str(tmp_path / "tall.png"))
        return Sample(name, image, gold, {}, "grounded", context, task, **fields)

    again = {"text": "again", "bbox": [320, 10, 390, 40]}
    pointing = {"prompt": "Read [20, 2700, 300, 2730].", "pointers": "pixels"}
    rows = [
        (sample("a repeated", LINES, "lines", "lines"), json.dumps([again] * 6000 + LINES), "[]"),
        (sample("b fewer", LINES, "lines", "lines"), json.dumps(LINES[3:]), json.dumps(LINES[:9])),
        (sample("region", "line 67", "region", "text", **pointing), "line"),
        (sample("find", [LINES[-1]["bbox"]], "find", "box", query="line 67"), "[]"),
    ]
    return run_of(benchmark_of("boxes", rows, [Metric("f1", True), Metric("cer", False)]))


def address(page):
    return page.evaluate("location.hash")


def closed(page):
    page.wait_for_selector("dialog:not([open])", state="attached")
    page.wait_for_function("() => !location.hash.includes('sample=')")


def in_view(page, selector, within="html"):
    return page.locator(selector).first.evaluate(
        """(node, within) => {
          const box = node.getBoundingClientRect();
          const frame = within === "html"
            ? { top: 0, left: 0, bottom: innerHeight, right: innerWidth }
            : document.querySelector(within).getBoundingClientRect();
          return box.width > 0 && box.top >= frame.top - 1 && box.left >= frame.left
            && box.bottom <= frame.bottom && box.right <= frame.right;
        }""",
        within,
    )


def test_a_section_link_keeps_the_filters_and_back_closes_a_sample(visit, report):
    page = visit(report, GERMAN)
    page.click("#verdict a:text-is('Samples')")
    assert address(page) == f"{GERMAN}&at=samples"
    page.click("#list a")
    opened(page, scenes.CUT[0])
    page.go_back()
    closed(page)
    assert address(page) == f"{GERMAN}&at=samples"
    assert len(listed(page, 30)) == 30
    page.go_forward()
    opened(page, scenes.CUT[0])


def test_closed_samples_leave_no_entries_to_go_back_through(visit, report):
    page = visit(report)
    page.select_option("[name=slice]", "language=German")
    for number in range(2):
        page.locator("#list a").nth(number).click()
        opened(page, scenes.CUT[number])
        page.keyboard.press("j")
        opened(page, scenes.CUT[number + 1])
        page.keyboard.press("Escape")
        closed(page)
        page.wait_for_selector(f"#list a:focus:has-text('{scenes.CUT[number + 1]}')")
    assert address(page) == GERMAN
    page.go_back()
    listed(page, 60)
    assert address(page) == ""


def test_closing_a_first_page_returns_to_its_failure(visit, report):
    page = visit(report)
    page.click(".first a")
    opened(page, scenes.CUT[0])
    page.click("#close")
    closed(page)
    listed(page, 60)
    assert in_view(page, ".first a:focus")


def test_a_sample_that_the_address_opened_closes_into_its_list(visit, report):
    page = visit(report, f"{GERMAN}&sample=German%2F03")
    page.keyboard.press("Escape")
    closed(page)
    assert address(page) == GERMAN
    page.wait_for_selector("#list a:focus:has-text('German/03')")


def test_a_search_is_one_entry_however_many_letters_it_has(visit, report):
    page = visit(report)
    page.locator("[name=search]").press_sequentially("german/0")
    listed(page, 10)
    page.go_back()
    listed(page, 60)
    assert page.input_value("[name=search]") == ""


def test_the_address_holds_a_samples_form_and_drops_what_is_not_there(visit, report):
    page = visit(report, "#sample=German%2F03")
    page.keyboard.press("r")
    page.click("text=Whole texts")
    page.reload()
    opened(page, "German/03")
    assert page.locator("[aria-pressed=true]").all_inner_texts() == ["Raw", "Whole texts"]
    page.evaluate("location.hash = 'sample=lost&order=random'")
    closed(page)
    assert address(page) == ""
    assert "lists no sample lost" in page.inner_text("#remark")


def test_focus_follows_a_gates_link_and_the_keys_work_in_menus(visit, report):
    page = visit(report)
    page.focus(".failure h2 a")
    page.keyboard.press("Enter")
    listed(page, 25)
    assert in_view(page, "#list a:focus")
    page.keyboard.press("Enter")
    opened(page, scenes.CUT[0])
    page.keyboard.press("Escape")
    page.wait_for_selector("#list a:focus")
    page.focus("[name=outcome]")
    page.keyboard.press("j")
    page.wait_for_selector("#list a:focus")
    page.fill("[name=search]", "old")
    page.focus("[name=outcome]")
    page.keyboard.press("/")
    page.keyboard.type("new")
    assert page.input_value("[name=search]") == "new"


def test_the_rerun_command_is_at_hand_and_can_be_copied(visit, report):
    page = visit(report, "#sample=German%2F03")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    assert in_view(page, "#copy")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "copy"
    page.keyboard.press("Enter")
    page.wait_for_selector("#copy:has-text('Copied')")
    command = page.evaluate("navigator.clipboard.readText()")
    assert command.endswith("pytest --ocr-model=replay:answers --ocr-sample=German/03")


@pytest.mark.parametrize("layout", ["lines", "whole"])
def test_raw_and_scored_texts_keep_the_readers_place(show, layout):
    words = book(12_000)
    lines = [f"row{n:03} {words[40 * n : 40 * n + 40].strip()}" for n in range(300)]
    gold = "\n\n".join(lines)
    run = run_of(benchmark_of("scans", [(Sample("long", None, gold), gold.replace("ab", "ob"))]))
    page = show(run, f"#sample=long&layout={layout}")
    first_row = """() => {
      const { left, bottom } = document.querySelector("#text-tools").getBoundingClientRect();
      const { offsetNode, offset } = document.caretPositionFromPoint(left + 100, bottom + 14);
      const rest = new Range();
      rest.selectNodeContents(document.querySelector("#texts"));
      rest.setStart(offsetNode, offset);
      return +rest.toString().match(/row(\\d+)/)[1];
    }"""
    page.evaluate("() => { const p = byId('text-pane'); p.scrollTo(0, p.scrollHeight * 0.6); }")
    place = page.evaluate(first_row)
    assert place > 100
    for _ in range(2):
        page.keyboard.press("r")
        assert page.evaluate(first_row) == pytest.approx(place, abs=5)


def test_a_narrow_screen_shows_names_together_with_their_values(visit, report):
    page = visit(report)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    for row in (".slices tr:has(.failed)", "#list tbody tr"):
        page.locator(row).first.evaluate("node => node.scrollIntoView()")
        for cell in (
            "th a",
            ".number:not(.wide) >> nth=0",
            ".number:not(.wide) >> nth=1",
            ".status",
        ):
            assert in_view(page, f"{row} >> nth=0 >> {cell}"), (row, cell)


def test_matched_boxes_are_drawn_however_often_another_repeats(show, boxes):
    page = show(boxes, "#sample=a+repeated")
    assert page.locator("#viewport .matched").count() == 68
    assert page.locator("#viewport .spurious").count() == 1
    assert "6,000 spurious (1 drawn)" in page.inner_text("#box-tools")


@pytest.mark.parametrize(("name", "box"), [("region", ".asked"), ("find", ".missed")])
def test_the_box_that_a_question_is_about_is_on_screen(show, boxes, name, box):
    assert in_view(show(boxes, f"#sample={name}"), f"#viewport {box}", "#viewport")


def test_box_switches_last_from_sample_to_sample_and_equals_zooms(show, boxes):
    page = show(boxes, "#order=id&sample=a+repeated")
    page.select_option("#box-tools select", "baseline")
    page.uncheck(".legend label:has-text('missed') input")
    page.keyboard.press("j")
    opened(page, "b fewer")
    assert page.locator("#viewport .matched").count() == 9
    assert page.locator("#viewport .missed:visible").count() == 0
    before = page.locator("#viewport > svg").bounding_box()["width"]
    page.keyboard.press("=")
    assert page.locator("#viewport > svg").bounding_box()["width"] > 1.4 * before


def test_reload_keeps_the_rows_and_back_the_focus(visit, report):
    page = visit(report)
    page.click("#more")
    page.reload()
    assert len(listed(page, 60)) == 60
    page.click(".failure h2 a")
    listed(page, 25)
    page.go_back()
    page.wait_for_selector(".failure h2 a:focus")


def test_copied_is_seen_from_the_end_of_a_long_text(show):
    page = show(run_of(benchmark_of("scans", [(Sample("p", None, book(9000)), "")])), "#sample=p")
    page.evaluate("byId('text-pane').scrollTo(0, 1e6)")
    page.keyboard.press("c")
    page.wait_for_selector("#copy:text-matches('Copied|Selected')")
    assert in_view(page, "#copy")


def test_a_mark_leads_to_its_line_on_the_image(visit, tmp_path):
    Image.new("L", (400, 2800), 230).save(tmp_path / "a.png")
    rows = [
        f"{x},{y},{r},{y},{r},{b},{x},{b},{one['text']}"
        for one in LINES
        for x, y, r, b in [one["bbox"]]
    ]
    (tmp_path / "a.txt").write_text("\n".join(rows))
    answer = "\n".join(line["text"] for line in LINES).replace("line 60", "lime 60")
    evaluate(lambda image, prompt: answer, {"s": tmp_path}, cache=None).save(tmp_path / "run.json")
    read_run(tmp_path / "run.json").report(tmp_path / "report.html")
    for layout in ("lines", "whole"):
        page = visit(tmp_path / "report.html", f"#sample=a&layout={layout}")
        page.click("#texts ins")
        assert page.get_attribute("#viewport .sought", "y") == str(LINES[60]["bbox"][1])
        assert in_view(page, "#viewport .sought", "#viewport")
