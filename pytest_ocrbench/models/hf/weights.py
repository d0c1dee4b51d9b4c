"""Names weights without loading them: by hub commits, and by the content of folders."""

from __future__ import annotations

from pathlib import Path

from pytest_ocrbench.errors import InputError, ModelError
from pytest_ocrbench.files import digest
from pytest_ocrbench.models import NOTE
from pytest_ocrbench.models.base import Spec
from pytest_ocrbench.models.hf import folders
from pytest_ocrbench.models.hf.checkpoint import Checkpoint, locate
from pytest_ocrbench.models.hf.sources import CONFIG, Source, folder_of

_STAMP = "folder_stamp"
_PARTS = "checkpoint_parts"


def identify(spec: Spec, cache: Path | None) -> tuple[str, dict[str, str]]:
    """Return the weights' name, and the options that hold the host to those weights."""
    if not spec.target:
        raise InputError("hf: needs a model. Write hf:OWNER/NAME or hf:./FOLDER.")
    try:
        checkpoint = locate(spec)
        files = _files(checkpoint)
        pinned = {_STAMP: _stamp(files)} if files else {}
        name = " ".join(
            f"{role}sha256:{folders.content_of(files[role], cache)}"
            if source.folder
            else f"{role}{source.place}@{source.commit}"
            for role, source in _parts(checkpoint).items()
        )
    except OSError as error:
        raise InputError(
            f"{error.filename or spec.target}: can't be read ({error.strerror}). "
            "Check that the checkpoint is whole."
        ) from None
    if checkpoint.kept_parts:
        name += " in part"
    model_type = checkpoint.model.settings(CONFIG).get("model_type")
    pinned |= needed_options(model_type)
    if checkpoint.named.commit:
        pinned["revision"] = checkpoint.named.commit
    if not checkpoint.is_plain:
        pinned |= {_PARTS: checkpoint.as_json(), NOTE: checkpoint.note}
    return name, pinned


def needed_options(model_type: object) -> dict[str, str]:
    """Return the options without which an architecture answers wrongly.

    transformers gives HunyuanOCR each image's number in the batch as one of its positions, so an
    answer would depend on the page's place there.
    """
    return {"batch_size": "1"} if model_type == "hunyuan_vl" else {}


def pinned_checkpoint(spec: Spec) -> Checkpoint:
    """Return the parts that `identify` named. The host must not find others in their place."""
    if _PARTS in spec.options:
        return Checkpoint.from_json(spec.options.text(_PARTS))
    if (folder := folder_of(spec.target)) is None:
        return Checkpoint(Source(spec.target, spec.options.text("revision") or "main"))
    return Checkpoint(Source(str(folder))) if _STAMP in spec.options else locate(spec)


def check_unchanged(spec: Spec, folder: Path | str) -> None:
    """After loading: a trainer may have saved since `identify`, under which answers are stored."""
    if _STAMP not in spec.options:
        return
    checkpoint = pinned_checkpoint(spec)
    if spec.options.text(_STAMP) != _stamp(_files(checkpoint)):
        what = folder if checkpoint.is_plain else f"{folder}, its base or its processor"
        raise ModelError(
            f"{what} changed while the run was starting. Run again once it is fully written."
        )


def _parts(checkpoint: Checkpoint) -> dict[str, Source]:
    """By what stands before each in the name."""
    parts = {
        "": checkpoint.model,
        "adapter=": checkpoint.adapter,
        "processor=": checkpoint.borrowed,
    }
    return {role: source for role, source in parts.items() if source}


def _files(checkpoint: Checkpoint) -> dict[str, folders.Files]:
    return {
        role: (folders.processor_files if role == "processor=" else folders.loaded_files)(folder)
        for role, source in _parts(checkpoint).items()
        if (folder := source.folder)
    }


def _stamp(files: dict[str, folders.Files]) -> str:
    return digest({role: folders.stamp_of(some) for role, some in files.items()})
