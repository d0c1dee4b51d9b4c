"""Text, PAGE, ALTO, hOCR and ICDAR, also where the parts of a file disagree."""

import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import (
    PNG,
    alto_block,
    alto_xml,
    encoded,
    equiv,
    hocr,
    hocr_line,
    line,
    load,
    page_xml,
    read,
    region,
    simple_page,
    texts,
    write,
)
from PIL import Image
from support import need_tesseract

from pytest_ocrbench.benchmarks.demo import demo_dataset
from pytest_ocrbench.datasets.answers import read_answers
from pytest_ocrbench.datasets.formats import all_formats
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import load_image
from pytest_ocrbench.records import Span


@pytest.fixture
def one(tmp_path):
    """Read one page's ground truth."""

    def read_one(content, suffix=".xml", **options):
        write(tmp_path, {"scan.png": PNG, f"scan{suffix}": content})
        return read(tmp_path, **options).pages[0]

    return read_one


def strings(*words):
    return "<SP/>".join(f'<String CONTENT="{word}"/>' for word in words)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_as_editors_save_it(one, encoding):
    assert one("007 é\r\n\r\nN/A\r\n".encode(encoding), ".txt").text == "007 é\n\nN/A"


def test_text_in_a_legacy_encoding_is_refused_with_its_line(one):
    with pytest.raises(InputError, match=r"scan.txt, line 2: the encoding is not UTF-8"):
        one("a\ncafé".encode("cp1252"), ".txt")


def test_page_follows_nested_reading_order_and_puts_unlisted_regions_last(one):
    order = """<ReadingOrder><OrderedGroup>
        <RegionRefIndexed index="10" regionRef="c"/><RegionRefIndexed index="11" regionRef="gone"/>
        <UnorderedGroupIndexed index="2"><RegionRef regionRef="b"/></UnorderedGroupIndexed>
        <RegionRefIndexed index="0" regionRef="a"/><RegionRefIndexed index="12" regionRef="a"/>
        </OrderedGroup></ReadingOrder>"""
    regions = "".join(region(name, text=name) for name in ("note", "c", "a", "b"))
    assert one(page_xml(order + regions)).text == "a\nb\nc\nnote"


@pytest.mark.parametrize(
    "inside",
    [
        region("r", line("two", 20) + line("one", 0)),
        region("r", line("two", 0) + line("one", 3, x=100), text="one\ntwo"),
        region("r", line("one", 20) + line("two", 0), text="one\ntwo"),
        region("r", line("two", 0, more='index="1"') + line("one", 20, more='index="0"')),
        region(
            "r",
            line("two", 0, more='custom="readingOrder {index:10;}"')
            + line("one", 20, more='custom="readingOrder {index:9;}"'),
        ),
        region("r", line("one", 3, x=100) + line("two", 0, x=10)),
        region("r", line("one", 20) + line("two", 0), more='textLineOrder="bottom-to-top"'),
        region("outer", region("r", line("one") + line("two", 20)), text="one two"),
    ],
    ids=["height", "region-text", "both", "index", "transkribus", "abreast", "upwards", "nested"],
)
def test_page_lines_come_in_reading_order(one, inside):
    page = one(page_xml(inside))
    assert page.text == "one\ntwo"
    assert [span.text for span in page.lines] == ["one", "two"]


def test_page_takes_the_main_reading_and_falls_back_on_words(one):
    readings = equiv("wrong").replace("v>", 'v index="2">', 1) + equiv("right").replace(
        "v>", 'v index="1">', 1
    )
    words = f"<Word>{equiv('a')}</Word><Word><Glyph>{equiv('b')}</Glyph></Word>"
    body = region("r", line(None, inside=readings) + line("", 20, inside=words), text="")
    assert one(page_xml(body)).text == "right\na b"


def test_page_tables_are_read_row_by_row(one):
    places = [(1, 0), (0, 1), (0, 0)]
    roles = '<Roles><TableCellRole rowIndex="{}" columnIndex="{}"/></Roles>'
    standard = [region(f"c{r}{c}", roles.format(r, c), f"{r}{c}") for r, c in places]
    transkribus = [
        region(f"c{r}{c}", line(f"{r}{c}"), more=f'row="{r}" col="{c}"', tag="TableCell")
        for r, c in places
    ]
    for cells in (standard, transkribus):
        assert one(page_xml(region("t", "".join(cells), tag="TableRegion"))).text == "00\n01\n10"


