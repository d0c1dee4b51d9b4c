"""Causes that compare between runs, and loops that preparing an answer would hide or feign."""

import json
from dataclasses import replace

import pytest
from fakes import GOLD
from support import need_tesseract, real_data
from triage_runs import scored
from triage_texts import PROSE

from pytest_ocrbench.diagnosis.causes import diagnose
from pytest_ocrbench.models.markup import converted
from pytest_ocrbench.records import Prediction, Sample

TEXT = Sample("page", None, PROSE)
MARKDOWN = replace(TEXT, protocol="markdown-page", form="markdown")
OPENING = f"<doctag><text><loc_10><loc_10><loc_400><loc_90>{PROSE[:300]}</text>\n"


@pytest.mark.parametrize("misread", [0, 5, 20, 60])
def test_format_counts_the_same_beside_any_number_of_misreadings(misread):
    answer = PROSE.replace(",", "").replace("e", "c", misread)
    causes = diagnose(PROSE, answer, False).causes
    assert causes["format_only"] == PROSE.count(",")
    assert causes.get("misread", 0) == misread


def test_two_readings_of_a_real_page_have_comparable_counts(bench):
    need_tesseract("frk")
    data = real_data("ocrd-page-prints")
    name = "clauren_mimil_1815/GT-PAGE/clauren_mimil_1815_0040"
    counts = []
    for psm in (3, 6):
        options = [f"--ocr-model-option={option}" for option in ("lang=frk", f"psm={psm}")]
        done = bench("--ocr-model=tesseract", *options, f"--ocr-data={data}", "-k", name[-23:])
        [sample] = done.samples(data.name).values()
        counts.append(sample["causes"]["format_only"])
    assert counts == [pytest.approx(27, abs=5), pytest.approx(52, abs=5)]


def test_a_baseline_of_earlier_rules_gets_its_causes_anew(bench, site):
    answer = GOLD.replace("the", "The").replace("o", "0").replace("e", "c")
    old = bench(site.pages(2, s00=answer).REPLAY, site.DATA, to="old.json").run
    causes = old["benchmarks"]["pages"]["samples"][0]["causes"]
    assert "format_only" in causes
    del old["benchmarks"]["pages"]["diagnosis"]
    old["benchmarks"]["pages"]["samples"][0]["causes"] = {"misread": sum(causes.values())}
    (site.path / "old.json").write_text(json.dumps(old))
    new = bench(site.REPLAY, site.DATA, "--ocr-baseline=old.json").samples("pages")["s00"]
    assert new["baseline"]["causes"] == new["causes"] == causes


def test_words_in_place_of_boxes_are_invalid_json_and_not_blank():
    gold = [{"text": "TOTAL 9.50", "bbox": [1, 1, 90, 20]}]
    context = {"output": "lines", "size": [100, 100]}
    sample = Sample("receipt", None, gold, protocol="grounded", context=context, task="lines")
    result = scored(sample, "I see a receipt.")
    assert list(result.flags) == list(result.causes) == ["invalid_json"]


@pytest.mark.parametrize("sample", [TEXT, MARKDOWN], ids=["text", "markdown"])
@pytest.mark.parametrize(
    "elements",
    [
        ["<picture><loc_0><loc_421><loc_92><loc_500><logo></picture>\n"] * 80,
        [f"<text><loc_178><loc_{n}><loc_188><loc_{n + 6}>...</text>\n" for n in range(257, 337)],
    ],
    ids=["pictures", "dots"],
)
def test_a_loop_that_the_conversion_hides_is_a_loop(sample, elements):
    cut = Prediction(OPENING + "".join(elements) + elements[0][:15], finish_reason="length")
    result = scored(sample, converted(cut, cut.text, "doctags", sample.form, ()))
    assert "loop" in result.flags
    assert max(result.causes, key=result.causes.get) == "loop"

    few = Prediction(OPENING + "".join(elements[:4]), finish_reason="length")
    assert "loop" not in scored(sample, converted(few, few.text, "doctags", sample.form, ())).flags


@pytest.mark.parametrize("sample", [TEXT, MARKDOWN], ids=["text", "markdown"])
@pytest.mark.parametrize("start", ["", PROSE[:300], PROSE])
def test_endless_newlines_are_a_loop(sample, start):
    assert "loop" in scored(sample, Prediction(start + "\n" * 16_000, finish_reason="length")).flags


@pytest.mark.parametrize("sample", [TEXT, MARKDOWN], ids=["text", "markdown"])
@pytest.mark.parametrize(
    "markup",
    [
        f"| {'Ships':<450}| Year |\n|{'-' * 451}|------|\n| {'brig':<450}| 1811 |",
        "\n\n".join(f"![](images/_page_0_Picture_{n}.jpeg)" for n in range(12)),
        "<!-- image -->\n\n" * 12,
    ],
    ids=["padded table", "pictures", "comments"],
)
def test_what_converters_write_is_no_loop(sample, markup):
    for answer in (f"{PROSE}\n\n{markup}", f"{markup}\n\n{PROSE}"):
        assert "loop" not in scored(sample, answer).flags


@pytest.mark.parametrize("sample", [TEXT, MARKDOWN], ids=["text", "markdown"])
def test_of_real_converters_answers_only_the_one_real_loop_is_flagged(sample):
    folder = real_data("dp-bench-markdown")
    loops = []
    for path in sorted(folder.glob("answers/*/*.md")):
        gold = (folder / "gold" / path.name).read_text("utf-8")
        if "loop" in scored(replace(sample, gold=gold), path.read_text("utf-8")).flags:
            loops.append((path.parent.name, path.stem[-3:]))
    assert loops == [("marker", "165")]
