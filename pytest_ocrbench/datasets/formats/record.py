"""A JSON record of the fields that a model is to extract."""

from __future__ import annotations

import json
import re
from pathlib import Path

from pytest_ocrbench.datasets.base import Transcript
from pytest_ocrbench.datasets.formats.text import read_plain
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.scoring.fields.parsing import parse_record

_LABEL_ME = re.compile(r'"shapes"\s*:\s*\[')


def recognize(start: str) -> bool:
    return not _LABEL_ME.search(start[:200])


def read(path: Path, encoding: str = "") -> list[Transcript]:
    try:
        record = parse_record(read_plain(path, encoding).strip() or "{}", is_gold=True)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: no JSON record ({error}). Mend it there.") from None
    return [Transcript(as_text(record), is_unpaged=True)]


def as_text(record: object) -> str:
    """Take Donut's wrapper off. Parquet may hold dates and decimals, which become strings."""
    match record:
        case {"gt_parse": {"text_sequence": str(text)}}:
            return text
        case {"gt_parse": dict(fields)}:
            record = fields
    return json.dumps(record, ensure_ascii=False, default=str)
