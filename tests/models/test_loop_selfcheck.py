"""The check of our passes at load, and the kernels and vision windows that it covers."""

import functools
import json

import pytest
from backend_support import DEVICE, answers, noise, spec
from decoding_support import ARCHITECTURES, generate, load, outcomes
from support import need_module

from pytest_ocrbench.models.base import Request
from pytest_ocrbench.models.hf import Transformers

PAGES = [Request(noise(300, 170, seed), "Read this.", max_new_tokens=15) for seed in range(2)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    need_module("transformers", "transformers")
    from tiny_models import save_tiny

    return functools.cache(lambda name: save_tiny(tmp_path_factory.mktemp(name), name, seed=3))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rounding_is_no_mismatch(folder, architecture, dtype):
    model = Transformers(spec("hf", folder(architecture), device=DEVICE, dtype=dtype))
    assert (model.refills, model.notes) == (True, ())


def forget_the_offset(monkeypatch):
    from pytest_ocrbench.models.hf.decoder import Passes

    def prefill(passes, inputs, own=Passes.prefill):
        keys, _, logits = own(passes, inputs)
        return keys, 0, logits

    monkeypatch.setattr(Passes, "prefill", prefill)


def ignore_the_windows(monkeypatch):
    from pytest_ocrbench.models.hf import kernels as windows

    own = windows._by_size
    monkeypatch.setattr(windows, "_by_size", lambda edges, device: own((0, edges[-1]), device))


def rename_a_part(monkeypatch):
    from pytest_ocrbench.models.hf.decoder import Passes

    monkeypatch.setattr(Passes, "advance", lambda passes, feeds: passes.rope_deltas)


@pytest.mark.parametrize(
    ("fault", "words", "dtype"),
    [
        (forget_the_offset, "% apart", "float32"),
        (forget_the_offset, "% apart", "bfloat16"),
        (ignore_the_windows, "% apart", "float32"),
        (rename_a_part, "rope_deltas", "float32"),
    ],
)
def test_on_a_mismatch_generate_answers(folder, monkeypatch, fault, words, dtype):
    fault(monkeypatch)
    model = Transformers(spec("hf", folder("qwen2_5_vl"), device=DEVICE, dtype=dtype))
    [note] = model.notes
    assert words in note
    assert not model.refills
    assert not model.wants_drafts
    if dtype == "float32":
        assert outcomes(answers(model, PAGES)) == list(generate(folder("qwen2_5_vl"), PAGES))


def test_a_text_config_that_names_the_whole_model_still_drafts(folder, tmp_path):
    from tiny_models import save_tiny

    path = save_tiny(tmp_path, seed=3) / "config.json"
    config = json.loads(path.read_text())
    config["text_config"]["model_type"] = "qwen2_5_vl"
    path.write_text(json.dumps(config))
    model = load(tmp_path)
    assert model.wants_drafts
    assert outcomes(answers(model, PAGES)) == list(generate(folder("qwen2_5_vl"), PAGES))


@pytest.fixture
def attention_calls(folder, monkeypatch):
    """List, for each call of torch's attention by anyone, whether cuDNN was allowed."""
    import torch

    from pytest_ocrbench.models.hf import attention
    from pytest_ocrbench.models.hf import kernels as windows

    calls, attend = [], torch.nn.functional.scaled_dot_product_attention

    def watched(*arguments, **named):
        calls.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **named)

    for module in (torch.nn.functional, attention, windows):
        monkeypatch.setattr(module, "scaled_dot_product_attention", watched)
    return calls


@pytest.mark.parametrize("architecture", ["qwen2_5_vl", "idefics3", "llava"])
def test_cudnn_attention_is_off_in_the_whole_model(folder, attention_calls, architecture):
    import torch

    answers(load(folder(architecture)), PAGES)
    assert set(attention_calls) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_windows_of_one_size_take_one_call(folder, attention_calls):
    model, page = load(folder("qwen2_5_vl")), [Request(noise(700, 980), "", max_new_tokens=1)]
    attention_calls.clear()
    expected = list(generate(folder("qwen2_5_vl"), page))
    assert len(attention_calls) == 7 * 9 + 1 + 2  # the windows, the whole image, two text layers
    attention_calls.clear()
    assert outcomes(answers(model, page)) == expected
    assert len(attention_calls) == 4 + 1 + 2


@pytest.mark.parametrize(
    ("shape", "options"),
    [((2, 4, 4), {}), ((2, 4, 4), {"bias": False}), ((2, 8, 4), {}), ((2, 4, 4), {"padding": 1})],
)
def test_only_a_convolution_that_is_a_product_becomes_one(folder, monkeypatch, shape, options):
    import torch

    from pytest_ocrbench.models.hf.kernels import quick_kernels

    layer, patches = torch.nn.Conv3d(3, 5, (2, 4, 4), **options), torch.randn(6, 3, *shape)
    expected, calls, conv3d = layer(patches), [], torch.nn.functional.conv3d
    monkeypatch.setattr(torch.nn.functional, "conv3d", lambda *a: calls.append(a) or conv3d(*a))
    with quick_kernels(layer):
        torch.testing.assert_close(layer(patches), expected)
    assert bool(calls) == (expected.shape != (6, 5, 1, 1, 1))
