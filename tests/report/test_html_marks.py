"""Marks, directions and search, as they are drawn."""

from itertools import pairwise

import pytest
from triage_runs import benchmark_of, listed, opened, run_of
from triage_scenes import real_arabic
from triage_texts import ARABIC, OTHER, PROSE, misread

from pytest_ocrbench.records import Sample

PLAIN = "كتب التلميذ رسالة طويلة إلى صديقه في المدينة"
SECOND = "ووصف فيها البحر والسفن والميناء القديم"
ENGLISH = "The pupil wrote a long letter to his friend"
WIDTHS = """() => [...document.querySelectorAll("#texts :is(del, ins)")]
  .map((mark) => [mark.textContent, mark.getBoundingClientRect().width])"""
ADD_RULE = """(rule) => {
  const [sheet] = document.styleSheets;
  sheet.insertRule(rule, sheet.cssRules.length);
  showTexts();
}"""
BLOCKS = """(label) => [...document.querySelectorAll(`#texts .${label}`)]
  .flatMap((text) => (text.dir ? [text] : [...text.children]))
  .map((block) => [getComputedStyle(block).direction, block.textContent])"""


@pytest.fixture
def compare(show):
    def open_sample(gold, answer, form="raw"):
        run = run_of(benchmark_of("scans", [(Sample("page", None, gold), answer)]))
        return show(run, f"#sample=page&form={form}")

    return open_sample


def direction_of(page, label, words):
    [direction] = {way for way, text in page.evaluate(BLOCKS, label) if words in text}
    return direction


@pytest.mark.parametrize(
    ("gold", "answer"),
    [
        ("تاريخ الأدب العربي", "تاريخ الادب العربي"),
        ("تاريخ الأدب العربي", "تاريخ الاذب العربي"),
        ("بسم الله الرحمن", "بسم اللة الرحمن"),
        ("لا إله ولا سلام", "لأ إله ولآ سلأم"),
        ("a fine office staff", "a flne offlce stafl"),
        (ARABIC, misread(ARABIC, 0.3)),
        ("one\ntwo", "one" + "\n" * 12 + "two"),
    ],
)
def test_every_mark_can_be_seen_even_in_a_ligature(compare, gold, answer):
    page = compare(gold, answer)
    for font in ("Noto Naskh Arabic", "Amiri", "Scheherazade", "DejaVu Sans"):
        rule = f'#texts .text, #texts .text * {{ font-family: "{font}" !important }}'
        page.evaluate(ADD_RULE, rule)
        widths = page.evaluate(WIDTHS)
        assert widths
        assert [mark for mark in widths if mark[1] < 2] == [], font


def test_a_mark_that_starts_inside_lam_alef_covers_both(compare):
    page = compare("تاريخ الأدب العربي", "تاريخ الاذب العربي")
    assert [text for text, _ in page.evaluate(WIDTHS)] == ["لأد", "لاذ"]


def test_every_mark_on_real_pages_can_be_seen(show):
    page = show(run_of(benchmark_of("scans", real_arabic())))
    widths = []
    for name in (sample.id for sample, _ in real_arabic()):
        page.evaluate("sample => go(linkTo({ sample }))", name)
        opened(page, name)
        widths += page.evaluate(WIDTHS)
    assert len(widths) > 200
    assert [mark for mark in widths if mark[1] < 2] == []


@pytest.mark.parametrize("around", ["", f"{OTHER[:60]} "], ids=["Arabic line", "English line"])
def test_an_underline_is_solid_and_clear_of_the_dots(compare, around):
    page = compare(f"{around}ذهب فِي إلى", f"{around}ذهب فى إلي")
    marks = page.evaluate(
        """() => [...document.querySelectorAll("#texts :is(del, ins)")].map((mark) => {
          const style = getComputedStyle(mark);
          const pen = new OffscreenCanvas(1, 1).getContext("2d");
          pen.font = `${style.fontSize} ${style.fontFamily}`;
          const ink = pen.measureText("فِي يِ").actualBoundingBoxDescent;
          return [style.textDecorationStyle, parseFloat(style.textUnderlineOffset) - ink];
        })"""
    )
    assert len(marks) >= 4
    assert all(style == "solid" and clearance > 0 for style, clearance in marks), marks


@pytest.mark.parametrize("form", ["raw", "normalised"])
@pytest.mark.parametrize(
    ("answer", "english"),
    [
        (f"Here is the text of the page:\n{PLAIN}\n{SECOND}", "Here is the text"),
        (f"{PLAIN}\n{SECOND}\n" + "and so on, " * 400, "and so on, and so on"),
    ],
    ids=["preamble", "loop"],
)
def test_english_that_an_answer_adds_turns_no_arabic_round(compare, form, answer, english):
    page = compare(
        f"{PLAIN}\n{SECOND}", answer.replace("رسالة", "رسالت").replace("البحر", "البخر"), form
    )
    added = page.locator(f"#texts ins:has-text('{english}')").first
    assert added.evaluate("node => getComputedStyle(node).direction") == "ltr"
    assert direction_of(page, "answer", english) == "rtl"
    for label in ("gold", "answer"):
        assert direction_of(page, label, "التلميذ") == direction_of(page, label, "والسفن") == "rtl"


