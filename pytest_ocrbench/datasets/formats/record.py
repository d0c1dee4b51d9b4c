"""A JSON record of the fields that a model is to extract."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats.text import read_plain
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.scoring.fields.parsing import parse_record


def recognize(start: str) -> bool:
    """A list is a manifest, and LabelMe's files hold shapes."""
    return not start.lstrip().startswith("[") and '"shapes"' not in start[:200]


def read(path: Path, encoding: str = "") -> list[Transcript]:
    try:
        record = parse_record(read_plain(path, encoding).strip() or "{}", is_gold=True)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: not a JSON object ({error}). Mend it there.") from None
    return [Transcript(as_text(record), is_unpaged=True)]


def as_text(record: dict[str, Any]) -> str:
    """Take Donut's wrapper off. Parquet may hold dates and decimals, which become strings."""
    match record:
        case {"gt_parse": {"text_sequence": str(text)}}:
            return text
        case {"gt_parse": dict(fields)}:
            record = fields
    return json.dumps(record, ensure_ascii=False, default=str)
