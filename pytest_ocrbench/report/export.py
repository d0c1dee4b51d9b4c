"""A run as flat rows: for trackers and data frames, and as CSV or Parquet files."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_ocrbench import extras
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest, encodable, replacing
from pytest_ocrbench.records import Run
from pytest_ocrbench.report.fields import leaves_of
from pytest_ocrbench.report.figures import Figures
from pytest_ocrbench.scoring.base import Scorer
from pytest_ocrbench.stats.aggregate import PAIRED_LOSS

Rows = Sequence[Mapping[str, Any]]

_COLUMNS = ("benchmark", "id", "outcome", "flags", "answer", "error")
LONGEST_CELL = 32_767
"""In UTF-16 units. Excel spills the rest of a longer cell into the next row."""
_NOT_PLAIN = re.compile("[^A-Za-z0-9_]+")
_LONGEST_NAME = 240
_CUT = "… [cut]"
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff\u200b]*[-=+@－＝＋＠]")


def aggregates(run: Run) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, benchmark in run.benchmarks.items():
        groups = {name: benchmark.overall}
        for key, values in benchmark.slices.items():
            groups |= {f"{name}/{key}={value}": group for value, group in values.items()}
        for prefix, group in groups.items():
            found |= {f"{prefix}/{metric}": one.value for metric, one in group.estimates.items()}
        for loss in Figures(benchmark, ()).losses():
            found[f"{name}/{'='.join(loss.part or ())}/{PAIRED_LOSS.name}"] = loss.worse
    return found


def with_plain_names(metrics: Mapping[str, float]) -> dict[str, float]:
    """Keep to ASCII letters, digits and underscores, which both MLflow and W&B take.

    A name that loses letters, or would be another's, ends in a digest of its key.
    """
    names = {key: _NOT_PLAIN.sub("_", key.replace("/", "__")) for key in metrics}
    uses = Counter(name.lower() for name in names.values())
    for key, name in names.items():
        if uses[name.lower()] > 1 or len(name) > _LONGEST_NAME or not key.isascii():
            names[key] = f"{name[:_LONGEST_NAME]}_{digest(key)[:8]}"
    return {"_" * name[0].isdigit() + name: metrics[key] for key, name in names.items()}


def rows(run: Run, reserved: Collection[str] = ()) -> list[dict[str, Any]]:
    """A slice or score that is called like another column gets "slice_" or "score_" before it."""
    benchmarks, fixed = run.benchmarks.values(), {*_COLUMNS, *reserved}
    scores = {name for one in benchmarks for result in one.results for name in result.scores}
    taken = fixed | scores
    return [
        {
            "benchmark": benchmark.name,
            "id": result.sample.id,
            **{f"slice_{k}" if k in taken else k: v for k, v in result.sample.slices.items()},
            **{f"score_{k}" if k in fixed else k: v for k, v in result.scores.items()},
            "outcome": result.outcome,
            "flags": ",".join(result.flags),
            "answer": result.prediction.text,
            "error": result.prediction.error,
        }
        for benchmark in benchmarks
        for result in benchmark.results
    ]


def exported(run: Run) -> tuple[list[dict[str, Any]], list[str]]:
    """Return the rows with all that a reader without the run needs, and their columns in order."""
    pairs = [(r, b.baseline.get(r.sample.id)) for b in run.benchmarks.values() for r in b.results]
    earlier = {f"baseline_{name}": None for _, old in pairs if old for name in old.scores}
    found = rows(run, ["label", "gold", *earlier])
    for row, (result, old) in zip(found, pairs, strict=True):
        gold = result.sample.gold
        row |= {"label": run.model.called, "gold": None if gold is None else Scorer.draft(gold)}
        row |= {f"baseline_{name}": value for name, value in old.scores.items()} if old else {}
    first, last = ["label", "benchmark", "id", "outcome", "flags"], ["error", "gold", "answer"]
    between = {column: None for row in found for column in row if column not in first + last}
    return found, [*first, *between, *last]


def exported_leaves(run: Run) -> tuple[list[dict[str, Any]], list[str]]:
    """Return a row for each leaf that the gold, the answer or the baseline's answer fills."""
    if not any(benchmark.fields for benchmark in run.benchmarks.values()):
        raise InputError("--fields: no benchmark of this run has JSON records. Leave it out.")
    found: list[dict[str, Any]] = []
    for benchmark in run.benchmarks.values():
        for result in benchmark.results:
            start = {"label": run.model.called, "benchmark": benchmark.name, "id": result.sample.id}
            by_place: dict[str, dict[str, Any]] = {}
            for prefix, one in (("", result), ("baseline_", benchmark.baseline.get(start["id"]))):
                for leaf in leaves_of(one) if one else ():
                    gold, answer = leaf.texts
                    row = {"field": leaf.path, "place": leaf.place, "gold": gold}
                    row |= {f"{prefix}answer": answer, f"{prefix}fault": leaf.fault}
                    by_place.setdefault(leaf.place, dict(start)).update(row)
            found += by_place.values()
    columns = ["label", "benchmark", "id", "field", "place", "gold", "answer", "fault"]
    return found, columns + ["baseline_answer", "baseline_fault"] * bool(run.baseline)


def write_rows(rows: Rows, columns: Sequence[str], path: Path) -> int:
    """Choose the format by the file's ending. Return how many cells had to be cut."""
    if path.suffix.lower() == ".parquet":
        _write_parquet(rows, columns, path)
        return 0
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: unknown kind of file. End its name with .csv or .parquet.")
    return write_csv(rows, columns, path)


def write_csv(rows: Rows, columns: Sequence[str], path: Path) -> int:
    cut = 0
    with replacing(path) as stream:
        # Without the byte order mark, Excel reads UTF-8 as the system's code page.
        text = io.TextIOWrapper(stream, "utf-8-sig", newline="", write_through=True)
        writer = csv.writer(text)
        writer.writerow(map(_cell, columns))
        for row in rows:
            cells = [_cell(row.get(column)) for column in columns]
            cut += sum(isinstance(cell, str) and cell.endswith(_CUT) for cell in cells)
            writer.writerow(cells)
        text.detach()
    return cut


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = encodable(value).replace("\0", "\\x00")
    if _FORMULA.match(text):
        text = f"'{text}"
    if 2 * len(text) > LONGEST_CELL and len(units := text.encode("utf-16-le")) > 2 * LONGEST_CELL:
        text = units[: 2 * (LONGEST_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
    return text


def _write_parquet(rows: Rows, columns: Sequence[str], path: Path) -> None:
    extras.require("benchmarks", "Parquet files")
    import pyarrow
    import pyarrow.parquet

    arrays = {}
    for column in columns:
        values = [row.get(column) for row in rows]
        texts = [encodable(value) if isinstance(value, str) else value for value in values]
        arrays[encodable(column)] = pyarrow.array(texts)
    with replacing(path) as stream:
        pyarrow.parquet.write_table(pyarrow.table(arrays), stream)
