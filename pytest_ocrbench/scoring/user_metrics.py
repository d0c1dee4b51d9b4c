"""Metrics that users write as a function of an answer and its sample, and digests of their code."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import digest
from pytest_ocrbench.records import Metric, Sample
from pytest_ocrbench.registry import Registry

Function = Callable[[str, Sample], float | None]

_HOW = "Write @metric(higher_is_better=True) above it, or False."
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_RESERVED = (
    *("samples", "collapsed", "count", "known_failures", "blocking"),
    *("min", "max", "tolerance", "by"),
)
"""Words that stand beside metrics in thresholds and run files."""
_LARGEST = 1e100  # The statistics square their sums.


@dataclass(frozen=True)
class UserMetric:
    __wrapped__: Function
    higher_is_better: bool
    about: str
    benchmarks: Collection[str] | None

    def __call__(self, answer: str, sample: Sample) -> float | None:
        return self.__wrapped__(answer, sample)

    def scores(self, *names: str) -> bool:
        """Tell whether it is for the benchmark that goes by these names."""
        return self.benchmarks is None or any(name in self.benchmarks for name in names)

    def declared(self, name: str) -> Metric:
        code = code_digest(self.__wrapped__, self.higher_is_better)
        about = self.about or "your own metric; mean of the samples"
        return Metric(
            name, self.higher_is_better, about, kind="user", maximum=None, partial=True, code=code
        )


def metric(
    *misplaced: Any,
    higher_is_better: bool | None = None,
    about: str = "",
    benchmarks: str | Collection[str] | None = None,
) -> Callable[[Function], UserMetric]:
    """Make a metric of a function `(answer, sample)` that gives a number, or None for no score.

    It scores the samples of every benchmark, or of those named in `benchmarks`.
    """
    if misplaced or not isinstance(higher_is_better, bool):
        raise InputError(f"A metric must say which way is better. {_HOW}")
    names = [benchmarks] if isinstance(benchmarks, str) else benchmarks
    if not isinstance(names, list | tuple | set | None):
        raise InputError(f"@metric(benchmarks={benchmarks!r:.60}): give a name or a list of names.")
    return lambda function: UserMetric(function, higher_is_better, str(about), names)


def user_metrics(added: Mapping[str, Any] | None = None) -> dict[str, UserMetric]:
    """Return the installed metrics and those `added`, in order of name."""
    registry: Registry[Any] = Registry("metric", {}, added)
    found = {name: registry[name] for name in sorted(registry, key=str)}
    for name, function in found.items():
        if not isinstance(function, UserMetric):
            raise InputError(f'The metric "{name}" doesn\'t say which way is better. {_HOW}')
    return found


def check_name(name: object, taken: Collection[str], what: str) -> None:
    """Refuse a name that thresholds, which ignore letter case, could not refer to."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(f"{what} can't be called {name!r}. Use letters, digits and _.")
    if name.lower() in map(str.lower, (*taken, *_RESERVED)):
        raise InputError(f'{what} can\'t be called "{name}", as that name is taken. Rename it.')


def as_score(value: Any) -> float | None:
    """Turn Python's, NumPy's or torch's number into a float. Raises ValueError for all else."""
    if value is None:
        return None
    is_number = hasattr(value, "__float__") and not isinstance(value, str)
    if not is_number or math.isnan(value) or abs(float(value)) > _LARGEST:
        raise ValueError(f"it gave {value!r:.60}. Give a finite number, or None for no score")
    return float(value)


def code_digest(code: Any, *settings: object) -> str:
    """Digest the file that defines a user's function or class, the same on every machine.

    What it imports or reads can't be seen, so scores are computed again wherever it is at hand.
    """
    code = inspect.unwrap(code.func if isinstance(code, partial) else code)
    if not hasattr(code, "__qualname__"):  # An object that can be called.
        code = type(code)
    try:
        source = inspect.findsource(code)
    except (OSError, TypeError):  # Typed at a prompt, or made by exec.
        methods = filter(inspect.isfunction, vars(code).values()) if inspect.isclass(code) else ()
        return digest(*map(source_digest, [code, *methods]), *settings)[:8]
    return digest(source, *settings)[:8]


def source_digest(code: Any) -> str:
    """Digest a function's or class's own text alone, which no call of it can change.

    The keys of stored answers have this digest in them.
    """
    return digest(repr(_source(code)))[:8]


def _source(value: Any) -> Any:
    code = getattr(value, "__code__", None)
    try:
        return inspect.getsource(code or value)
    except (OSError, TypeError):  # Typed at a prompt, or made by exec.
        return _compiled(code) if code else value.__name__


def _compiled(code: CodeType) -> tuple[Any, ...]:
    constants = [_compiled(one) if isinstance(one, CodeType) else one for one in code.co_consts]
    return code.co_code, code.co_names, constants