def test_page_of_2010_with_a_prefix(one):
    points = '<Coords><Point x="1" y="2"/><Point x="30" y="9"/></Coords>'
    plain = page_xml(region("r", f"<TextLine>{points}{equiv('é')}</TextLine>"), year="2010-03-19")
    prefixed = re.sub(r"<(/?)(\w)", r"<\1pc:\2", plain).replace("xmlns=", "xmlns:pc=")
    assert one(prefixed).lines == [Span("é", (1, 2, 30, 9))]


@pytest.mark.parametrize(
    ("declared", "actual"), [("UTF-8", "utf-8-sig"), ("UTF-8", "utf-16"), ("ISO-8859-1", "latin-1")]
)
def test_xml_in_other_encodings(one, declared, actual):
    assert one(simple_page("é").replace("UTF-8", declared).encode(actual)).text == "é"


def test_page_placeholder_boxes_are_not_used(one):
    page = one(page_xml(region("r", line("a") + line("b"))))
    assert (page.text, page.lines, page.paragraphs) == ("a\nb", (), ())


def test_layout_without_transcription_and_stale_region_text_are_reported(tmp_path):
    files = {"a.xml": page_xml(region("r", text="")), "a.png": PNG, "b.png": PNG}
    dataset = read(write(tmp_path, files | {"b.xml": page_xml(region("r", line("new"), "old"))}))
    assert [page.id for page in dataset.pages] == ["b"]
    assert dataset.notes == [
        "Left out, the layout has no line of text on 1 page: a.",
        "A region's text differs from that of its lines, and the lines were used "
        "(--ocr-option=text_level=region chooses), on 1 page: b.",
    ]


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_alto_keeps_hyphens_as_printed(one, version):
    broken = '<String CONTENT="{}" SUBS_TYPE="HypPart1" SUBS_CONTENT="whole"/>'
    lines = [
        strings("a") + broken.format("Bahn") + '<HYP CONTENT="¬"/>',
        '<String CONTENT="hof" SUBS_TYPE="HypPart2" SUBS_CONTENT="whole"/>' + broken.format("b"),
        strings("c-") + '<HYP CONTENT="-"/>',
        strings("d") + '<HYP CONTENT="173"/>',
    ]
    assert one(alto_xml(alto_block(*lines), version=version)).text == "a Bahn¬\nhof b-\nc-\nd-"


def test_alto_reading_order(one):
    order = '<ReadingOrder><OrderedGroup><ElementRef REF="y"/><ElementRef REF="x"/></OrderedGroup>'
    blocks = "".join(alto_block(strings(name), name=name) for name in "zxy")
    assert one(alto_xml(blocks, head=order + "</ReadingOrder>")).text == "y\nx\nz"


def line_boxes(folder):
    return load(folder, tasks="detect_lines").samples[0].gold


def test_alto_units_are_scaled_to_the_image(tmp_path):
    block = alto_block(strings("a"))
    content = alto_xml(block, unit="mm10", size='WIDTH="100" HEIGHT="50"')
    assert line_boxes(write(tmp_path, {"a.png": PNG, "a.xml": content})) == [[20, 0, 120, 20]]
    for size in ("", 'WIDTH="100" HEIGHT="100"'):
        write(tmp_path, {"a.xml": alto_xml(block, unit="mm10", size=size)})
        with pytest.raises(InputError, match="no page has the boxes"):
            line_boxes(tmp_path)


@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_image_turn_with_it(tmp_path, turn):
    image, exif = Image.new("L", (200, 100)), Image.Exif()
    image.paste(255, (10, 0, 60, 10))
    exif[0x0112] = turn
    write(tmp_path, {"a.png": encoded(image, exif=exif), "a.xml": simple_page("a")})
    ink = load_image(read(tmp_path).pages[0].image).getbbox()
    assert line_boxes(tmp_path) == [list(ink)]
    write(tmp_path, {"a.xml": simple_page("a", size=(100, 200))})
    assert line_boxes(tmp_path) == [[10, 0, 60, 10]]


def test_hocr_lines_words_and_what_is_no_text(one):
    word = "<span class='ocrx_word'>{}</span>".format
    characters = "\n <span class='ocrx_cinfo'>b</span>\n <span class='ocrx_cinfo'>c</span>\n"
    body = (
        f"<p class='ocr_par' title='bbox 1 2 70 40'>{hocr_line('Title', kind='ocr_header')}"
        + hocr_line(word("<em>a</em>&amp;") + word(characters) + ", " + word(""), 20)
        + f"</p><div>{hocr_line('added', 40, 'inserted_line')}<button><span>x</span></button></div>"
        + f"<div class='ocr_footer'>{hocr_line('<ins>yes</ins><del>no</del>&nbsp;é', 60)}</div>"
    )
    page = one(hocr(body), ".hocr")
    assert page.text == "Title\na& bc,\nadded\nyes é"
    assert page.lines[1] == Span("a& bc,", (10, 20, 60, 30))


