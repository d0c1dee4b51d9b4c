"""PAGE and ALTO files whose parts disagree, and baselines from before they were read rightly."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import PNG, alto_block, alto_xml, line, page_xml, read, region, texts, write

from pytest_ocrbench.errors import InputError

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


@pytest.mark.parametrize(
    ("old_gold", "gold"),
    [
        (
            "and the wheel ran too fast\nThe miller shut the sluice",
            "The miller shut the sluice\nand the wheel ran too fast",
        ),
        ("今 天 早 上 河 边 有 很 多 小 船 。", "今天早上河边有很多小船。"),
    ],
)
def test_a_poor_baseline_still_compares_when_its_gold_is_read_anew(bench, pytester, old_gold, gold):
    """It fits neither gold, so nothing but the texts can show that the page is the same."""
    words = "--ocr-model=replay:answers.jsonl", "--ocr-data=scans"
    files = {"scans/a.png": PNG, "answers.jsonl": [{"id": "a", "prediction": "???"}]}
    write(pytester.path, files | {"scans/a.txt": old_gold})
    bench(*words, to="old.json")
    write(pytester.path, {"scans/a.txt": gold})
    pairing = bench(*words, "--ocr-baseline=old.json").run["benchmarks"]["scans"]["pairing"]
    assert pairing == {"corrected": ["a"]}


def test_an_earlier_releases_scores_follow_todays_normalisation(bench, pytester):
    words = (
        "--ocr-model=replay:answers.jsonl",
        "--ocr-data=scans",
        "--ocr-option=normalize=punctuation",
    )
    answers = [{"id": "a", "prediction": "1250"}]
    write(pytester.path, {"scans/a.png": PNG, "scans/a.txt": "12.50", "answers.jsonl": answers})
    old = bench(*words, to="old.json").run
    del old["benchmarks"]["scans"]["diagnosis"]
    [sample] = old["benchmarks"]["scans"]["samples"]
    sample["scores"]["cer"], sample["counts"]["cer"] = 0, [0, 4]
    (pytester.path / "old.json").write_text(json.dumps(old))
    run = bench(*words, "--ocr-baseline=old.json").run
    change = run["benchmarks"]["scans"]["changes"]["aggregate"]["cer"]
    assert change["old"] == change["new"] == 0.2
