"""Builds back ends as the host does, without a pytest run around them."""

import os
import random
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from PIL import Image
from support import need_module

from pytest_ocrbench.models import backend
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.options import Options

DEVICE = os.environ.get("OCRBENCH_TEST_DEVICE", "cpu")
"""Where the decoding tests run, such as cuda:0."""


def spec(backend, target, endpoints=(), **options):
    values = {key: str(value) for key, value in options.items()}
    return Spec(backend, str(target), Options(values, "--ocr-model-option"), endpoints)


def option(**values):
    return [f"--ocr-model-option={key}={value}" for key, value in values.items()]


_scratch = cache(tempfile.TemporaryDirectory)


@cache
def tiny(architecture="qwen2_5_vl", seed=0, **settings):
    """Return the folder of a tiny checkpoint, which all tests share and none may change."""
    need_module("transformers", "transformers")
    import tiny_models
    import tiny_ocr_models

    folder = Path(tempfile.mkdtemp(dir=_scratch().name), architecture)
    if architecture in tiny_ocr_models.BUILDERS:
        return tiny_ocr_models.save_tiny_ocr(folder, architecture)
    return tiny_models.save_tiny(folder, architecture, seed, **settings)


def hosted(asked):
    """Name the weights and then load them, as naming found them."""
    kind = backend(asked.backend)
    return kind.load(replace(asked, found=kind.identify(asked, None).found))


def noise(width=60, height=40, seed=0):
    pixels = random.Random(seed).randbytes(width * height * 3)
    return Image.frombytes("RGB", (width, height), pixels)


def answers(model, requests):
    """Return the answers in the order of the requests, each of which must get exactly one."""
    given = sorted(model.answer(requests), key=lambda pair: pair[0])
    assert [index for index, _ in given] == list(range(len(requests)))
    return [prediction for _, prediction in given]
