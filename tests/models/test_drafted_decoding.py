"""Our decoding loop against transformers' own `generate`, in float32."""

import functools
from dataclasses import replace

import pytest
from backend_support import DEVICE, answers, noise
from decoding_support import ARCHITECTURES, generate, load, outcomes
from hypothesis import given, settings
from hypothesis import strategies as st
from support import need_module

from pytest_ocrbench.models.base import Request

REQUESTS = [
    Request(noise(60, 40, 1), "Read this.", max_new_tokens=90),
    Request(noise(200, 120, 2), "Read all of this page.", "Be exact.", max_new_tokens=60),
    Request(noise(90, 150, 3), "", "Only a system prompt.", max_new_tokens=1),
    Request(noise(130, 30, 4), "Go", max_new_tokens=330),
    Request(noise(64, 64, 5), "What is here?", max_new_tokens=120),
]
DRAFTS = {
    "right": lambda text: text,
    "wrong": lambda text: "Nothing of the sort is written on this page. " * 4,
    "shifted": lambda text: f"Title\n{text[7:]}",
    "misread": lambda text: "".join("#" if at % 9 == 8 else c for at, c in enumerate(text)),
    "cut short": lambda text: text[: len(text) // 2],
    "running on": lambda text: f"{text}<|im_end|>{text}",
    "image tokens": lambda text: f"{text[:9]}<|image_pad|><image>\ud800{text[9:]}",
    "empty": lambda text: "",
    "none": lambda text: None,
}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Give an architecture's loaded back end, `generate`'s answers, and its folder."""
    need_module("transformers", "transformers")
    from tiny_models import save_tiny

    @functools.cache
    def build(architecture):
        folder = save_tiny(tmp_path_factory.mktemp(architecture), architecture, seed=3)
        model = load(folder, batch_size=8)
        return model, list(generate(folder, REQUESTS)), folder

    return build


def with_drafts(expected, make):
    return [replace(r, draft=make(e[0])) for r, e in zip(REQUESTS, expected, strict=True)]


def test_every_architecture_that_drafts_is_proven_here():
    need_module("transformers", "transformers")
    from pytest_ocrbench.models.hf.decoder import PROVEN

    assert sorted(PROVEN) == sorted(ARCHITECTURES)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_tiny_models_make_a_hard_case(case, architecture):
    model, expected, _ = case(architecture)
    assert model.wants_drafts
    assert len({text for text, _, _ in expected}) == len(REQUESTS)
    assert len(set("".join(text for text, _, _ in expected))) > 40
    assert max(count for _, count, _ in expected) >= 90


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_draft_changes_a_token(case, architecture, draft):
    model, expected, _ = case(architecture)
    requests = with_drafts(expected, DRAFTS[draft])
    assert outcomes(answers(model, requests)) == expected
    assert outcomes(answers(model, requests[1:2])) == expected[1:2]


@settings(max_examples=15)
@given(data=st.data())
def test_rows_with_unlike_drafts_share_a_batch(case, data):
    model, expected, _ = case("qwen2_5_vl")
    rows = data.draw(st.lists(st.sampled_from(range(len(REQUESTS))), min_size=2, max_size=6))
    requests = []
    for row in rows:
        text = expected[row][0]
        start, end = (data.draw(st.integers(0, len(text))) for _ in range(2))
        draft = text[:start] + data.draw(st.text(max_size=5)) + text[end:]
        requests.append(replace(REQUESTS[row], draft=draft))
    assert outcomes(answers(model, requests)) == [expected[row] for row in rows]


def test_a_right_draft_is_accepted_and_a_wrong_one_is_not(case):
    _, expected, folder = case("qwen2_5_vl")
    right, wrong = (
        answers(load(folder), with_drafts(expected, DRAFTS[kind])) for kind in ("right", "wrong")
    )
    tokens = sum(count for _, count, _ in expected)
    assert sum(p.accepted for p in right) > 0.75 * tokens
    assert sum(p.accepted for p in wrong) < 0.25 * tokens
    assert {p.finish_reason for p in right} == {"stop", "length"}
    assert all(p.accepted <= p.drafted for p in right + wrong)


def test_draft_off_guesses_nothing(case):
    _, expected, folder = case("qwen2_5_vl")
    model = load(folder, draft="off")
    predictions = answers(model, with_drafts(expected, DRAFTS["right"]))
    assert outcomes(predictions) == expected
    assert not model.wants_drafts
    assert not any(p.drafted for p in predictions)


def test_the_loop_is_exact_without_packed_weights(case, monkeypatch):
    """That is how it runs on a GPU or an ARM CPU."""
    _, expected, folder = case("qwen2_5_vl")
    monkeypatch.setattr("torch.backends.mkldnn.is_available", lambda: False)
    model = load(folder)
    assert outcomes(answers(model, with_drafts(expected, DRAFTS["misread"]))) == expected


def test_the_loop_is_exact_on_a_model_spread_over_devices(case, monkeypatch, tmp_path):
    """A layer on disk brings in the same hooks of accelerate as a second GPU does."""
    _, expected, folder = case("qwen2_5_vl")
    from transformers import AutoModelForImageTextToText as Auto

    text, stock = "model.language_model", Auto.from_pretrained
    parts = ["embed_tokens", "layers.0", "norm", "rotary_emb"]
    devices = dict.fromkeys(["model.visual", "lm_head", *(f"{text}.{p}" for p in parts)], DEVICE)
    spread = {"device_map": {**devices, f"{text}.layers.1": "disk"}, "offload_folder": tmp_path}
    monkeypatch.setattr(Auto, "from_pretrained", lambda **given: stock(**given | spread))
    model = load(folder)
    assert outcomes(answers(model, with_drafts(expected, DRAFTS["misread"]))) == expected


def test_other_architectures_use_generate_in_batches(case):
    model, expected, _ = case("llava")
    predictions = answers(model, with_drafts(expected, DRAFTS["right"]))
    assert outcomes(predictions) == expected
    assert not model.wants_drafts
    assert not any(p.drafted for p in predictions)


@pytest.mark.parametrize("architecture", ["qwen2_5_vl", "llava"])
def test_answers_come_as_they_end(case, architecture):
    _, expected, folder = case(architecture)
    model = load(folder, draft="off", batch_size=8)
    lengths = [p.tokens for _, p in model.answer(REQUESTS)]
    assert lengths == sorted(count for _, count, _ in expected)


@pytest.mark.parametrize(
    "change",
    [
        {"layer_types": ["full_attention", "sliding_attention"]},
        {"rope_parameters": {"rope_type": "dynamic"}},
    ],
)
def test_variants_that_are_not_proven_do_not_draft(case, change):
    folder = case("qwen2_5_vl")[2]
    from transformers import AutoConfig

    from pytest_ocrbench.models.hf.decoder import is_proven

    config = AutoConfig.from_pretrained(folder)
    config.text_config.update(change)
    assert not is_proven(config)