@pytest.mark.parametrize("layout", ["Line by line", "Whole texts"])
def test_each_line_of_a_bilingual_page_runs_the_same_way_in_gold_and_answer(compare, layout):
    gold = f"{ENGLISH}\n{PLAIN}\n{PROSE[:50]}\nصفحة رقم 12\n{OTHER[:50]}"
    answer = gold.replace("pupil", "pupll").replace("رسالة", "رسالت").replace("صفحة", "Ando")
    page = compare(gold, answer.replace("master", "mister").replace("show", "shew"))
    page.click(f"text={layout}")
    blocks = page.evaluate(BLOCKS, "text")
    for words, direction in {
        "friend": "ltr",
        "صديقه": "rtl",
        "ledgers": "ltr",
        "12": "rtl",
    }.items():
        assert [way for way, text in blocks if words in text] == [direction] * 2


@pytest.mark.parametrize("gold_is_xml", [False, True])
def test_tags_among_arabic_read_from_left_to_right(compare, gold_is_xml):
    xml = (
        '<HistoricalDocument xmlns="urn:page">\n<Language>Arabic</Language>\n<Body>\n'
        f"<Line>{PLAIN}</Line>\n<Line>{SECOND}</Line>\n</Body>\n</HistoricalDocument>"
    )
    gold = xml.replace("Line>", "Lyne>") if gold_is_xml else f"{PLAIN}\n{SECOND}"
    page = compare(gold, xml)
    assert direction_of(page, "answer", "التلميذ") == "rtl"
    assert direction_of(page, "answer", "والسفن") == "rtl"
    lefts = page.evaluate(
        """() => {
          const found = [];
          for (const text of document.querySelectorAll("#texts .answer")) {
            const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
            while (walker.nextNode()) {
              for (const tag of walker.currentNode.data.matchAll(/<\\/?Line>/g)) {
                found.push([...tag[0]].map((_, n) => {
                  const range = new Range();
                  range.setStart(walker.currentNode, tag.index + n);
                  range.setEnd(walker.currentNode, tag.index + n + 1);
                  return range.getBoundingClientRect().left;
                }));
              }
            }
          }
          return found;
        }"""
    )
    assert len(lefts) == 4
    assert all(tag == sorted(tag) for tag in lefts)


def test_search_ignores_marks_and_case_and_looks_at_the_texts_alone(show):
    texts = {"vowelled": ARABIC, "city": "İstanbul DİYARBAKIR", "street": "Straße", "word": "limit"}
    rows = [(Sample(name, None, text), f"{text} 123456") for name, text in texts.items()]
    page = show(run_of(benchmark_of("scans", rows), thresholds="[scans.sample]\ncer = { max = 0 }"))
    for sought, name in [
        ("كتب", "vowelled"),
        ("istanbul", "city"),
        ("كَتَبَ التلـميذ", "vowelled"),
        ("diyarbakır", "city"),
        ("STRASSE", "street"),
        ("limit", "word"),
    ]:
        page.evaluate("search => go(linkTo({ search }))", sought)
        assert listed(page, 1) == [name]


@pytest.mark.parametrize("form", ["raw", "normalised"])
def test_no_row_ends_inside_a_word_of_a_real_answer(show, form):
    pages = [(sample, misread(answer, 0.1), answer) for sample, answer in real_arabic()]
    page = show(run_of(benchmark_of("scans", pages)))
    for sample, _, _ in pages:
        page.evaluate("state => go(linkTo(state))", {"sample": sample.id, "form": form})
        opened(page, sample.id)
        for kind in ("earlier", "answer"):
            rows = page.locator(f"#texts :is(.{kind}, .same .text)").all_text_contents()
            rows = list(filter(None, rows))
            assert len(rows) > 8
            assert all(a[-1].isspace() or b[0].isspace() for a, b in pairwise(rows))


def test_a_phrase_amid_noise_that_both_texts_have_is_not_marked(compare):
    page = compare(f"{SECOND} من جيد شعره {PLAIN}", "Lid oy te Aut bt 00 من جيد شعره wee LK ale")
    assert not any("جيد" in text for text, _ in page.evaluate(WIDTHS))


def test_search_finds_a_word_that_a_line_break_cuts(show):
    rows = [(Sample("cut", None, "the har-\nbour"), "x"), (Sample("other", None, "port"), "x")]
    assert listed(show(run_of(benchmark_of("scans", rows)), "#search=harbour"), 1) == ["cut"]
