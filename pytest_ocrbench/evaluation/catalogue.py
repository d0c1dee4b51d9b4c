"""Finds a benchmark by its name, and gives it its share of --ocr-option."""

from __future__ import annotations

from collections.abc import Mapping

from pytest_ocrbench.benchmarks import named_benchmarks
from pytest_ocrbench.benchmarks.base import (
    COMMON_OPTIONS,
    BenchmarkDefinition,
)
from pytest_ocrbench.benchmarks.own import OWN
from pytest_ocrbench.errors import InputError, unknown
from pytest_ocrbench.evaluation.settings import Settings


class Catalogue:
    """The benchmarks that a run can name, and the options that reach each of them."""

    def __init__(self, settings: Settings, added: Mapping[str, BenchmarkDefinition]) -> None:
        self._given, self._definitions = settings.options, named_benchmarks(added)
        self.names = [*self._definitions, *settings.data]

    def definition(self, kind: str) -> BenchmarkDefinition:
        if kind not in self.names:
            how = f"Your own set needs --ocr-data={kind}=PATH."
            raise InputError(f"{unknown('benchmark', kind, self.names)} {how}")
        is_own_set = kind not in self._definitions
        found = OWN if is_own_set else self._definitions[kind]
        if not isinstance(found, BenchmarkDefinition):
            raise InputError(
                f'The benchmark "{kind}" is {found!r:.80}. Give what text_benchmark or '
                "scored_benchmark returns."
            )
        return found

    def _keys(self, kind: str) -> dict[str, str]:
        return {**self.definition(kind).options, **COMMON_OPTIONS}

    def options(self, kind: str, name: str, marked: Mapping[str, str]) -> dict[str, str]:
        """NAME.KEY wins over KEY, and that over a marker's option."""
        known = self._keys(kind)
        general = {key: value for key, value in self._given.items() if key in known}
        named = {
            key.rpartition(".")[2]: value
            for key, value in self._given.items()
            if key.rpartition(".")[0] == name
        }
        options = {**marked, **general, **named}
        if strange := sorted(options.keys() - known.keys()):
            raise InputError(f"{name}: {unknown('option', strange[0], known)}")
        return options

    def check_options(self, running: Mapping[str, str]) -> None:
        """Refuse an --ocr-option that reached no benchmark and can't be meant for another run.

        `running` has the kind of each benchmark of this run, by its name.
        """
        taken = {key for kind in running.values() for key in self._keys(kind)}
        names = {*self.names, *running}
        for given in self._given:
            name, dot, key = given.rpartition(".")
            if dot and name not in names:
                raise InputError(f"--ocr-option {given}: {unknown('benchmark', name, names)}")
            if not dot and running and key not in taken:
                raise InputError(f"--ocr-option: {unknown('option', key, taken)}")
