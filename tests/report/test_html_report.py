import json
import random
import re
from dataclasses import replace

import pytest
from PIL import Image
from triage_runs import benchmark_of, listed, opened, run_of
from triage_texts import ARABIC, CHINESE, HOSTILE, OTHER, PROSE, misread

from pytest_ocrbench import evaluate
from pytest_ocrbench.records import ImageRef, Metric, ModelInfo, Prediction, Run, Sample
from pytest_ocrbench.report.html import details, payload, write_report
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.stored.run_file import read_run, write_run

THRESHOLDS = """
[scans.sample]
cer = { max = 0.1 }
[scans.by.script."*"]
cer = { max = 0.2 }
"""
COLUMNS = "Item          Qty     Amount\nManila rope     2     118.00\nCleat          12      18.00"
LINES = [{"text": f"line {n}", "bbox": [20, 20 + 40 * n, 300, 50 + 40 * n]} for n in range(3)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def run(folder):
    Image.new("RGB", (400, 300), "wheat").save(folder / "page.png")
    image = ImageRef(str(folder / "page.png"))

    def sample(name, gold=PROSE, script="Latin", **fields):
        return Sample(name, fields.pop("image", image), gold, {"script": script}, **fields)

    def grounded(name, gold, output):
        context = {"output": output, "size": [400, 300]}
        return sample(name, gold, protocol="grounded", context=context, task=output)

    looping = Prediction(PROSE[:300] + " and the ships" * 400, finish_reason="length")
    scans = [
        (sample("looping"), looping, PROSE),
        (sample("short"), PROSE[:500], PROSE.replace("brig", "prig")),
        (sample("exact"), PROSE, PROSE[:-30]),
        (sample("spaced", "one  two\nthree"), "one two three", "one two three"),
        (sample("broken"), Prediction(error="CUDA out of memory " + HOSTILE), PROSE),
        (sample("arabic", ARABIC, "Arabic"), ARABIC.replace("ي", "ب").replace("ُ", "ِ"), ARABIC),
        (sample("lost image", OTHER, image=ImageRef(str(folder / "gone.png"))), OTHER[:-1], OTHER),
        (sample("x" + HOSTILE, OTHER + HOSTILE[::-1], HOSTILE, prompt=HOSTILE), HOSTILE, HOSTILE),
    ]
    boxes = json.dumps([*LINES[:2], {"text": HOSTILE, "bbox": [320, 200, 390, 280]}])
    layouts = [
        (grounded("lines", LINES, "lines"), boxes, json.dumps(LINES)),
        (grounded("columns", COLUMNS, "text2d"), COLUMNS.replace("118", "113"), COLUMNS),
    ]
    metrics = [Metric("cer_e2e", False), Metric("cer", False)]
    found = run_of(
        benchmark_of("scans", scans),
        benchmark_of("layouts", layouts, metrics),
        thresholds=THRESHOLDS,
        model=HOSTILE,
    )
    return replace(found, notes=[HOSTILE], command=HOSTILE)


@pytest.fixture(scope="module")
def report(run, folder):
    write_report(run, folder / "report.html")
    return folder / "report.html"


def test_the_first_screen_has_the_verdict_the_failures_and_their_causes(visit, report):
    page = visit(report)
    for selector, words in [
        ("h1", "Fail"),
        (".failure .findings li", "CUDA out of memory"),
        (".failure:has-text('scans.by.script.Latin.cer') .findings li", "is 1 looping page"),
        (".failure:has-text('scans.by.script.Latin.cer') .first a", "looping"),
    ]:
        found = page.locator(selector).first
        assert words in found.inner_text()
        assert found.bounding_box()["y"] < 700


def test_a_slice_names_the_limit_that_it_missed_and_not_one_that_it_met(visit, tmp_path):
    rows = [(Sample(f"p{n}", None, PROSE, {"s": "a"}), PROSE[:-40], PROSE) for n in range(8)]
    limits = "[x.aggregate]\ncer = { max = 0.5 }\n[x.regression]\ncer = { tolerance = 0.01 }"
    write_report(run_of(benchmark_of("x", rows), thresholds=limits), tmp_path / "report.html")
    cell = visit(tmp_path / "report.html").locator(".slices td.gate").first
    assert cell.inner_text().split() == ["failed", "tolerance", "0.01"]


def test_filters_and_search_narrow_the_ranked_list(visit, report):
    page = visit(report, "#benchmark=scans")
    assert listed(page, 8)[:3] == ["broken", "looping", "x" + printable(HOSTILE)]
    page.select_option("[name=cause]", "omission")
    assert "short" in page.locator("#list").inner_text()
    assert "looping" not in page.locator("#list").inner_text()
    page.click("text=Clear")
    listed(page, 10)
    page.select_option("[name=outcome]", "better")
    assert listed(page, 1) == ["exact"]
    page.click("text=Clear")
    listed(page, 10)
    page.click(".slices a:has-text('Arabic')")
    assert listed(page, 1) == ["arabic"]
    page.click("text=Clear")
    listed(page, 10)
    page.keyboard.press("/")
    page.keyboard.insert_text("MANILA rope")
    assert listed(page, 1) == ["columns"]
    assert listed(visit(report, "#slice=script%3DGreek"), 0) == []


def test_the_keyboard_walks_through_samples_and_each_has_a_link(visit, report):
    page = visit(report, "#blame=scans%3Aregression")
    listed(page, 5)
    for key in ("j", "Enter"):
        page.keyboard.press(key)
    opened(page, "broken")
    assert "CUDA out of memory" in page.inner_text("#why")
    page.keyboard.press("j")
    opened(page, "short")
    page.reload()
    opened(page, "short")
    assert page.inner_text("#sample-place") == "3 of 5"
    page.keyboard.press("Escape")
    assert not page.is_visible("dialog")
    page.wait_for_selector("#list a:focus:has-text('short')")


def test_a_sample_shows_gold_baseline_and_answer_and_a_zoomable_image(visit, report):
    page = visit(report, "#sample=short")
    assert "".join(page.locator(".gold del").all_text_contents()) == PROSE[500:]
    assert page.locator(".earlier ins").all_text_contents() == ["p"]
    assert "--ocr-sample=scans::short" in page.inner_text("#rerun")
    assert page.evaluate(
        """async () => {
          const image = new Image();
          image.src = document.querySelector("#viewport image").getAttribute("href");
          await image.decode();
          return [image.width, image.height];
        }"""
    ) == [400, 300]
    before = page.locator("#viewport > svg").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator("#viewport > svg").bounding_box()["width"] > 1.4 * before


def test_raw_and_scored_texts_can_both_be_seen(visit, report):
    page = visit(report, "#sample=spaced")
    assert page.locator("#texts del").count() == 0
    page.click("text=Raw")
    assert "".join(page.locator("#texts del").all_text_contents()) == " ↵\n"


@pytest.mark.parametrize(
    ("answer", "raw"),
    [("one\ntwo thrxe", [11, 1, 1]), ("one two\nthrxe", [3, 1, 1, 3, 1, 1, 3, 1, 1])],
)
def test_a_line_break_that_moved_is_marked_in_the_raw_form_alone(answer, raw):
    forms = ({"raw": t, "normalised": t.replace("\n", " ")} for t in ("one\ntwo three", answer))
    assert details.marks(*forms) == {"normalised": [11, 1, 1], "raw": raw}


def test_a_long_loop_is_folded_until_asked_for(visit, report):
    page = visit(report, "#sample=looping")
    assert page.inner_text("#texts").count("and the ships") < 60
    page.click(".answer ins button")
    assert page.inner_text("#texts").count("and the ships") >= 398


def test_arabic_keeps_its_direction_its_joins_and_its_marks(visit, report):
    page = visit(report, "#sample=arabic")
    marked = page.locator("#texts :is(del, ins)").all_text_contents()
    assert "بُ" not in marked
    assert not any(re.match("[\u064b-\u0652]", text) for text in marked)
    # Letters that lose their joins take their isolated forms, which are wider.
    direction, with_marks, plain, unjoined = page.evaluate(
        """() => {
          const line = document.querySelector(".text.answer");
          const width = () => {
            const range = new Range();
            range.selectNodeContents(line);
            return range.getBoundingClientRect().width;
          };
          line.style.whiteSpace = "pre";
          const pieces = [...line.childNodes].map((node) => node.textContent);
          const found = [getComputedStyle(line).direction, width()];
          for (const glue of ["", "\\u200c"]) {
            line.textContent = pieces.join(glue);
            found.push(width());
          }
          return found;
        }"""
    )
    assert direction == "rtl"
    assert with_marks == pytest.approx(plain, abs=2)
    assert abs(unjoined - plain) > 2


def test_text2d_keeps_its_columns(visit, report):
    page = visit(report, "#sample=columns")
    assert page.locator("#texts .text").first.inner_text() == COLUMNS
    ends = page.evaluate(
        """() => {
          const range = new Range();
          range.selectNodeContents(document.querySelector("#texts .text"));
          const ends = {};
          for (const box of range.getClientRects()) ends[box.top] = Math.round(box.right);
          return Object.values(ends);
        }"""
    )
    assert len(ends) == 3
    assert max(ends) - min(ends) <= 1


def test_boxes_are_drawn_as_matched_missed_and_spurious(visit, report):
    page = visit(report, "#sample=lines")

    def drawn():
        kinds = ("matched", "missed", "spurious")
        return [page.locator(f"#viewport .{kind}").count() for kind in kinds]

    assert drawn() == [2, 1, 1]
    missed = page.locator("#viewport .missed")
    assert [missed.get_attribute(side) for side in ("x", "y", "width")] == ["20", "100", "280"]
    page.select_option("#box-tools select", "baseline")
    assert drawn() == [3, 0, 0]


def test_hostile_text_is_shown_as_text_everywhere(visit, report):
    page = visit(report)
    assert "<img src=x onerror=window.pwned=1>" in page.inner_text("#verdict")
    page.click(".slices a:has-text('pwned')")
    assert listed(page, 1)[0].startswith("x</script>")
    page.click("#list a")
    page.wait_for_selector("dialog[open]")
    page.click("text=Raw")
    page.click("text=Whole texts")
    answer = page.locator("#texts .text").last.inner_text()
    for piece in ("<script>window.pwned=1</script>", "U+001B", "U+0000", "U+202E", "U+D800"):
        assert piece in answer
    assert page.locator("img").count() == 0
    assert not re.search("[\x00\x1b\u202e]", report.read_text(encoding="utf-8"))


def test_a_missing_image_is_explained(visit, report):
    page = visit(report, "#sample=lost+image")
    assert "gone.png" in page.inner_text("#picture-note")
    assert "--ocr-sample='scans::lost image'" in page.inner_text("#rerun")
    assert "1 of 10 samples have no image here: it could not" in page.inner_text("#left-out")


def test_dark_and_narrow_screens_work(visit, report):
    page = visit(report)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_lined_up_texts_lose_nothing_and_split_no_grapheme(visit, report):
    draw = random.Random(0)
    pairs = [
        ["".join(draw.choices("abAİ  \n\u0301ب港😀", k=draw.randrange(60))) for _ in range(3)]
        for _ in range(300)
    ]
    pairs += [[t, misread(t, 0.1), misread(t, 0.4)] for t in (PROSE, ARABIC, CHINESE)]
    cases = [
        [gold, *answers, *(details.marks({"raw": gold}, {"raw": one})["raw"] for one in answers)]
        for gold, *answers in pairs
    ]
    faults = visit(report).evaluate(
        """(cases) => cases.filter(([gold, old, answer, oldLengths, lengths]) => {
          const answers = [
            { text: old, marks: oldLengths, kind: "earlier", runs: [0] },
            { text: answer, marks: lengths, kind: "answer", runs: [1] },
          ];
          const node = comparison({ text: gold }, answers, ["baseline", "new"], "lines", 12);
          const read = (kind) => [...node.querySelectorAll(`.${kind}, .same .text`)]
            .map((text) => text.textContent.replaceAll("↵", "")).join("");
          const split = [...node.querySelectorAll("del, ins")].some((mark) =>
            /^\\p{M}/u.test(mark.textContent) && /[^\\n]$/.test(mark.previousSibling?.data ?? ""));
          const texts = Object.entries({ gold, earlier: old, answer });
          return split || texts.some(([kind, text]) => read(kind) !== text);
        })""",
        cases,
    )
    assert faults == []


def test_marks_stay_in_place_after_characters_that_javascript_counts_twice(visit, tmp_path):
    gold = "😀𝔸 \ud800 cat\n𠀀𠀁 dog 😀 bird"
    old, new = gold.replace("dog", "dig"), gold.replace("𠀁", "𠀂").replace("😀 bird", "bard")
    rows = [(Sample("wide", None, gold), new, old)]
    write_report(run_of(benchmark_of("scans", rows)), tmp_path / "wide.html")
    page = visit(tmp_path / "wide.html", "#sample=wide")
    for form in ("normalised", "raw"):
        page.click(f"#form [value={form}]")
        assert page.locator(".gold del").all_text_contents() == ["𠀁", "😀 ", "i"]
        assert page.locator(".earlier ins").all_text_contents() == ["i"]
        assert page.locator(".answer ins").all_text_contents() == ["𠀂", "a"]


def test_clipped_texts_are_lined_up_as_they_are_shown(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(details, "LONGEST_TEXT", 300)
    rows = [(Sample("long", None, PROSE), PROSE.replace("wet", "wot").replace("salt", "silt"))]
    write_report(run_of(benchmark_of("scans", rows)), tmp_path / "long.html")
    page = visit(tmp_path / "long.html", "#sample=long")
    assert page.locator("#texts :is(del, ins)").all_text_contents() == ["e", "o"]
    assert "leaves out" in page.inner_text("#texts")


def test_a_stored_run_gives_the_same_list(visit, run, report, tmp_path):
    write_run(run, tmp_path / "run.json")
    write_report(read_run(tmp_path / "run.json"), tmp_path / "again.html")
    assert listed(visit(tmp_path / "again.html"), 10) == listed(visit(report), 10)


def test_a_run_without_results_has_a_report(visit, run, tmp_path):
    nothing = run_of(replace(run.benchmarks["scans"], results=[], baseline={}))
    for number, empty in enumerate([nothing, Run(ModelInfo("m", "f"), {})]):
        write_report(empty, tmp_path / f"{number}.html")
        page = visit(tmp_path / f"{number}.html")
        assert "Incomplete" in page.inner_text("h1")
        assert listed(page, 0) == []


def test_the_worst_samples_get_the_room_and_the_rest_is_owned_up_to(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(payload, "BUDGET", 200_000)
    monkeypatch.setattr(payload, "MOST_PICTURES", 5)
    Image.effect_noise((400, 400), 60).save(tmp_path / "noise.png")
    rows = []
    for n in range(300):
        gold = random.Random(n).randbytes(600).hex(" ", 3)
        image = ImageRef(str(tmp_path / "noise.png"), max_side=100 + n % 20)
        rows.append((Sample(f"p{n}", image, gold), "?" * (n // 30) + gold + "!" * (n == 299)))
    write_report(run_of(benchmark_of("scans", rows)), tmp_path / "small.html")
    assert (tmp_path / "small.html").stat().st_size < 200_000 + 100_000
    page = visit(tmp_path / "small.html", "#sample=p299")
    assert page.locator("#viewport image").count() == 1
    notes = page.inner_text("#left-out")
    assert all(words in notes for words in ("not listed", "no texts here", "no image here"))
    page = visit(tmp_path / "small.html", "#sample=p90")
    opened(page, "p90")
    assert "no room" in page.inner_text("#texts")


def test_a_shrunken_image_says_so_and_keeps_the_models_coordinates(visit, tmp_path):
    Image.new("L", (3000, 4000), 200).save(tmp_path / "large.png")
    sample = Sample("large", ImageRef(str(tmp_path / "large.png")), "text")
    write_report(run_of(benchmark_of("scans", [(sample, "test")])), tmp_path / "large.html")
    page = visit(tmp_path / "large.html", "#sample=large")
    assert "coarser" in page.inner_text("#picture-note")
    assert page.get_attribute("#viewport > svg", "viewBox") == "0 0 3000 4000"


def test_the_report_shows_a_copy_as_the_model_saw_it(visit, tmp_path):
    Image.new("L", (400, 300), 128).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text(PROSE)

    def read(image, prompt):
        return PROSE[: 100 if image.width < 400 else None]

    run = evaluate(read, {"scans": tmp_path}, options={"degrade": "noise,lowres"}, cache=None)
    run.report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    page.locator(".slices:has-text('to their copies') a").first.click()
    assert listed(page, 1) == ["a@lowres"]
    page.click("#list a")
    opened(page, "a@lowres")
    assert page.inner_text("#picture-note") == "200 × 150"
    assert "original" in page.locator("#texts .label").all_inner_texts()
    spread = visit(tmp_path / "report.html", "#sample=a%40noise")
    opened(page, "a@noise")
    grain = spread.evaluate(
        """async () => {
          const image = new Image();
          image.src = document.querySelector("#viewport image").getAttribute("href");
          await image.decode();
          const context = new OffscreenCanvas(400, 300).getContext("2d");
          context.drawImage(image, 0, 0);
          const reds = context.getImageData(0, 0, 400, 300).data.filter((_, n) => n % 4 === 0);
          return Math.sqrt(reds.reduce((sum, red) => sum + (red - 128) ** 2, 0) / reds.length);
        }"""
    )
    assert grain == pytest.approx(25, abs=1)


def test_the_report_links_to_swapped_pages(show):
    golds = [PROSE[:400], PROSE[400:], OTHER]
    rows = [(Sample(f"p{n}", None, golds[n]), golds[m]) for n, m in enumerate([1, 0, 2])]
    page = show(run_of(benchmark_of("scans", rows)))
    assert "p0 and p1 may be swapped" in page.inner_text(".suspects")
    page.click(".suspects a:has-text('p1')")
    opened(page, "p1")
