"""Metrics that users write as a function of an answer and its sample, and digests of their code."""

from __future__ import annotations

import inspect
import math
import re
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, ModuleType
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
_PLAIN = (str, bytes, int, float, type(None), PurePath)
_DEEPEST = 30
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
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
    """Digest a user's function or class with the helpers, constants and modules that it names.

    Python's own library counts by name, and an installed package by name and version. Files that
    the code reads can't be seen, so scores are computed again wherever the code is at hand.
    """
    home = (getattr(code, "__module__", None) or "").partition(".")[0]
    return digest(_Walk(home).describe(code, _DEEPEST), *settings)[:8]


class _Walk:
    def __init__(self, home: str) -> None:
        """The package `home` is read in full even where it is installed."""
        self._home = home
        self._seen: dict[int, Any] = {}

    def describe(self, value: Any, depth: int) -> Any:
        if isinstance(value, _PLAIN):
            return value.name if isinstance(value, PurePath) else repr(value)
        if isinstance(value, re.Pattern):
            return repr(value.pattern), value.flags
        if depth == 0 or id(value) in self._seen:
            return "..."
        self._seen[id(value)] = value  # Kept, so that nothing else gets its id.
        parts = [self.describe(part, depth - 1) for part in self._parts(value)]
        return sorted(parts, key=repr) if isinstance(value, Set) else parts

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            yield from (part for pair in value.items() for part in pair)
        elif isinstance(value, list | tuple | Set):
            yield from value
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif inspect.ismethod(value):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield value.fget
        elif _is_wrapper(value):
            yield value.__wrapped__
        elif isinstance(value, ModuleType | type) or inspect.isroutine(value):
            yield from self._code(value)
        else:
            yield type(value)
            if not self._library_of(type(value)):
                yield getattr(value, "__dict__", None)

    def _code(self, value: Any) -> Iterator[Any]:
        if library := self._library_of(value):
            yield from (library, value.__name__, getattr(value, "__wrapped__", None))
            return
        yield _source(value)
        if inspect.isfunction(value):
            yield from (value.__defaults__, value.__kwdefaults__)
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # Its variable has no value yet.
                    yield cell.cell_contents
            named = (name for name in _names(value.__code__) if name in value.__globals__)
            yield from (value.__globals__[name] for name in sorted(set(named)))
        elif isinstance(value, type):
            yield from value.__bases__
            yield from _members(value)
        elif isinstance(value, ModuleType):
            yield from _members(value)

    def _library_of(self, value: Any) -> str | None:
        """Name the library that a function, class or module is from, if it is not the user's."""
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if inspect.isfunction(value):  # A decorator's wrapper claims the module of what it wraps.
            name = value.__globals__.get("__name__")
        top = (name or "builtins").partition(".")[0]
        package = sys.modules.get(top)
        if top in sys.stdlib_module_names or top == "pytest_ocrbench":
            return top
        if top != self._home and str(getattr(package, "__file__", "")).startswith(_LIBRARIES):
            return f"{top} {getattr(package, '__version__', '')}"
        return None


def _is_wrapper(value: Any) -> bool:
    """Tell such as a staticmethod or a cached function, without waking a lazy object."""
    wraps = inspect.getattr_static(value, "__wrapped__", None) is not None
    return wraps and not (inspect.isfunction(value) or isinstance(value, type))


def _members(holder: Any) -> Iterator[Any]:
    for name, member in vars(holder).items():
        is_pythons = name.startswith(("__", "_abc_", "@"))  # "@" is of pytest's rewritten asserts.
        if not is_pythons or inspect.isfunction(member):
            yield member


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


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