def test_a_break_inside_a_line_of_hocr_parts_words(one):
    assert one(hocr(hocr_line("a<br/>b")), ".html").text == "a b"


def test_hocr_text_outside_lines_is_kept_but_the_boxes_are_not(one):
    page = one(hocr(hocr_line("a") + "<p class='ocr_par'>b <i>c</i><br>d</p>"), ".html")
    assert (page.text, page.lines) == ("a\nb c\nd", ())


def test_tesseracts_own_formats_agree(tmp_path):
    need_tesseract("eng")
    image = demo_dataset().pages[1].image.path
    settings = ["-c", "hocr_char_boxes=1", "-c", "lstm_choice_mode=2"]
    subprocess.run(
        ["tesseract", image, tmp_path / "a", *settings, "txt", "hocr", "alto"],
        check=True,
        capture_output=True,
        env={**os.environ, "OMP_THREAD_LIMIT": "1"},
    )
    found = []
    for suffix in (".txt", ".xml", ".hocr"):
        found.append(read_answers(tmp_path, ["a"])["a"].text.split())
        (tmp_path / f"a{suffix}").unlink()
    assert found[0][:4] == ["Barley", "Soup", "for", "Six"]
    assert found[0] == found[1] == found[2]


CORNERS = ("1,2,30,2,30,9,1,9", "1,12,30,12,30,19,1,19", "1,22,30,22,30,29,1,29")
ICDAR = '{},NO 37, JALAN\n{},5" NAIL\n{},007\n'.format(*CORNERS)


@pytest.mark.parametrize(
    "content",
    [
        ICDAR,
        "\ufeff" + ICDAR.replace("\n", "\r\n\r\n") + f"{CORNERS[0]},###",
        "x1,y1,x2,y2,x3,y3,x4,y4,text\n" + ICDAR,
        '{},"NO 37, JALAN"\n{},"5"" NAIL"\n{},007\n'.format(*CORNERS),
        '{},NO 37, JALAN\n{},"5"" NAIL",\n{},007,\n,,,,,,,,,'.format(*CORNERS),
        '{};NO 37, JALAN\n{};5" NAIL\n{};007\n'.format(*(c.replace(",", ";") for c in CORNERS)),
        '{};NO 37; JALAN;\n{};"5"" NAIL";\n{};007;\n'.format(
            *(c.replace(",", ";") for c in CORNERS)
        ),
        ICDAR.replace('"', '""').replace(",", '","').replace("\n", '"\n"').join('""')[:-2],
        '{},Latin,NO 37, JALAN\n{},Latin,5" NAIL\n{},Symbols,007\n'.format(*CORNERS),
        '1, 2, 30, 9, "NO 37, JALAN"\n1, 12, 30, 19, "5\\" NAIL"\n1 22 30 29 "007"',
    ],
    ids=[
        "sroie",
        "2015",
        "header",
        "quoted",
        "padded",
        "semicolons",
        "split",
        "all-quoted",
        "mlt",
        "2013",
    ],
)
@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_icdar_box_files(one, content, suffix):
    page = one(content, suffix)
    assert page.text == 'NO 37, JALAN\n5" NAIL\n007'
    assert [span.box for span in page.lines] == [(1, 2, 30, 9), (1, 12, 30, 19), (1, 22, 30, 29)]


@pytest.mark.parametrize(
    "row",
    ["1,2,3,TOTAL", "n/a,2,30,2,30,9,1,9,a", '1,2,30,2,30,"1,009",1,9,a', "1;2;3;2;3;1.009;1;9;a"],
)
def test_a_broken_icdar_row_is_named_wherever_it_is(one, row):
    for number, content in ((1, f"{row}\n{ICDAR}"), (4, ICDAR + row)):
        with pytest.raises(InputError, match=rf"line {number}: expected x1,y1.*truth=text"):
            one(content, ".txt")


def test_quotes_and_commas_on_the_page_stay(one):
    assert one('{},"Hi"\n{},a,\n{},b'.format(*CORNERS), ".txt").text == '"Hi"\na,\nb'


def test_boxes_can_be_taken_for_text_but_not_in_silence(tmp_path):
    dataset = read(write(tmp_path, {"a.png": PNG, "a.txt": ICDAR}), truth="text")
    assert dataset.pages[0].text == ICDAR.strip()
    assert "may be coordinates" in dataset.notes[0]


