"""Digests of a user's model code, so that a cached answer is reused only for the same code.

Each is None where that can't be known. Python's own library counts by name, and an installed
package by name and version. The files that the code reads are what `revision` vouches for.
"""

from __future__ import annotations

import ast
import dis
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib import invalidate_caches, metadata, util
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from pytest_ocrbench.files import digest

_LOADS_ANY_CODE = re.compile(rb"\b(import_module|__import__|spec_from_file_location|runpy)\b")
_BOOKKEEPING = ("__", "_abc_", "@")  # "@" is of pytest's rewritten asserts.


def source_digest(module: str, paths: Sequence[str]) -> str | None:
    """Digest a module and all that it imports of the user's own, without running any of it."""
    invalidate_caches()
    home, found, waiting = module.partition(".")[0], dict[str, str | None](), [module]
    may_hide_some = False
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        top, spec = name.partition(".")[0], _find(name, paths)
        waiting += [name.rpartition(".")[0]] if "." in name else []
        if spec is None or not spec.has_location:
            found[name] = "" if spec else None
        elif top != home and _is_installed(top, spec.origin):
            found[name] = _version(top)
        else:
            try:
                source = Path(str(spec.origin)).read_bytes()
                is_source = str(spec.origin).endswith(".py")
                waiting += _imports(ast.parse(source), spec.parent or "") if is_source else ()
            except (OSError, SyntaxError, ValueError, ImportError, RecursionError):
                return None
            if is_source and _LOADS_ANY_CODE.search(source):
                return None
            may_hide_some |= b"sys.path" in source
            found[name] = hashlib.sha256(source).hexdigest()
    is_missing = any(value is None and "." not in name for name, value in found.items())
    if found[module] is None or (may_hide_some and is_missing):
        return None
    return digest({name: value for name, value in found.items() if value})


def _find(name: str, paths: Sequence[str]) -> ModuleSpec | None:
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


def _version(top: str) -> str:
    if top in sys.stdlib_module_names or top == "pytest_ocrbench":
        return ""
    return " ".join(sorted({metadata.version(name) for name in _distributions().get(top, ())}))


_distributions = cache(metadata.packages_distributions)


def state_digest(model: Any) -> str | None:
    """Digest a live function or object with all that it can reach, as pickle would store it."""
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
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, ModuleType):
        top = value.__name__.partition(".")[0]
        return [value.__name__, _version(top)] if _is_a_library(value.__name__) else _members(value)
    if isinstance(value, type):
        return None if _is_a_library(value.__module__) else [*value.__bases__, *_members(value)]
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        weights = value.detach().float()
        return tuple(value.shape), weights.sum().item(), weights.norm().item()
    if inspect.getattr_static(value, "__wrapped__", None) is not None:  # Such as functools.cache.
        return [value.__wrapped__]
    return None


def _of_a_function(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Its variable has no value yet.
            yield cell.cell_contents
    home = function.__globals__
    if _is_a_library(home.get("__name__", "")):
        yield from (function.__module__, function.__qualname__)
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    for step in _instructions(function.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in home:
            yield None if step.argval.startswith("@") else home[step.argval]
        elif step.opname == "IMPORT_NAME" and not _is_a_library(step.argval):
            if (imported := source_digest(step.argval, sys.path)) is None:
                raise LookupError(step.argval)
            yield imported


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
        spec = _find(top, sys.path) if top else None
        return spec is not None and _is_installed(top, spec.origin)
    file = getattr(loaded, "__file__", None) or next(iter(getattr(loaded, "__path__", ())), None)
    return _is_installed(top, file) if file else top in sys.stdlib_module_names
