"""Digests of the user's own model, so that a cached answer is reused only for the same one.

A python: model is not imported here, so it goes by its source: `module_digest`. A live one goes
by all that it can reach: `state_digest`. For both, a `Witness` adds what they load as they run.
Python's own library counts by name, and an installed package by name and version. The files that
the code reads as data are what `revision` vouches for.

These digests are in the keys of stored answers, so a change to one empties users' caches.
"""

from __future__ import annotations

import ast
import dis
import hashlib
import inspect
import os
import pickle
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import invalidate_caches, metadata, util
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from pytest_ocrbench.files import digest, file_digest
from pytest_ocrbench.redaction import says_secret
from pytest_ocrbench.scoring.user_metrics import source_digest

_READS_A_VARIABLE = re.compile(rb"""(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)["']""")
_BOOKKEEPING = ("__", "_abc_", "@")  # "@" is of pytest's rewritten asserts.
_ADAPTER_STATE = ("_disable_adapters", "_active_adapter", "scaling")

Sources = tuple[tuple[str, str], ...]
"""Digests by file, by $VARIABLE, and under "" of all that `module_digest` found."""
_Modules = dict[str, tuple[str | None, str]]
"""Each module's file and digest."""


def module_digest(module: str, paths: Sequence[str]) -> str | None:
    """Digest a module and all that it imports, without running any. None if it can't be read."""
    return _digest(_walk(module, paths))


def _digest(found: _Modules | None) -> str | None:
    return digest({name: mark for name, (_, mark) in found.items() if mark}) if found else None


def _walk(module: str, paths: Sequence[str]) -> _Modules | None:
    invalidate_caches()
    home, waiting = module.partition(".")[0], [module]
    found: _Modules = {}
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        top, spec = name.partition(".")[0], _find_module(name, paths)
        waiting += [name.rpartition(".")[0]] if "." in name else []
        if spec is None or not spec.has_location:
            found[name] = None, ""
        elif top != home and _is_installed(top, spec.origin):
            found[name] = None, _version_of(top)
        else:
            file = Path(str(spec.origin))
            found[name] = spec.origin, _mark(str(file))
            with suppress(OSError, SyntaxError, ValueError, ImportError, RecursionError):
                waiting += _imports(ast.parse(file.read_bytes()), spec.parent or "")
    return found if found[module][1] else None


class Witness:
    """Sees what a model really loads, which its imports don't always show."""

    def __init__(self, module: str | None) -> None:
        """Make it before the model is imported. A live model has no `module`."""
        self._since, self._environment = time.time(), dict(os.environ)
        self._seen = set(sys.modules)
        found = _walk(module, sys.path) if module else None
        self._foreseen = {file for file, _ in found.values()} if found else set()
        self._sources = {"": _digest(found) or ""} if module else {}

    def sources(self) -> Sources:
        for name in set(sys.modules) - self._seen:
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            is_own = file in self._foreseen or not _is_installed(name.partition(".")[0], file)
            if file and is_own and os.path.isfile(file):  # noqa: PTH113 - never raises
                self._add(Path(file))
            self._seen.add(name)
        return tuple(sorted(self._sources.items()))

    def _add(self, file: Path) -> None:
        is_new, is_near = file.stat().st_mtime > self._since, file.is_relative_to(Path.cwd())
        is_foreseen = str(file) in self._foreseen
        if is_new and not (is_foreseen or is_near):  # torch writes modules of its own as it runs.
            return
        if is_new or not is_foreseen:
            name = str(file.relative_to(Path.cwd()) if is_near else file)
            self._sources[name] = "edited" if is_new else _mark(name)
        for variable in map(bytes.decode, _READS_A_VARIABLE.findall(file.read_bytes())):
            if not says_secret(variable):
                self._sources[f"${variable}"] = digest(self._environment.get(variable))


def are_current(sources: Sources, code: str | None) -> bool:
    """Tell whether all that gave an answer is still the same. `code` is today's `module_digest`."""
    return all(mark == (_mark(name) if name else code) for name, mark in sources)


def _mark(name: str) -> str:
    if name.startswith("$"):
        return digest(os.environ.get(name[1:]))
    with suppress(OSError):
        return file_digest(Path(name))
    return ""


def _find_module(name: str, paths: Sequence[str]) -> ModuleSpec | None:
    top, *inner = name.split(".")
    spec = PathFinder.find_spec(top, paths)
    with suppress(ValueError):  # Built-in modules and editable installs have finders of their own.
        spec = spec or util.find_spec(top)
    for part in inner:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(part, folders)
    if spec and spec.has_location:
        return util.spec_from_file_location(name, spec.origin)
    return spec


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _is_installed(top: str, file: str | None) -> bool:
    if top == "pytest_ocrbench" or not file:
        return top != "__main__"
    parts = Path(file).parts
    is_pythons = top in sys.stdlib_module_names and Path(file).is_relative_to(sys.base_prefix)
    return is_pythons or "site-packages" in parts or "dist-packages" in parts


@cache
def _version_of(top: str) -> str:
    """One that was installed from a folder or from git may change under its version."""
    if top in sys.stdlib_module_names or top == "pytest_ocrbench":
        return ""
    marks = set()
    for one in map(metadata.distribution, _distributions().get(top, ())):
        lines = (one.read_text("direct_url.json") and one.read_text("RECORD")) or ""
        marks.add(
            digest(one.version, [line for line in lines.split() if line.startswith(top + "/")])
        )
    return " ".join(sorted(marks))


_distributions = cache(metadata.packages_distributions)


def is_torch(value: Any, kind: str) -> bool:
    """Import no torch to find out."""
    return "torch" in sys.modules and isinstance(value, attrgetter(kind)(sys.modules["torch"]))


def weights_mark(model: Any) -> str:
    """Tell apart two trainings that both have a "step-200", and an adapter that is on or off."""
    sums = [weight.detach().float().sum().item() for weight in model.parameters()]
    layers = (layer for layer in model.modules() if hasattr(type(layer), "set_adapter"))
    adapters = [[vars(layer).get(key) for key in _ADAPTER_STATE] for layer in layers]
    return digest(sums, repr(adapters))


def object_mark(found: Any, code: Any) -> str:
    """Tell apart live functions of one name. `code` is the function or class behind `found`."""
    if isinstance(found, partial):
        bound = [*found.args, *found.keywords, *found.keywords.values()]
    else:
        bound = [getattr(found, "__self__", found)]
    return digest([source_digest(code), *map(_value_mark, bound)])


def _value_mark(value: Any) -> str:
    if is_torch(value, "nn.Module"):
        return weights_mark(value)
    return repr(value) if isinstance(value, str | int | float | PurePath) else type(value).__name__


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
    if is_torch(value, "Tensor"):
        weights = value.detach().float()
        return tuple(value.shape), weights.sum().item(), weights.norm().item()
    if isinstance(value, type(_version_of)) and not _is_a_library(value.__module__):
        if value.cache_info().currsize:
            raise LookupError("what functools.cache holds can't be seen")
        return [value.__wrapped__]
    own_classes = (one for one in type(value).__mro__ if not _is_a_library(one.__module__))
    if any(vars(one).keys() & {"__getstate__", "__reduce__"} for one in own_classes):
        return type(value), vars(value)  # Its own way to be pickled may leave the engine out.
    return None


def _named(module: str, name: str) -> list[str]:
    return [module, name, _version_of(module.partition(".")[0])]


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
        spec = _find_module(top, sys.path) if top else None
        return spec is not None and _is_installed(top, spec.origin)
    file = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
    return _is_installed(top, file) if file else top in sys.stdlib_module_names
