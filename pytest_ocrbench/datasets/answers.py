"""Stored answers for `replay:`: a folder with a file for each sample, or a table."""

from __future__ import annotations

import glob
import json
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from pytest_ocrbench.datasets.formats import built_in, identify
from pytest_ocrbench.datasets.formats.text import read_plain
from pytest_ocrbench.datasets.tables import read_rows
from pytest_ocrbench.errors import InputError, listed
from pytest_ocrbench.records import Prediction

_IN_THOUSANDS = re.compile(r"\d{1,3}(?P<separator>[,.'’\s])\d{3}(\1\d{3})*([,.]\d+)?")
_THREE_DECIMALS = re.compile(r"\d+[,.]\d{3}")
_PLAIN = (".txt", ".md", ".mmd")
_JSON = ".json"
_AS_THEY_ARE = (*_PLAIN, _JSON)
_MARKUP = (".xml", ".alto.xml", ".page.xml", ".alto", ".hocr", ".hocr.html", ".html", ".xhtml")


def read_answers(path: Path, ids: Iterable[str], as_json: bool = False) -> dict[str, Prediction]:
    """Return the answers that there are. A file that can't be read is its sample's error."""
    return _from_folder(path, ids, as_json) if path.is_dir() else _from_table(path, set(ids))


def is_answer(file: Path, folder: Path, sample: str) -> bool:
    """Tell whether a sample's stored answer would be read from this very file."""
    with suppress(InputError):
        find = partial(_find, folder, as_json=file.suffix == _JSON)
        found = find(sample) or find(sample.rpartition("/")[0])
        return found is not None and found.samefile(file)
    return False


def _from_folder(folder: Path, ids: Iterable[str], as_json: bool) -> dict[str, Prediction]:
    formats, find = built_in(), partial(_find, folder, as_json=as_json)

    @lru_cache(maxsize=1)
    def pages_in(path: Path) -> Sequence[str]:
        if path.suffix in _AS_THEY_ARE:
            return [each.strip("\n") for each in read_plain(path).removesuffix("\f").split("\f")]
        if (name := identify(path, formats)) is None:
            raise InputError(f"{path}: this is not ALTO, PAGE or hOCR. Save the answer as .txt.")
        return [each.text or "" for each in formats[name].read(path)]

    answers = {}
    for sample in ids:
        try:
            if (text := _answer(sample, find, pages_in)) is not None:
                answers[sample] = Prediction(text)
        except InputError as error:
            answers[sample] = Prediction(error=str(error))
    return answers


def _answer(
    sample: str, find: Callable[[str], Path | None], pages_in: Callable[[Path], Sequence[str]]
) -> str | None:
    if path := find(sample):
        return read_plain(path) if path.suffix in _AS_THEY_ARE else "\n".join(pages_in(path))
    # An engine writes one file for a whole PDF or TIFF, whose samples are NAME/1, NAME/2, ...
    document, _, number = sample.rpartition("/")
    if number.isdecimal() and len(number) < 7 and (path := find(document)):
        pages = pages_in(path)
        if len(pages) > 1 and 1 <= int(number) <= len(pages):
            return pages[int(number) - 1]
    return None


def _find(folder: Path, sample: str, as_json: bool) -> Path | None:
    """Beside a text, NAME.json is an engine's layout or log."""
    relative = Path(sample)
    if not sample or relative.anchor or ".." in relative.parts:
        return None
    # Unlike pathlib's, these functions don't raise for a name that is too long.
    suffixes = (*[_JSON] * as_json, *_PLAIN, *_MARKUP)
    if found := next(filter(os.path.isfile, (f"{folder}/{sample}{s}" for s in suffixes)), None):
        return Path(found)
    if not os.path.isdir(home := folder / sample):  # noqa: PTH112
        return None
    # Converters such as marker and MinerU write NAME/NAME.md, or NAME/auto/NAME.md.
    name = glob.escape(relative.name)
    nested = [path for s in _PLAIN for depth in ("", "*/") for path in home.glob(depth + name + s)]
    if len({path.parent for path in nested}) > 1:
        raise InputError(f"{listed(map(str, sorted(nested)))} could each be the answer. Keep one.")
    return next(iter(nested), None)


def _from_table(path: Path, wanted: Collection[str]) -> dict[str, Prediction]:
    answers: dict[str, Prediction] = {}
    places: dict[str, str] = {}
    for place, row in read_rows(path, lambda names: "id" in names and "prediction" in names):
        if "prediction" not in row or type(row.get("id")) not in (str, int):
            raise InputError(
                f'{path}, {place}: expected a text in "id" and an answer in "prediction", but the '
                f"row has {listed(name[:40] for name in row) or 'nothing'}. Rename or add them."
            )
        sample = str(row["id"]).strip()
        if places.setdefault(sample, place) != place:
            raise InputError(
                f'{path}, {place}: duplicate id "{sample}", as in {places[sample]}. Keep one.'
            )
        if sample in wanted and (answer := _prediction(row)):
            answers[sample] = answer
    return answers


def _prediction(row: dict[str, Any]) -> Prediction | None:
    answer, reason = row["prediction"], row.get("finish_reason")
    if row.get("error"):
        return Prediction(error=str(row["error"]))
    if answer is None or answer != answer:  # pandas writes NaN for a missing one.
        return None
    # The answers to box tasks may be stored as JSON itself.
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    tokens, seconds = _cost(row.get("tokens"), is_count=True), _cost(row.get("seconds"))
    return Prediction(
        text,
        finish_reason=reason if reason and isinstance(reason, str) else None,
        tokens=None if tokens is None else round(tokens),
        seconds=seconds,
    )


def _cost(cell: Any, is_count: bool = False) -> float | None:
    """Read seconds or tokens as a spreadsheet writes them. Other content is no cost."""
    text = unicodedata.normalize("NFKC", str(cell)).strip()
    grouped = _IN_THOUSANDS.fullmatch(text)
    # 1,200 is 1200 tokens, but 1.2 seconds.
    if grouped and (is_count or not _THREE_DECIMALS.fullmatch(text)):
        text = text.replace(grouped["separator"], "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if 0 <= value < 1e15 else None