def with_entity(definition, body="&e;"):
    doctype = f"<!DOCTYPE PcGts [<!ENTITY e {definition}>]>"
    return simple_page(body).replace("\n", doctype, 1)


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (with_entity('"expanded"'), ".xml", "entities"),
        (with_entity('SYSTEM "scan.png"'), ".xml", "entities"),
        ('<!DOCTYPE html [<!ENTITY e "x">]>' + hocr("&e;"), ".html", "entities"),
        (page_xml("<TextRegion>" * 5000 + "</TextRegion>" * 5000), ".xml", "nested over 256"),
        (hocr("<div>" * 5000 + "a" + "</div>" * 5000), ".html", "nested over 256"),
        (simple_page("a")[:-20], ".xml", "damaged"),
        (hocr(hocr_line("a"))[:-20], ".html", "ends before"),
        ("a" * 1_000_001, ".txt", "over the limit of 1,000,000"),
        (b"abcd\0\0\1", ".txt", "NUL"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_dangerous_or_damaged_files_are_refused(one, content, suffix, message):
    with pytest.raises(InputError, match=message):
        one(content, suffix)


def test_nesting_just_below_the_limit_is_read(one):
    deep = "<TextRegion>" * 240 + line("a") + "</TextRegion>" * 240
    assert one(page_xml(deep)).text == "a"
    assert one(hocr("<b>" * 240 + hocr_line("a") + "</b>" * 240), ".html", truth="hocr").text == "a"


VALID = {
    "text": "a\fb",
    "page": page_xml(region("r", line("a", more='index="1"') + line("b", 20), "a\nb")),
    "alto": alto_xml(alto_block(strings("a", "b"), strings("c"))),
    "hocr": hocr(hocr_line("a") + hocr_line("b", 20)),
    "icdar": ICDAR,
}
ODD = st.sampled_from(["", " ", "nan", "-1", "1e999", "9" * 400, "²", ".", '"', "<x/>", "&", "\0"])


@pytest.mark.parametrize("name", VALID)
@given(data=st.data())
def test_parsers_give_a_result_or_our_error_on_any_input(tmp_path, name, data):
    tokens = re.split(r"(\W)", VALID[name])
    numeric = [at for at, token in enumerate(tokens) if token.isdigit()] or [0]
    places = st.sampled_from(numeric) | st.integers(0, len(tokens) - 1)
    for at in data.draw(st.lists(places, min_size=1, max_size=3)):
        tokens[at] = data.draw(ODD | st.text(max_size=3))
    content = data.draw(st.sampled_from([True] * 4 + [False])) and "".join(tokens)
    write(tmp_path, {"file": content or data.draw(st.binary())})
    try:
        pages = all_formats()[name].read(tmp_path / "file")
    except InputError:
        return
    for page in pages:
        for span in page.lines:
            assert span.text
            assert span.box[0] <= span.box[2]
            assert span.box[1] <= span.box[3]


INDEX = 'custom="readingOrder {{index:{};}}"'
INDEXED = line("two", 0, more=INDEX.format(1)) + line("one", 0, 100, more=INDEX.format(0))
COLUMN = line("two", 20) + line("one", 0)
ABREAST = line("two", 0) + line("one", 0, 100)


def page(folder, body, **options):
    dataset = read(write(folder, {"scan.png": PNG, "scan.xml": body}), **options)
    return dataset.pages[0].text, " ".join(dataset.notes)


@pytest.mark.parametrize(
    ("lines", "of_region", "expected", "used"),
    [
        (INDEXED, "ono\ntwo", "one\ntwo", "lines were"),
        (INDEXED, "two\none", "one\ntwo", "lines were"),
        (INDEXED, "one two", "one two", ""),
        (COLUMN, "ono\ntwo", "one\ntwo", "lines were"),
        (COLUMN, "one\ntwo\nnoise", "one\ntwo", "lines were"),
        (ABREAST, "one\ntwo", "one\ntwo", ""),
        (ABREAST, "one two", "one two", ""),
        (ABREAST, "ono\ntwo", "ono\ntwo", "region was"),
        (line("one") + line("", 20), "one\ntwo", "one\ntwo", "region was"),
        (line("one two") + line("", 20), "one two six", "one two six", "region was"),
        (line("one"), "one\ntwo\nsix", "one\ntwo\nsix", "region was"),
        (line("the miller"), "the mill er", "the miller", "lines were"),
    ],
)
def test_lines_count_where_they_are_whole_and_their_order_is_known(
    tmp_path, lines, of_region, expected, used
):
    text, notes = page(tmp_path, page_xml(region("r", lines, of_region)))
    assert text == expected
    assert f"the {used} used" in notes if used else notes == ""
    assert notes.endswith("1 page: scan.") == bool(used)


def test_an_option_chooses_the_level_and_the_signature_has_it(tmp_path):
    body = page_xml(
        region("a", COLUMN, "ono\ntwo") + region("b", ABREAST, "six") + region("c", line("x"))
    )
    assert page(tmp_path, body, text_level="Region")[0] == "ono\ntwo\nsix\nx"
    assert page(tmp_path, body, text_level="line")[0] == "one\ntwo\ntwo\none\nx"
    assert read(tmp_path, text_level="LINE").settings["text_level"] == "line"
    with pytest.raises(InputError, match="text_level=word"):
        read(tmp_path, text_level="word")


@pytest.mark.parametrize(
    ("references", "expected"),
    [("aab", "123"), ("aba", "132"), ("ba", "312"), ("abaa", "132"), ("bb", "312")],
)
def test_regions_that_share_an_id_keep_their_order(tmp_path, references, expected):
    members = (f'<RegionRefIndexed index="{n}" regionRef="{r}"/>' for n, r in enumerate(references))
    order = f"<ReadingOrder><OrderedGroup>{''.join(members)}</OrderedGroup></ReadingOrder>"
    regions = region("a", line("1")) + region("a", line("2")) + region("b", line("3"))
    assert page(tmp_path, page_xml(order + regions))[0].split() == list(expected)


def block(name, following=None):
    one = alto_block(f'<String CONTENT="{name}"/>', name=name)
    return one.replace(">", f' IDNEXT="{following}">', 1) if following else one


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (block("c") + block("a", "b") + block("b", "c") + block("d"), "abcd"),
        (block("a", "b") + block("b", "a") + block("c", "elsewhere"), "abc"),
        (block("b") + block("a", "p") + '<Illustration ID="p" IDNEXT="b"/>', "ab"),
        (
            block("c")
            + f'<ComposedBlock ID="x" IDNEXT="c">{block("a")}{block("b")}</ComposedBlock>',
            "abc",
        ),
        (
            f'<ComposedBlock ID="x">{block("b")}{block("c")}</ComposedBlock>' + block("a", "x"),
            "abc",
        ),
        (
            f'<ComposedBlock><ComposedBlock ID="y">{block("b")}</ComposedBlock>'
            f'<ComposedBlock ID="x" IDNEXT="y">{block("a")}</ComposedBlock></ComposedBlock>',
            "ab",
        ),
    ],
)
def test_alto_follows_idnext(tmp_path, body, expected):
    assert page(tmp_path, alto_xml(body))[0].split() == list(expected)


