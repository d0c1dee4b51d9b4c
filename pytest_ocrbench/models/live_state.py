"""The state of a live model, so that a cached answer is reused only for the same state."""

from __future__ import annotations

import dis
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from pytest_ocrbench.models.provenance import find_module, is_installed, version_of
from pytest_ocrbench.redaction import says_secret

_BOOKKEEPING = ("__", "_abc_", "@")  # "@" is of pytest's rewritten asserts.


def state_digest(model: Any) -> str | None:
    """Digest a live function or object with all that it can reach. None if some can't be seen."""
    hashed = hashlib.sha256()
    try:
        _StatePickler(SimpleNamespace(write=hashed.update)).dump(model)
    except Exception:  # A lock, a connection or an engine's handle has a state that can't be seen.
        return None
    return hashed.hexdigest()


class _StatePickler(pickle.Pickler):
    """Pickle would store only the names of functions, classes and modules."""

    def reducer_override(self, value: Any) -> Any:
        parts = _parts(value)
        # As a list's items they may refer back to the value.
        return NotImplemented if parts is None else (list, (), None, iter(parts))


def _parts(value: Any) -> Iterable[Any] | None:
    if isinstance(value, FunctionType):
        return _of_a_function(value)
    if isinstance(value, CodeType):
        constants = [
            sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in value.co_consts
        ]
        return value.co_code, constants, value.co_names
    if isinstance(value, ModuleType):
        return _named(value.__name__, "") if _is_a_library(value.__name__) else _members(value)
    if isinstance(value, type):
        if not _is_a_library(value.__module__):
            return [*value.__bases__, *_members(value)]
        return None if value is list else _named(value.__module__, value.__qualname__)
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        weights = value.detach().float()
        return tuple(value.shape), weights.sum().item(), weights.norm().item()
    if isinstance(value, type(version_of)) and not _is_a_library(value.__module__):
        if value.cache_info().currsize:
            raise LookupError("what functools.cache holds can't be seen")
        return [value.__wrapped__]
    own_classes = (one for one in type(value).__mro__ if not _is_a_library(one.__module__))
    if any(vars(one).keys() & {"__getstate__", "__reduce__"} for one in own_classes):
        return type(value), vars(value)  # Its own way to be pickled may leave the engine out.
    return None


def _named(module: str, name: str) -> list[str]:
    return [module, name, version_of(module.partition(".")[0])]


def _of_a_function(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Its variable has no value yet.
            yield cell.cell_contents
    home, code = function.__globals__, function.__code__
    if _is_a_library(home.get("__name__", "")):
        yield from _named(home["__name__"], function.__qualname__)
        return
    yield from (code, function.__defaults__, function.__kwdefaults__, vars(function))
    steps = [(step.opname, step.argval) for step in _instructions(code)]
    reads_variables = any(name in ("environ", "getenv") for _, name in steps)
    for operation, name in steps:
        if operation == "LOAD_GLOBAL" and name in ("globals", "eval", "exec"):
            raise LookupError("it can reach anything")
        if operation in ("LOAD_GLOBAL", "LOAD_NAME") and not name.startswith("@"):
            yield home.get(name)
        elif operation == "IMPORT_NAME" and not _is_a_library(name):
            # If it is not loaded yet, the `Witness` will see it.
            yield sys.modules.get(name.partition(".")[0] or home.get("__package__") or "")
        elif reads_variables and isinstance(name, str) and not says_secret(name):
            yield os.environ.get(name)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _members(holder: Any) -> list[Any]:
    return [
        (name, member)
        for name, member in vars(holder).items()
        if isinstance(member, FunctionType)
        or not (name.startswith(_BOOKKEEPING) or inspect.ismemberdescriptor(member))
    ]


def _is_a_library(module: str) -> bool:
    top = module.partition(".")[0]
    if (loaded := sys.modules.get(top)) is None:
        spec = find_module(top, sys.path) if top else None
        return spec is not None and is_installed(top, spec.origin)
    file = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
    return is_installed(top, file) if file else top in sys.stdlib_module_names
