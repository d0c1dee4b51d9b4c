"""The files of a checkpoint's folder that loading may read, and digests of them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest, file_digest, parse_json, read_text, replacing

_SECOND = 1_000_000_000
# What a trainer saves beside the weights. Loading reads none of it, and it is often far larger.
_TRAINING_STATE = (
    "optimizer*",
    "scheduler*",
    "scaler*",
    "rng_state*",
    "training_args.bin",
    "events.out.tfevents*",
)
# Reports and logs are often saved beside a checkpoint, this run's own among them. Of files of
# these kinds, loading reads only those with one of these words in the name.
_REPORT_SUFFIXES = (".json", ".jsonl", ".txt", ".log", ".out", ".md", ".html", ".xml", ".csv")
_LOADED_WORDS = ("config", "token", "vocab", "merges", "template", "index", "normalizer", "tekken")
_PROCESSOR_WORDS = ("process", "token", "vocab", "merges", "template", "normalizer", "tekken")
_PROCESSOR_SUFFIXES = (".json", ".txt", ".jinja", ".py")
_VOCABULARY_SUFFIXES = (".model", ".tiktoken")

Files = Mapping[str, Path]
"""By their names within the folder."""


def loaded_files(folder: Path) -> Files:
    """Return every file that loading may read."""
    paths = {
        path
        for path in (*folder.iterdir(), *folder.glob("additional_chat_templates/*"))
        if path.is_file() and _may_be_loaded(path)
    }
    for index in folder.glob("*.index.json"):
        listing = parse_json(read_text(index), index)
        if isinstance(listing, dict) and isinstance(shards := listing.get("weight_map"), dict):
            paths.update(folder / str(shard) for shard in shards.values())
    return {path.as_posix().removeprefix(f"{folder.as_posix()}/"): path for path in sorted(paths)}


def processor_files(folder: Path) -> Files:
    """Leave out the weights, which a trainer may save here while we borrow the processor."""
    paths = sorted([*folder.iterdir(), *folder.glob("additional_chat_templates/*")])
    named = {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}
    return {
        name: path
        for name, path in named.items()
        if path.suffix in _VOCABULARY_SUFFIXES
        or (path.suffix in _PROCESSOR_SUFFIXES and any(word in name for word in _PROCESSOR_WORDS))
    }


def weight_files(folder: Path | None) -> list[Path]:
    """Return those of a whole model, in the format that transformers prefers."""
    if folder is None:
        return []
    return list(folder.glob("model*.safetensors")) or list(folder.glob("pytorch_model*.bin"))


def content_of(files: Files, cache: Path | None) -> str:
    with ThreadPoolExecutor(8) as threads:
        contents = threads.map(partial(_content, cache=cache), files.values())
        return digest(dict(zip(files, contents, strict=True)))


def stamp_of(files: Files) -> str:
    """Return a cheap digest that changes when any of the files is written."""
    return digest({name: _stamp(path) for name, path in files.items()})


def _may_be_loaded(path: Path) -> bool:
    if path.suffix in _REPORT_SUFFIXES and not any(word in path.name for word in _LOADED_WORDS):
        return False
    return not any(map(path.match, (".*", *_TRAINING_STATE)))


def _stamp(path: Path) -> str:
    """The change time is in it because a copy can keep the size and the modification time."""
    status = path.stat()
    return digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _content(path: Path, cache: Path | None) -> str:
    """Hash a file, or recall its hash if the file was not touched since."""
    stamp, settled = _stamp(path), _is_settled(path)
    note = cache / "weights" / digest(str(path.resolve())) if cache else None
    if note:
        with suppress(OSError, ValueError):
            content, seal = note.read_text("ascii").split()
            if seal == digest(stamp, content):
                return content
    content = file_digest(path)
    if note and settled:
        # A cache that can't be written costs only time.
        with suppress(InputError), replacing(note, durable=False) as stream:
            stream.write(f"{content} {digest(stamp, content)}".encode())
    return content


def _is_settled(path: Path) -> bool:
    """Tell whether a write from now on would change the file's times, which move in ticks."""
    changed = path.stat().st_ctime_ns
    tick = _SECOND // 20 if changed % _SECOND else 2 * _SECOND
    return time.time_ns() - changed > tick
