"""Loops that preparing an answer would hide or feign."""

from dataclasses import replace

import pytest
from support import real_data
from triage_runs import scored
from triage_texts import PROSE

from pytest_ocrbench.models.markup import converted
from pytest_ocrbench.records import Prediction, Sample

TEXT = Sample("page", None, PROSE)
MARKDOWN = replace(TEXT, protocol="markdown-page", form="markdown")
OPENING = f"<doctag><text><loc_10><loc_10><loc_400><loc_90>{PROSE[:300]}</text>\n"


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


def test_of_real_converters_answers_as_plain_text_only_the_one_real_loop_is_flagged():
    folder = real_data("dp-bench-markdown")
    loops = []
    for path in sorted(folder.glob("answers/*/*.md")):
        gold = (folder / "gold" / path.name).read_text("utf-8")
        if "loop" in scored(replace(TEXT, gold=gold), path.read_text("utf-8")).flags:
            loops.append((path.parent.name, path.stem[-3:]))
    assert loops == [("marker", "165")]
