import json

import pytest
from fakes import GOLD
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from support import real_data
from triage_runs import scored
from triage_texts import ARABIC, CHINESE, OTHER, PROSE, RUSSIAN, misread

from pytest_ocrbench.diagnosis.causes import EXPLANATIONS, diagnose
from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.records import FLAGS, Sample
from pytest_ocrbench.scoring.normalize import strip_marks

ROWS = [(f"Item{n}", f"{n * 37 % 91}", f"{n * 613 % 997}.50") for n in range(1, 15)]
TABLE = " ".join(cell for row in ROWS for cell in row)
BY_COLUMN = " ".join(cell for column in zip(*ROWS, strict=True) for cell in column)
CHORUS = "Row the boat ashore, hallelujah. " * 20
CONTENTS = ["Preface 1", "The harbour 9", "Two ledgers 31", "Oranges 58"]

FAULTS = {
    "loop after the page": (PROSE + " and wrote her down" * 40, "loop"),
    "loop in place of the rest": (PROSE[:300] + " the ships that came" * 30, "loop"),
    "short loop in place of the rest": (PROSE[:300] + " the" * 20, "loop"),
    "loop in the middle": (PROSE[:300] + " very" * 40 + PROSE[300:], "loop"),
    "loop of whole pages": (" ".join([PROSE] * 4), "loop"),
    "loop that counts": (PROSE[:200] + "".join(f" Line {n}." for n in range(200)), "loop"),
    "loop of dots": (PROSE[:400] + " ." * 300, "loop"),
    "loop of empty cells": (PROSE[:400] + "<td></td>" * 200, "loop"),
    "middle missing": (PROSE[:250] + PROSE[480:], "omission"),
    "start missing": (PROSE[200:], "omission"),
    "end missing": (PROSE[:300], "omission"),
    "invented passage": (PROSE[:400] + OTHER + PROSE[400:], "insertion"),
    "preamble": ("Here is a transcription of all the text in this image: " + PROSE, "insertion"),
    "passage read twice": (PROSE[:400] + PROSE[250:], "insertion"),
    "halves swapped": (PROSE[430:] + " " + PROSE[:430], "reading_order"),
    "passage moved": (PROSE[:100] + PROSE[250:] + PROSE[100:250], "reading_order"),
    "columns interleaved": (
        " ".join(PROSE[n : n + 43] + " " + PROSE[n + 430 : n + 473] for n in range(0, 430, 43)),
        "reading_order",
    ),
}


@pytest.mark.parametrize(("answer", "flag"), FAULTS.values(), ids=FAULTS)
def test_a_large_fault_gets_its_flag_and_no_other(answer, flag):
    found = diagnose(PROSE, answer, False)
    assert found.flags == (flag,)
    assert found.causes[flag] >= 0.8 * Levenshtein.distance(PROSE, answer)


@pytest.mark.parametrize("rate", [0.02, 0.1])
@pytest.mark.parametrize("name", [name for name in FAULTS if "loop" not in name])
def test_misread_letters_dont_hide_a_large_fault(name, rate):
    answer, flag = FAULTS[name]
    for seed in range(5):
        assert diagnose(PROSE, misread(answer, rate, seed), False).flags == (flag,), seed


@pytest.mark.parametrize("gold", [PROSE, CHORUS, TABLE, RUSSIAN, CHINESE], ids=range(5))
@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_misread_letters_alone_get_no_flag(gold, rate):
    for seed in range(10):
        found = diagnose(gold, misread(gold, rate, seed), False)
        assert set(found.flags) <= {"format_only"}, seed


