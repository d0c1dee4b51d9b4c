"""The samples, packed so that the file stays small and opens at once.

Only the list's rows are parsed on opening. Texts lie in compressed chunks and images in inert
elements, and the page unpacks one when a sample needs it. The worst samples get the room first.
"""

from __future__ import annotations

import base64
import json
import shlex
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_ocrbench.records import Run
from pytest_ocrbench.report.findings import CAUSES
from pytest_ocrbench.report.html.details import detail
from pytest_ocrbench.report.html.pictures import Picture, embed
from pytest_ocrbench.report.html.ranking import Entry, Ranking
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.scoring import Scorers

BUDGET = 46_000_000
"""Bytes for rows, texts and images, which leaves room under 50 MB for the rest of the page."""
_FOR_ROWS = 0.2
_KEPT_FOR_IMAGES = 0.3
_CHUNK = 40


@dataclass(frozen=True)
class Payload:
    index: Mapping[str, Any]
    chunks: Sequence[str]
    pictures: Sequence[str]
    left_out: Sequence[str]


def pack(run: Run, rankings: Mapping[str, Ranking], scorers: Scorers | None) -> Payload:
    places = {name: ranking.places() for name, ranking in rankings.items()}
    everything = sorted(
        ((name, entry) for name, ranking in rankings.items() for entry in ranking.entries),
        key=lambda pair: places[pair[0]][pair[1].result.sample.id],
    )
    spent = 0
    rows = []
    for name, entry in everything:
        row = _row(name, entry)
        spent += len(json.dumps(row))
        if spent > BUDGET * _FOR_ROWS:
            break
        rows.append(row)
    entries = [entry for _, entry in everything[: len(rows)]]

    chunks = []
    for start in range(0, len(entries), _CHUNK):
        chunk = _compressed([detail(entry, scorers) for entry in entries[start : start + _CHUNK]])
        if spent + len(chunk) > BUDGET * (1 - _KEPT_FOR_IMAGES):
            break
        spent += len(chunk)
        chunks.append(chunk)
    detailed = entries[: len(chunks) * _CHUNK]

    refs = [entry.result.sample.image for entry in detailed]
    embedded = embed([ref for ref in dict.fromkeys(refs) if ref], BUDGET - spent)
    pictures = {ref: one for ref, one in embedded.items() if isinstance(one, Picture)}
    numbers = {ref: number for number, ref in enumerate(pictures)}
    for row, ref in zip(rows, refs, strict=False):
        if ref in pictures:
            row["picture"] = [numbers[ref], *pictures[ref].size, pictures[ref].reduced]
        elif ref in embedded:
            row["unreadable"] = embedded[ref]

    own_flags = {flag: why for one in run.benchmarks.values() for flag, why in one.flags.items()}
    index = {
        "rows": rows,
        "chunkSize": _CHUNK,
        "causes": CAUSES | own_flags,
        "command": printable(run.command),
        "compared": run.baseline is not None,
        "byRegression": any(ranking.by_regression for ranking in rankings.values()),
    }
    lacking = Counter(
        "unreadable" if "unreadable" in row else "no room"
        for row, entry in zip(rows, entries, strict=True)
        if entry.result.sample.image and "picture" not in row
    )
    left_out = _left_out(len(everything), len(rows), len(detailed), lacking)
    return Payload(index, chunks, [picture.webp for picture in pictures.values()], left_out)


def _row(benchmark: str, entry: Entry) -> dict[str, Any]:
    result, name = entry.result, printable(entry.result.sample.id)
    row = {
        "benchmark": printable(benchmark),
        "id": name,
        "outcome": result.outcome,
        "slices": [printable(f"{key}={value}") for key, value in result.sample.slices.items()],
        "causes": entry.causes,
        "metric": entry.metric and entry.metric.score,
        "score": entry.score,
        "error": entry.error,
    }
    if shlex.quote(name) != name:
        row["quoted"] = shlex.quote(name)
    if entry.before:
        row |= {"old": entry.old_score, "gain": entry.gain, "regression": entry.regression}
        row["was"] = entry.before.outcome
    return {key: float(f"{v:.6g}") if isinstance(v, float) else v for key, v in row.items()}


def _compressed(details: list[dict[str, Any]]) -> str:
    text = json.dumps(details, ensure_ascii=False, separators=(",", ":"))
    # This turns a lone surrogate into \udXXX, which is also how JSON escapes it.
    return base64.b64encode(zlib.compress(text.encode("utf-8", "backslashreplace"))).decode()


def _left_out(total: int, listed: int, detailed: int, lacking: Counter[str]) -> list[str]:
    counts = {
        "are not listed, to keep the file small": total - listed,
        "have scores but no texts here, to keep the file small": listed - detailed,
        "have no image here: only the worst samples' images are embedded": lacking["no room"],
        "have no image here: it could not be read": lacking["unreadable"],
    }
    return [f"{count:,} of {total:,} samples {what}." for what, count in counts.items() if count]
