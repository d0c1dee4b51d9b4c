"""Scripts without spaces, broken words, and digits that must stay apart."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import (
    PNG,
    write,
)

from pytest_ocrbench import score
from pytest_ocrbench.scoring.normalize import STEPS
from pytest_ocrbench.scoring.text import Text

RUN = "--ocr-model=replay:answers.jsonl", "--ocr-data=scans"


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
def test_limits_on_words_alone_cannot_pass_chinese_pages(bench, pytester, limit):
    golds = {"a": "one two", "b": "three four", "c": "山下有井井邊有竹12"}
    answers = [{"id": k, "prediction": v.replace("井", "并")} for k, v in golds.items()]
    files = {
        f"scans/{k}{end}": v if end == ".txt" else PNG
        for k, v in golds.items()
        for end in (".txt", ".png")
    }
    write(pytester.path, files | {"answers.jsonl": answers})
    baseline = ["--ocr-baseline=old.json"] if "regression" in limit else []
    if baseline:
        bench(*RUN, to="old.json")
    write(pytester.path, {"thresholds.toml": f"[scans.{limit}"})
    done = bench(*RUN, *baseline)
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


def test_a_gate_on_words_says_what_to_limit_on_a_chinese_set(bench, pytester):
    files = {"scans/a.png": PNG, "scans/a.txt": "山下有井"}
    files["answers.jsonl"] = [{"id": "a", "prediction": "山下有井"}]
    write(pytester.path, files | {"thresholds.toml": "[scans.aggregate]\nwer = { max = 0.1 }"})
    assert "no words to count. Limit cer in its place" in bench(*RUN).output
