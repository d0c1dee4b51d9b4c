"""The source of a python: model, so that a cached answer is reused only for the same code.

Python's own library counts by name, and an installed package by name and version. The files that
the code reads as data are what `revision` vouches for.
"""

from __future__ import annotations

import ast
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import invalidate_caches, metadata, util
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from pytest_ocrbench.files import digest, file_digest
from pytest_ocrbench.redaction import says_secret

_READS_A_VARIABLE = re.compile(rb"""(?:environ(?:\.get\(|\[)|getenv\()\s*["'](\w+)["']""")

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
        top, spec = name.partition(".")[0], find_module(name, paths)
        waiting += [name.rpartition(".")[0]] if "." in name else []
        if spec is None or not spec.has_location:
            found[name] = None, ""
        elif top != home and is_installed(top, spec.origin):
            found[name] = None, version_of(top)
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
            is_own = file in self._foreseen or not is_installed(name.partition(".")[0], file)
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


def find_module(name: str, paths: Sequence[str]) -> ModuleSpec | None:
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


def is_installed(top: str, file: str | None) -> bool:
    if top == "pytest_ocrbench" or not file:
        return top != "__main__"
    parts = Path(file).parts
    is_pythons = top in sys.stdlib_module_names and Path(file).is_relative_to(sys.base_prefix)
    return is_pythons or "site-packages" in parts or "dist-packages" in parts


@cache
def version_of(top: str) -> str:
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