@pytest.mark.parametrize(
    ("gold", "answer", "flags"),
    [
        (PROSE, PROSE, ()),
        ("", "", ()),
        (PROSE, "", ("empty",)),
        (PROSE, " \n", ("empty",)),
        ("", "A blank page.", ("insertion",)),
        ("", "la " * 50, ("loop",)),
        (PROSE, "I'm sorry, but I can't transcribe this image.", ("refusal",)),
        ("Total 12.50", "I cannot read the text in this image.", ("refusal",)),
        (CHINESE, "抱歉，我无法识别这张图片。", ("refusal",)),
        ("I am sorry, dear Anne. " + PROSE, "I am sorry, dear Anne.", ("omission",)),
        ("I carmot come today", "I cannot come today", ()),
        (CHORUS, CHORUS.replace("ll", "11"), ()),
        (CHORUS, CHORUS + CHORUS[:66], ("insertion",)),
        (CHORUS, CHORUS * 5, ("loop",)),
        (CHINESE, CHINESE[:40] + "的船只" * 60, ("loop",)),
        (CHINESE, CHINESE[:20] + CHINESE[55:], ("omission",)),
        (TABLE, BY_COLUMN, ("reading_order",)),
        (ARABIC, strip_marks(ARABIC), ("marks_only",)),
        (ARABIC, strip_marks(ARABIC).replace("ك", "ل"), ()),
        ("déjà vu à Noël", "deja vu a Noel", ("marks_only",)),
        ("déjà vu à Noël", "DEJA VU A NOEL", ("marks_only", "format_only")),
        (PROSE, PROSE.upper(), ("format_only",)),
        (PROSE, f"```text\n# {PROSE.replace('ledgers', '**ledgers**')}\n```", ("format_only",)),
        (TABLE, f"<table><td>{TABLE.replace(' ', '</td><td>')}</td></table>", ("format_only",)),
        (TABLE, TABLE.replace(" ", " " * 25), ("format_only",)),
        (" ".join(CONTENTS), f" {'.' * 60} ".join(CONTENTS), ("format_only",)),
        ("Total 12.50", "Total 1250", ()),
        ("Balance -40", "Balance 40", ()),
        (
            RUSSIAN,
            "Nachalnik porta vyol dve knigi: odnu dlya prishedshikh sudov",
            ("wrong_script",),
        ),
        (CHINESE, PROSE[:350], ("wrong_script",)),
        (PROSE + RUSSIAN, PROSE + OTHER[:75], ("wrong_script",)),
        (PROSE, PROSE.replace("a", "\u0430", 3), ()),
        ("cat", "cot", ()),
        ("Invoice 20417", "lnvoicc 2O4l7", ()),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_flags_are_judged_against_the_gold(gold, answer, flags):
    assert diagnose(gold, answer, False).flags == flags


def test_a_cut_answer_is_truncated_and_not_an_omission():
    found = diagnose(PROSE, misread(PROSE[:300], 0.03), True)
    assert found.flags == ("truncated",)
    assert found.causes["truncated"] == pytest.approx(len(PROSE) - 300, abs=15)
    assert diagnose(PROSE, PROSE[:-4], True).causes == {"truncated": 4}
    assert diagnose("", "", True).flags == ("truncated",)


def test_a_loop_is_to_blame_for_the_cut_that_it_causes():
    found = diagnose(PROSE, misread(PROSE[:300], 0.03) + " and the ships" * 7000, True)
    assert found.flags == ("truncated", "loop")
    assert set(found.causes) == {"loop", "misread", "format_only"}
    assert found.causes["misread"] + found.causes["format_only"] < 25


def test_each_fault_is_charged_its_own_edits():
    answer = PROSE[:100].replace("e", "c") + PROSE[200:] + " " + OTHER
    expected = {"insertion": len(OTHER), "omission": 100, "misread": PROSE[:100].count("e")}
    assert diagnose(PROSE, answer, False).causes == pytest.approx(expected, abs=6)


def test_marks_explain_their_edits_on_a_page_with_other_errors():
    found = diagnose(ARABIC, strip_marks(ARABIC).replace("ك", "ل"), False)
    assert list(found.causes) == ["marks_only", "misread"]
    assert found.causes["misread"] == 1


def test_confusions_are_counted_outside_the_large_faults():
    answer = PROSE[:600].replace("m", "rn").replace("P", "\u0420")
    assert diagnose(PROSE, answer, False).confusions == (
        ("m", "rn", PROSE[:600].count("m")),
        ("P", "\u0420", 1),
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rn", '"rn"'),
        ("", "nothing"),
        ("\u0430", '"\u0430" (U+0430 CYRILLIC SMALL LETTER A)'),
        ("\u200b", "U+200B ZERO WIDTH SPACE"),
        ("\u064e", "U+064E ARABIC FATHA"),
        ("\x1b", "U+001B control"),
        ("\ud800", "U+D800 lone surrogate"),
    ],
    ids=ascii,
)
def test_look_alikes_and_invisibles_are_named(text, words):
    assert describe_text(text) == words


def test_every_flag_is_explained():
    assert tuple(EXPLANATIONS) == FLAGS


PIECES = st.lists(
    st.sampled_from([PROSE[:90], PROSE[90:200], OTHER, ARABIC, CHINESE, "ab " * 40, "." * 130, " "])
    | st.text(max_size=12),
    max_size=6,
).map("".join)


@given(PIECES, PIECES, st.booleans())
def test_causes_add_up_to_the_edits(gold, answer, truncated):
    found = diagnose(gold, answer, truncated)
    assert sum(found.causes.values()) == Levenshtein.distance(gold, answer)
    assert all(count > 0 for count in found.causes.values())
    assert set(found.causes) <= {*found.flags, "misread", "marks_only", "format_only"}
    assert ("truncated" in found.flags) == truncated


def test_a_reordered_page_may_also_lack_a_stretch():
    answer = PROSE[430:] + " " + PROSE[:100] + PROSE[250:430]
    assert diagnose(PROSE, answer, False).flags == ("omission", "reading_order")


def test_planted_faults_are_found_in_real_arabic_pages():
    pages = sorted(real_data("muqtabas-arabic-pages").rglob("txt/*.txt"))
    assert len(pages) == 12
    for seed, path in enumerate(pages):
        gold = " ".join(path.read_text(encoding="utf-8").split())
        third = len(gold) // 3
        start, middle, end = (misread(gold[n * third :][:third], 0.1, seed) for n in range(3))
        for answer, flags in [
            (start + middle + end, ()),
            (start + end, ("omission",)),
            (start + end + middle, ("reading_order",)),
            (start + middle + middle[-30:] * 20, ("loop",)),
        ]:
            assert diagnose(gold, answer, False).flags == flags, path.name


@pytest.mark.parametrize("wrong", [0, 5, 20, 60])
def test_format_counts_the_same_beside_any_number_of_misreadings(wrong):
    answer = PROSE.replace(",", "").replace("e", "c", wrong)
    causes = diagnose(PROSE, answer, False).causes
    assert causes["format_only"] == PROSE.count(",")
    assert causes.get("misread", 0) == wrong


def test_words_in_place_of_boxes_are_invalid_json_and_not_blank():
    gold = [{"text": "TOTAL 9.50", "bbox": [1, 1, 90, 20]}]
    context = {"output": "lines", "size": [100, 100]}
    sample = Sample("receipt", None, gold, protocol="grounded", context=context, task="lines")
    result = scored(sample, "I see a receipt.")
    assert list(result.flags) == list(result.causes) == ["invalid_json"]


def test_a_baseline_of_earlier_rules_gets_its_causes_anew(bench, site):
    answer = GOLD.replace("the", "The").replace("o", "0").replace("e", "c")
    old = bench(site.pages(2, s00=answer).REPLAY, site.DATA, to="old.json").run
    causes = old["benchmarks"]["pages"]["samples"][0]["causes"]
    assert "format_only" in causes
    old["benchmarks"]["pages"]["samples"][0]["causes"] = {"misread": sum(causes.values())}
    del old["benchmarks"]["pages"]["scored_by"]
    (site.path / "old.json").write_text(json.dumps(old))
    new = bench(site.REPLAY, site.DATA, "--ocr-baseline=old.json").samples("pages")["s00"]
    assert new["baseline"]["causes"] == new["causes"] == causes
