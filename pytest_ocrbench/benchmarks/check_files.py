"""`checks=FILE`: reads the user's checks, and finds the page that each is about in any benchmark.

The file is olmOCR-Bench's JSON Lines, or has the same keys as a table's columns.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pytest_ocrbench.benchmarks.base import BenchmarkData, Setup
from pytest_ocrbench.datasets.own.inventory import sample_id
from pytest_ocrbench.datasets.own.reading import NO_TRUTH
from pytest_ocrbench.datasets.tables import read_rows
from pytest_ocrbench.errors import InputError, counted, listed, unknown
from pytest_ocrbench.files import fold, typed_path
from pytest_ocrbench.images import pages_in
from pytest_ocrbench.records import Sample
from pytest_ocrbench.scoring.checks import checked_rule, folded, whole_number
from pytest_ocrbench.scoring.checks.scorer import CHECKS
from pytest_ocrbench.scoring.formulas import formulas_in


class PlacedCheck(NamedTuple):
    rule: Mapping[str, Any]
    file: str
    """The image or PDF that it is about."""
    page: int | None
    """From 1."""
    place: str
    """Its file and line, for messages."""


def read_checks(path: Path) -> list[PlacedCheck]:
    """A check without an id is called after its line."""
    checks = []
    lines: dict[str, str] = {}
    for line, row in read_rows(path, lambda names: "type" in names):
        try:
            rule = {"id": line} | checked_rule(row)
            page = None if row.get("page") in (None, "") else whole_number("page", row["page"], 1)
            if (first := lines.setdefault(rule["id"], line)) != line:
                raise ValueError(f'duplicate id "{rule["id"]}", as in {first}. Rename one.')
            checks.append(PlacedCheck(rule, _file(row), page, f"{path}, {line}"))
        except ValueError as error:
            raise InputError(f"{path}, {line}: {error}") from None
    if not checks:
        raise InputError(f"{path}: the file has no check. Put one on each line.")
    return checks


def _file(row: Mapping[str, Any]) -> str:
    names = {str(row[key]).strip() for key in ("image", "pdf") if row.get(key) not in (None, "")}
    if len(names) != 1:
        raise ValueError('a check names its page in either "image" or "pdf". Give one of them.')
    return posixpath.normpath(names.pop().replace("\\", "/"))


def with_checks_file(benchmark: BenchmarkData, setup: Setup) -> BenchmarkData:
    if any(metric.name == CHECKS.name for metric in benchmark.metrics):
        raise setup.options.refuse("checks", f"{setup.name} has checks of its own. Leave it out.")
    pages = _Pages([*benchmark.samples, *benchmark.untranscribed], setup.name)
    rules: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for check in read_checks(typed_path(setup.options.text("checks"))):
        if why := _why_it_cannot_fail(check.rule):
            raise InputError(f"{check.place}: {why}")
        rules[pages.find(check).id].append(check.rule)

    notes, gaps = list(benchmark.notes), list(benchmark.gaps)
    idle = [sample for sample in benchmark.untranscribed if sample.id not in rules]
    # To check some pages of a PDF is to choose among them.
    checked = {s.image.path for s in benchmark.untranscribed if s.image and s.id in rules}
    lost = [s.id for s in idle if s.image and s.image.path not in checked]
    if lost and "untranscribed" not in setup.options:
        gaps.append(f"{NO_TRUTH}, and no check: {listed(lost, 20)}")
    elif idle:
        count, names = counted(len(idle), "page"), listed((sample.id for sample in idle), 20)
        notes.append(f"Left out, no ground truth and no check for {count}: {names}.")
    samples = [*benchmark.samples, *(s for s in benchmark.untranscribed if s.id in rules)]
    return replace(
        benchmark,
        samples=[replace(sample, checks=rules.get(sample.id, ())) for sample in samples],
        metrics=[*benchmark.metrics, CHECKS],
        notes=notes,
        gaps=gaps,
    )


def _why_it_cannot_fail(rule: Mapping[str, Any]) -> str | None:
    for key in rule.keys() & {"text", "cell"}:
        if rule.get("max_diffs", 0) >= len(folded(rule[key]).strip()):
            return f'"max_diffs" is as long as "{key}", so anything matches. Lower it.'
    if "math" in rule and not any(formula.tokens for formula in formulas_in(rule["math"])):
        return '"math" draws nothing, so anything matches. Add a formula.'
    window = rule.get("first_n", 0) + rule.get("last_n", 0)
    if 0 < window < len(rule["text"]) - rule.get("max_diffs", 0):
        return f'"first_n" and "last_n" count characters: the text has over {window}. Raise them.'
    return None


def _key(name: str) -> str:
    return fold(name.replace("\\", "/"))


class _Pages:
    """The samples that read a whole page, by their image's name and by their id."""

    def __init__(self, samples: Sequence[Sample], benchmark: str) -> None:
        self._benchmark = benchmark
        self._by_id: dict[str, Sample] = {}
        self._by_name: dict[str, list[tuple[str, Sample]]] = defaultdict(list)
        for sample in samples:
            image = sample.image
            if sample.task == "text" and not (image and image.crop):
                self._by_id[sample.id] = sample
                if image:
                    path = _key(posixpath.normpath(f"/{image.member or image.path}"))
                    self._by_name[posixpath.basename(path)].append((path, sample))

    def find(self, check: PlacedCheck) -> Sample:
        found = self._in_the_file(check) or self._called(check)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{check.place}: {check.file} may mean {listed(sample.id for sample in found)}. "
                'Give its folder too, or its "page".'
            )
        if any(map(_is_a_document, self._in_the_file(check._replace(page=None)))):
            raise InputError(f'{check.place}: {check.file} is scored as a whole. Leave "page" out.')
        name = sample_id(check.file, check.page if (check.page or 1) > 1 else None)
        raise InputError(
            f"{check.place}: in {self._benchmark}, {unknown('page', name, self._by_id)} If the "
            "checks are for another benchmark, give --ocr-option=NAME.checks=FILE."
        )

    def _in_the_file(self, check: PlacedCheck) -> list[Sample]:
        ending = "/" + _key(check.file).rpartition("../")[2].lstrip("/")
        named = self._by_name.get(posixpath.basename(ending), [])
        found = [(path, sample) for path, sample in named if path.endswith(ending)]
        if len({path for path, _ in found}) > 1:  # 1.png is not a/1.png, if there are both.
            stem = sample_id(check.file)
            found = [(p, s) for p, s in found if stem in (s.id, s.id.rpartition("/")[0])] or found
        return [sample for _, sample in found if _is_page(sample, check.page)]

    def _called(self, check: PlacedCheck) -> list[Sample]:
        """A page whose image has no name of its own goes by its id."""
        stem = sample_id(check.file)
        ids = [f"{stem}/{check.page}"] if check.page else []
        ids += [check.file, stem] if (check.page or 1) == 1 else []
        found = (self._by_id[name] for name in ids if name in self._by_id)
        return [sample for sample in found if sample.id == check.file or _has_no_file(sample)][:1]


def _is_page(sample: Sample, number: int | None) -> bool:
    index = sample.image.page if sample.image else None
    return number is None or ((index or 0) + 1 == number and not _is_a_document(sample))


def _is_a_document(sample: Sample) -> bool:
    """A check on one of its pages would be met by any other."""
    return sample.image is not None and len(pages_in(sample.image)) > 1


def _has_no_file(sample: Sample) -> bool:
    return sample.image is None or bool(sample.image.cell or sample.image.span)