@given(st.lists(st.none() | st.integers(0, 7), min_size=1, max_size=7))
def test_no_chain_loses_or_repeats_a_block(tmp_path, links):
    body = "".join(block(f"b{n}", to is not None and f"b{to}") for n, to in enumerate(links))
    write(tmp_path, {"scan.png": PNG, "scan.xml": alto_xml(body)})
    assert sorted(texts(tmp_path)["scan"].split()) == [f"b{n}" for n in range(len(links))]


WORDS = ["今天", "早上", "，", "New", "York", "ไม่", "มี"]
JOINED = "今天早上， New York ไม่มี"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", alto_xml(alto_block("".join(f'<String CONTENT="{w}"/>' for w in WORDS)))),
        (
            "a.xml",
            page_xml(
                region("r", line(None, inside="".join(f"<Word>{equiv(w)}</Word>" for w in WORDS)))
            ),
        ),
        *[
            (
                "a.hocr",
                hocr(hocr_line(gap.join(f"<span class='ocrx_word'>{w}</span>" for w in WORDS))),
            )
            for gap in ("", "\n    ")
        ],
    ],
    ids=["alto", "page", "hocr", "indented hocr"],
)
def test_no_reader_invents_a_space(tmp_path, name, content):
    assert texts(write(tmp_path, {"a.png": PNG, name: content})) == {"a": JOINED}


def test_a_space_that_the_file_has_stays(tmp_path):
    alto = alto_xml(alto_block('<String CONTENT="ไม่"/><SP/><String CONTENT="มี"/>'))
    assert texts(write(tmp_path, {"a.png": PNG, "a.xml": alto})) == {"a": "ไม่ มี"}
