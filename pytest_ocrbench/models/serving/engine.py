"""What the engines share before they start: their program, the user's flags, and the context."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import ClassVar

from pytest_ocrbench.errors import InputError, counted
from pytest_ocrbench.files import typed_path
from pytest_ocrbench.models import chat, hardware
from pytest_ocrbench.models.base import Backend, Spec
from pytest_ocrbench.models.geometry import size_bounds
from pytest_ocrbench.models.hf import Transformers
from pytest_ocrbench.models.hf.settings import Settings
from pytest_ocrbench.models.hf.sources import ADAPTER_CONFIG, CONFIG, content_of, loaded_files
from pytest_ocrbench.models.server import Server, protocol
from pytest_ocrbench.options import Options

OPTIONS = {
    **chat.OPTIONS,
    **{key: Transformers.OPTIONS[key] for key in ("engine", "device")},
    **{key: Server.OPTIONS[key] for key in ("extra_body", "image_format", "request_timeout")},
    protocol.STRUCTURED: Server.OPTIONS[protocol.STRUCTURED],
    "program": "the engine's program, which may be in another environment",
    "engine_args": "further flags for the engine, as in a shell",
}
SERVED_NAME = "ocrbench"
PIXELS_A_TOKEN = 28 * 28
"""Qwen2.5-VL's. No preset's tokens are smaller."""
QWEN_PIXELS = 16_384 * PIXELS_A_TOKEN
"""The largest image that its processor keeps."""
_TILES = 4096  # tokens, for the models that cut any image into a bounded number of tiles
_TEMPLATE = 256  # tokens


class Engine(Backend):
    NAME: ClassVar[str]
    PROGRAM: ClassVar[str]
    INSTALL: ClassVar[str]
    RESERVED: ClassVar[Collection[str]]
    """The flags that say what is served, where, and to whom."""

    @classmethod
    def installed(cls) -> str | None:
        """Look beside this Python too, whose environment need not be activated."""
        beside = str(Path(sys.executable).parent)
        return shutil.which(cls.PROGRAM) or shutil.which(cls.PROGRAM, path=beside)

    @classmethod
    def program(cls, options: Options) -> str:
        if "program" not in options:
            if found := cls.installed():
                return found
            raise InputError(
                f"{cls.NAME}'s program {cls.PROGRAM} was not found. {cls.INSTALL}, or name it with "
                "--ocr-model-option=program=PATH."
            )
        given = options.text("program")
        if found := shutil.which(given) or shutil.which(typed_path(given).absolute()):
            return str(Path(found).absolute())
        raise options.refuse("program", f"there is no such program. Name {cls.PROGRAM}'s file.")

    @classmethod
    def decoding(cls, spec: Spec, cache: Path | None) -> dict[str, str]:
        """The files that the user's flags name, such as a chat template, count by their content."""
        options, words = spec.options, engine_args(spec.options)
        for flag in flags_in(words):
            if flag in cls.RESERVED:
                why = f"{flag} follows from --ocr-model and its other options. Take it out."
                raise options.refuse("engine_args", why, may_be_secret=True)
            if flag in ("--hf-token", "-hft"):
                why = "the flags are recorded with the run. Put the token in HF_TOKEN."
                raise options.refuse("engine_args", why, may_be_secret=True)
        decoding = protocol.Settings(spec).decoding | Settings(options).decoding
        if words:
            decoding["engine_args"] = shlex.join(words)
        names = {*words, *(part for word in words for part in re.split(r'[=,:"]', word))}
        if files := {str(file): file for name in sorted(names) for file in _files_at(name)}:
            decoding["engine_files"] = content_of(files, cache)[:12]
        return decoding


def _files_at(name: str) -> Iterable[Path]:
    """A folder counts if it is a model's or an adapter's, and not one for logs or downloads."""
    marks = (f"{name}/{mark}" for mark in (CONFIG, ADAPTER_CONFIG))
    if name and any(map(os.path.isfile, marks)):
        return loaded_files(Path(name)).values()
    return map(Path, filter(os.path.isfile, [name]))


def engine_args(options: Options) -> list[str]:
    try:
        return shlex.split(options.text("engine_args"))
    except ValueError as error:
        why = f"{str(error).lower()}. Write the flags as in a shell."
        raise options.refuse("engine_args", why, may_be_secret=True) from None


def flags_in(words: list[str]) -> dict[str, str]:
    """Give each flag the word that may be its value. Both engines read _ in a flag as -."""
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name.startswith("-"):
            flags[name.replace("_", "-")] = value if equals else following
    return flags


def said_by(*command: str) -> subprocess.CompletedProcess[str]:
    """Ask a program something that needs no model, such as its version."""
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def version_of(program: str, pattern: str) -> str:
    said = said_by(program, "--version")
    if found := re.search(pattern, f"{said.stdout}\n{said.stderr}", re.MULTILINE):
        return found[1]
    last = "".join(f"\n  > {line[:500]}" for line in (said.stderr or said.stdout).splitlines()[-8:])
    raise InputError(f"`{program} --version` gave no version. Check that it runs here.{last}")


def image_tokens(options: Options, most_pixels: int) -> int:
    """Return the most tokens that an image can take. `most_pixels` is the engine's own bound."""
    bounds = size_bounds(options)
    area = min(bounds.get("max_pixels", most_pixels), bounds.get("longest_edge", sys.maxsize) ** 2)
    return max(max(area, bounds.get("min_pixels", 0)) // PIXELS_A_TOKEN, _TILES)


def context_length(spec: Spec, image: int, trained_on: int | None) -> int:
    """Make room for the run's longest question and answer, as far as the model has it."""
    needed = image + _TEMPLATE + spec.longest_text
    return min(needed, trained_on or needed)


def use_gpus(options: Options, least_free: float = 0) -> int:
    """Let this process's children see only the GPUs that they are to use, and count those.

    Unless the user named them, busy ones are left out.
    """
    chosen, numbers = hardware.chosen_gpus(options), hardware.numbered_gpus(options)
    if chosen and not numbers:
        chosen = [gpu for gpu in chosen if gpu.free >= least_free] or chosen[:1]
    elif len(chosen) < len(numbers):
        there = counted(len(hardware.gpus()), "GPU")
        raise options.refuse("device", f"nvidia-smi shows {there} here, numbered from 0.")
    if chosen:
        if "CUDA_VISIBLE_DEVICES" not in os.environ:  # Then the numbers are nvidia-smi's.
            os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.id for gpu in chosen)
    return len(chosen)
