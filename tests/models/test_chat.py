"""Reasoning before the answer is kept in `raw`, and is not scored."""

import json

import pytest
from backend_support import answers, noise, option, spec, tiny
from chat_standin import Standin, completion
from fakes import BAD, GOLD
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.chat import without_reasoning
from pytest_ocrbench.models.hf import Transformers
from pytest_ocrbench.options import Options


@pytest.mark.parametrize(
    ("words", "was_cut", "answer"),
    [
        ("<think>It says 4.</think>4", False, "4"),
        ("\n<think>\nIt says 4.\n</think>\n\n4", False, "4"),
        ("<think> It says 4. </think> 4", False, "4"),
        ("<think></think>Cut at the lim", True, "Cut at the lim"),
        ("It says 4.\n</think>\n\n4", False, "4"),
        ('It says "4"</think>4', False, "4"),
        ("</think>\n4", False, "4"),
        ("<think>It says 4, or", True, ""),
        ("<think>\nIt says 4.", False, ""),
        ("<think>It says 4.</think>", True, ""),
        ("<think>A tag.</think>End with </think>.", False, "End with </think>."),
    ],
)
def test_reasoning_is_taken_off(words, was_cut, answer):
    assert without_reasoning(words, was_cut) == answer


@pytest.mark.parametrize(
    "page",
    [
        "<think> is a tag.",
        "Models write <think> first.",
        "Between <think> and </think> it reasons.",
        "Example:\n<think>\nHm.\n</think>\nYes.",
        "It ends with </think>\nand answers.",
        'It ends with "</think>" and `</think>`.',
        "</think> ends it.",
        "  An indented page\n",
    ],
)
def test_a_page_that_only_mentions_the_tags_keeps_its_text(page):
    assert without_reasoning(page, False) == page


TAGGED = st.lists(st.sampled_from(["<think>", "</think>", "\n", " ", "word"])).map("".join)


@given(TAGGED, st.booleans())
def test_a_page_that_was_read_right_stays_right_with_or_without_reasoning(page, was_cut):
    assert without_reasoning(page, was_cut, gold=page) == page
    assert without_reasoning(f"<think>Hm.</think>{page}", was_cut, gold=page) == page.lstrip()


def test_only_the_answer_is_scored_also_from_the_cache_and_on_replay(bench, site):
    site.pages(2, s00=f"<think>Hm.</think>{GOLD}", s01=f"<think>{GOLD}</think>{BAD}")
    run = [site.MODEL, site.DATA, "--ocr-model-option=revision=1"]
    first, cached = bench(*run, to="first.json"), bench(*run)
    assert cached.run["usage"]["cache_hits"] == 2
    replays = [bench(model, site.DATA) for model in (site.REPLAY, "--ocr-model=replay:first.json")]
    for finished in (first, cached, *replays):
        right, wrong = finished.samples("pages").values()
        assert (right["scores"]["cer"], right["raw"]) == (0, f"<think>Hm.</think>{GOLD}")
        assert (wrong["prediction"], wrong["outcome"]) == (
            BAD,
            first.samples("pages")["s01"]["outcome"],
        )
        assert wrong["scores"]["cer"] > 0.1


def test_markup_is_converted_after_the_reasoning_even_from_a_run_without_it(bench, site):
    words = f"<think># Hm.</think># {GOLD}"
    site.pages(1, s00=words)
    bench(site.REPLAY, site.DATA, to="first.json")
    for model in (site.REPLAY, "--ocr-model=replay:first.json"):
        sample = bench(model, site.DATA, "--ocr-model-option=markup=markdown").samples("pages")
        assert (sample["s00"]["prediction"], sample["s00"]["raw"]) == (GOLD, words)


def test_a_servers_reasoning_that_was_cut_off_passes_no_gate(bench, site, pytester):
    site.pages(1)
    pytester.makefile(".toml", thresholds="[pages.aggregate]\ncer = { max = 0.1 }")
    options = option(thinking="on", extra_body=json.dumps({"chat_template_kwargs": {"effort": 1}}))
    with Standin(completion(GOLD, "length")) as server:
        finished = bench(
            "--ocr-model=openai:m", f"--ocr-endpoint={server.url}", site.DATA, *options
        )
    sample = finished.samples("pages")["s00"]
    assert (finished.ret, sample["prediction"], sample["raw"]) == (1, "", f"<think>\n{GOLD}")
    assert "truncated" in sample["flags"]
    assert server.bodies[0]["chat_template_kwargs"] == {"enable_thinking": True, "effort": 1}


@pytest.fixture
def thinker():
    return tiny("qwen3_5")


def test_a_template_that_opens_the_reasoning_is_known_and_can_be_switched(thinker):
    def answer(**options):
        model = Transformers.load(spec("hf", thinker, device="cpu", **options))
        [prediction] = answers(model, [Request(noise(), "Read it.", max_new_tokens=6)])
        return without_reasoning(prediction.text, prediction.finish_reason == "length")

    assert answer() == answer(thinking="on") == ""
    assert len(answer(thinking="off")) == 6


def test_tags_that_are_special_tokens_are_not_dropped(thinker):
    from transformers import AutoConfig, AutoProcessor

    from pytest_ocrbench.models.hf.processor import Processing

    processor = AutoProcessor.from_pretrained(thinker)
    processor.tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    processing = Processing(AutoConfig.from_pretrained(thinker), processor, Options())
    written = processor.tokenizer.encode("Hm.</think>Yes.<image>")
    assert processing.text(written) == "<think>\nHm.</think>Yes."
    assert processing.tokens(processing.text(written)) == written[:-1]
