"""Fills the templates, and inlines the style and scripts under a policy that allows no others."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import regex
from markupsafe import Markup

from pytest_ocrbench.diagnosis.characters import describe_confusion
from pytest_ocrbench.errors import counted
from pytest_ocrbench.files import replacing
from pytest_ocrbench.gates.limits import number
from pytest_ocrbench.paths import without_home
from pytest_ocrbench.report import findings
from pytest_ocrbench.report.blame import CAUSES
from pytest_ocrbench.report.plain import printable

_PACKAGE = "pytest_ocrbench.report.html"
_LETTERS = r"\p{bc=R}\p{bc=AL}\p{bc=AN}"
_RIGHT_TO_LEFT = regex.compile(rf"([{_LETTERS}](?: *[{_LETTERS}\p{{M}}])*)")


def render(page: str, path: Path, scripts: Sequence[str] = (), /, **context: Any) -> None:
    """`page` names a template. Without `scripts`, it is a report, with a script of that name."""
    style = _static("report.css")
    names = scripts or ("data", "marks", "texts", "fields", "formulas", "sample", page, "list")
    script = "\n".join(['"use strict";', *(_static(f"{name}.js") for name in names)])
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    template = _environment().get_template(f"{page}.html")
    pieces = template.generate(style=Markup(style), script=Markup(script), policy=policy, **context)
    with replacing(path) as stream:
        stream.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)


def link(**state: str) -> str:
    """Return the address of a sample or of a filtered list. list.js reads it back."""
    return "#" + urlencode({key: printable(value) for key, value in state.items() if value})


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: _shown(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(link=link, findings=findings, CAUSES=CAUSES)
    environment.filters.update(
        number=number,
        counted=counted,
        confusion=describe_confusion,
        isolated=_isolated,
        thousands="{:,}".format,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _shown(text: str) -> str:
    return printable(without_home(text))


def _isolated(sentence: str) -> Markup:
    """Keep right-to-left words from reordering the numbers and quotation marks beside them."""
    pieces = _RIGHT_TO_LEFT.split(_shown(sentence))
    return Markup().join(
        Markup("<bdi>{}</bdi>").format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _static(name: str) -> str:
    return (resources.files(_PACKAGE) / "static" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
