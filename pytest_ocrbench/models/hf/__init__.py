"""The `hf:` back end: any image-text-to-text model of transformers, from the hub or a folder.

This module, `settings`, `checkpoint` and `sources` run in pytest's process, and import no torch.
"""

from __future__ import annotations

from pathlib import Path

from pytest_ocrbench import extras
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.models.base import Backend, Identity, Model, Spec
from pytest_ocrbench.models.hf import checkpoint, settings


class Transformers(Backend):
    OPTIONS = settings.OPTIONS

    @classmethod
    def identify(cls, spec: Spec, cache: Path | None) -> Identity:
        decoding = settings.Settings(spec.options).decoding
        extras.require("transformers", f"the model {spec.target}")
        try:
            found = checkpoint.locate(spec)
            name = found.name(cache)
        except OSError as error:
            raise InputError(
                f"{error.filename or spec.target}: can't be read ({error.strerror}). "
                "Check that the checkpoint is whole."
            ) from None
        return Identity(name, decoding, found=found, notes=[found.note] if found.note else [])

    @classmethod
    def load(cls, spec: Spec) -> Model:
        from pytest_ocrbench.models.hf.loading import load

        return load(spec)
