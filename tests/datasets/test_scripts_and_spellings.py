"""Scripts without spaces, equivalent characters, broken words, and digits that must stay apart."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import (
    PNG,
    alto_block,
    alto_xml,
    equiv,
    hocr,
    hocr_line,
    line,
    page_xml,
    region,
    texts,
    write,
)

from pytest_ocrbench import score
from pytest_ocrbench.datasets.equivalences import read_equivalences
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.scoring.normalize import STEPS
from pytest_ocrbench.scoring.text import Text

WORDS = ["今天", "早上", "，", "New", "York", "ไม่", "มี"]
JOINED = "今天早上， New York ไม่มี"
RUN = "--ocr-model=replay:answers.jsonl", "--ocr-data=scans"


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


@pytest.mark.parametrize("scorer", ["text", "markdown"])
@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("山下有井\n井邊有竹", "山下有井井邊有竹"),
        ("他说：\r\n“好。”\n\n她走了", "他说：“好。”她走了"),
        ("コーヒー \nを飲む", "コーヒーを飲む"),
        ("ไม่มี\nใครรู้", "ไม่มีใครรู้"),
        ("한국어\n문장", "한국어 문장"),
        ("東京\nTokyo", "東京 Tokyo"),
        ("合计１２\n５０", "合计１２ ５０"),
    ],
)
def test_a_line_break_is_a_space_only_where_the_script_has_spaces(scorer, broken, whole):
    assert score(scorer, whole, broken)["cer"] == score(scorer, broken, whole)["cer"] == 0
    assert score(scorer, whole[:3] + " x" + whole[3:], broken)["cer"] > 0


def test_a_line_break_may_hide_a_space():
    broken, spaced = "姓名\n张三\n性别\n男", "姓名 张三 性别 男"
    assert score("text", spaced, broken)["cer"] == score("text", broken, spaced)["cer"] == 0


@given(st.text("山下井a。 \n", max_size=12), st.sampled_from(["text", "markdown"]))
def test_the_gold_itself_is_never_wrong(gold, scorer):
    assert score(scorer, gold, gold)["cer"] == 0


def test_among_spaced_words_each_chinese_character_is_one():
    assert score("text", "Invoice total 发漂", "Invoice total 发票")["wer"] == 0.25
    assert score("text", "Imvoice tota1 发票", "Invoice total 发票")["wer"] == 0.5


def test_a_space_inside_a_chinese_line_still_costs():
    assert score("text", "山下 有井", "山下有井")["cer"] == 0.25


@pytest.mark.parametrize(
    ("gold", "has_words"),
    [
        ("山下有井井邊有竹", False),
        ("ไม่มี ใครรู้", False),
        ("The sign 井 means a well", True),
        ("한국어 문장", True),
    ],
)
def test_only_spaced_text_has_word_scores(gold, has_words):
    scores = score("text", gold, gold)
    assert (scores["wer"], scores["word_f1"]) == ((0, 1) if has_words else (None, None))


@pytest.mark.parametrize(
    "limit",
    [
        "aggregate]\nwer = { max = 0.1 }",
        "regression]\nwer = { tolerance = 0.1 }",
        "aggregate]\nwer = { max = 0.1 }\nnumbers = { min = 0.9 }",
        "sample]\nwer = { max = 0.1 }\nnumbers = { min = 0.9 }",
        "sample]\nwer = { max = 0.1 }\n[scans.aggregate]\npass_rate = { min = 0.9 }",
    ],
)
def test_limits_on_words_alone_cannot_pass_chinese_pages(bench, pytester, workers, limit):
    golds = {"a": "one two", "b": "three four", "c": "山下有井井邊有竹12"}
    answers = [{"id": k, "prediction": v.replace("井", "并")} for k, v in golds.items()]
    files = {
        f"scans/{k}{end}": v if end == ".txt" else PNG
        for k, v in golds.items()
        for end in (".txt", ".png")
    }
    write(pytester.path, files | {"answers.jsonl": answers})
    bench(*RUN, to="old.json")
    write(pytester.path, {"thresholds.toml": f"[scans.{limit}"})
    done = bench(*RUN, workers, *["--ocr-baseline=old.json"] * ("regression" in limit))
    assert done.run["benchmarks"]["scans"]["aggregate"]["wer"] == 0
    assert done.run["verdict"] == "incomplete"
    assert "no limit would stop blank answers to 1 sample: c." in done.output


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("Bahn-\nhof", "Bahnhof"),
        ("Bahn¬ \r\n  hof", "Bahnhof"),
        ("Fuͤr⸗\nſten", "Fuͤrſten"),
        ("BAHN-\nHOF", "BAHNHOF"),
        ("Anglo-\nSaxon", "Anglo-Saxon"),
        ("12-\n50", "12- 50"),
        ("wait -\nno", "wait - no"),
        ("Haupt-\n\nnext", "Haupt- next"),
        ("x=\nfoo", "x= foo"),
    ],
)
def test_the_step_hyphens_joins_broken_words(broken, whole):
    assert Text("hyphens").normalised(broken) == whole


NUMBERS = [
    "12.50",
    "1,250",
    "12:50",
    "12/50",
    "12'50",
    "12-50",
    "١٢٫٥٠",
    "١٢ـ٥٠",
    "12_50",
    "12²",
    "12\n50",
]


@given(st.sampled_from(NUMBERS), st.sets(st.sampled_from(list(STEPS))))
def test_no_normalisation_joins_digits(number, steps):
    scorer = Text(steps, equivalences={".": "", ",": "", "-": ""})
    assert re.findall(r"\d+", scorer.normalised(f"Sum: {number}.")) == re.findall(r"\d+", number)


@pytest.mark.parametrize("normalize", [None, "hyphens"])
@given(
    st.lists(st.sampled_from(["Bahn", "hof", "今天", "ไม่", " ", "\n", "\n\n", "a-\n", "b¬\n"])),
    st.data(),
)
def test_both_scorers_treat_the_ends_of_lines_alike(normalize, pieces, data):
    gold = "".join(pieces)
    answer = "".join(data.draw(st.sampled_from([one, one.strip("-¬\n "), " "])) for one in pieces)
    text, markdown = (
        score(name, answer, gold, normalize=normalize) for name in ("text", "markdown")
    )
    assert text["cer"] == markdown["cer"]


@pytest.mark.parametrize("word", ["कुल", "काल", "किल", "कोल", "কাল", "கோல", "กาล", "เกล", "กิล"])
def test_the_step_marks_frees_every_vowel_sign(word):
    consonants = "".join(c for c in word if c in "कलকলகலกล")
    assert score("text", consonants, word, normalize="marks")["cer"] == 0
    assert score("text", consonants, word)["cer"] > 0


def test_other_punctuation_still_goes():
    assert Text("punctuation").normalised("Total: 12.50, (paid).") == "Total 12.50 paid"


TABLE = {"\uf502": "ch", "ſ": "s", "aͤ": "ä"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "\uf502,ch\nſ,s\naͤ,ä\n"),
        (
            "t.csv",
            "\ufeffOur table;\r\nFrom;To\r\n;\r\nU+F502;ch\r\nu+017f;s\r\nU+0061 U+0364;ä\r\n",
        ),
        (
            "t.csv",
            'character,replacement,note\n"U+F502","ch",a ligature\nſ,s,\naͤ,a\u0308,"old, rare"\n',
        ),
        ("t.tsv", "# MUFI\n\\uF502\tch\nſ\ts\naͤ\tä".encode("utf-16")),
        ("t.csv", "0xF502,ch\nſ,s\naͤ,ä"),
        ("t.txt", "U+F502 ch\nſ s\naͤ ä"),
        ("t.txt", "U+F502 -> ch\nſ -> s\naͤ → ä"),
        ("t.txt", "U+F502 = ch\nſ = s\naͤ = ä"),
        ("t.json", json.dumps({"U+F502": "ch", "ſ": "s", "aͤ": "ä"})),
    ],
)
def test_a_table_of_equivalences_however_it_was_typed(tmp_path, name, content):
    assert read_equivalences(write(tmp_path, {name: content}) / name) == TABLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ſ,s\n‚,,", "line 2: expected two cells"),
        ("ſ,s\nß", "line 2: expected two cells"),
        ("ſ,s\nſ,f", 'line 2: "ſ" already stands for "s"'),
        ("ſ,s\ncolour,color", "line 2: .* is for characters"),
        ("F502,ch\nſ,s", "line 1: .* as U.F502"),
        ("ſ\ts\n\u00a0\t ", "line 2: .* a space as"),
        ("U+D800,s", "is no character"),
        ("from,to", "expected 1 to 10,000"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_equivalences(write(tmp_path, {"t.csv": content}) / "t.csv")


def test_equivalences_hold_on_both_sides_and_through_chains():
    table = {"\ueada": "ſt", "ſ": "s", "\u0364": "\u0308", "١": "1"}
    for scorer in ("text", "markdown"):
        scores = score(scorer, "Fürſt 1", "Fuͤr\ueada ١", equivalences=table)
        assert (scores["cer"], scores["numbers"]) == (0, 1)
    with pytest.raises(InputError, match="circle"):
        score("text", "a", "b", equivalences={"a": "b", "b": "a"})


def test_a_changed_table_is_in_the_signature_and_scores_the_baseline_again(
    bench, pytester, ocrbench
):
    answers = [{"id": name, "prediction": "Nacht ist"} for name in "ab"]
    files = {f"scans/{name}.txt": "Na\uf502t iſt" for name in "ab"} | {"answers.jsonl": answers}
    write(pytester.path, files | {"scans/a.png": PNG, "scans/b.png": PNG, "scans/same.txt": "ſ,s"})
    words = *RUN, "--ocr-option=equivalences=scans/same.txt"
    old = bench(*words, to="old.json").run["benchmarks"]["scans"]
    write(pytester.path, {"scans/same.txt": "ſ,s\nU+F502,ch"})
    new = bench(*words).run["benchmarks"]["scans"]
    assert old["settings"]["equivalences"] != new["settings"]["equivalences"]
    assert (old["aggregate"]["cer"], new["aggregate"]["cer"]) == (0.25, 0)
    assert "notes" not in new or not new["notes"]
    assert (pytester.path / "run.json").read_text().count('"ſ":"s"') == 1

    (pytester.path / "scans" / "same.txt").unlink()
    assert "cer 0.000 to 0.000" in ocrbench("compare", "old.json", "run.json")[1]


def test_a_gate_on_words_says_what_to_limit_on_a_chinese_set(bench, pytester):
    files = {"scans/a.png": PNG, "scans/a.txt": "山下有井"}
    files["answers.jsonl"] = [{"id": "a", "prediction": "山下有井"}]
    write(pytester.path, files | {"thresholds.toml": "[scans.aggregate]\nwer = { max = 0.1 }"})
    assert "no words to count. Limit cer in its place" in bench(*RUN).output
