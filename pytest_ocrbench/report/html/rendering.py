"""Fill the templates, and inline the styles and scripts under a policy that allows nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import regex
from markupsafe import Markup

from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.errors import counted
from pytest_ocrbench.files import replacing
from pytest_ocrbench.gates.rules import number
from pytest_ocrbench.places import without_home
from pytest_ocrbench.report.html.links import link
from pytest_ocrbench.report.plain import printable
from pytest_ocrbench.report.suspects import tell_swap
from pytest_ocrbench.report.triage.causes import CAUSES
from pytest_ocrbench.report.triage.telling import percent

_PACKAGE = "pytest_ocrbench.report.html"
_FIRST = ("data.js", "directions.js", "marks.js", "texts.js", "picture.js", "dialog.js")
_LAST = ("list.js", "address.js", "keys.js")
_LETTERS = r"\p{bc=R}\p{bc=AL}\p{bc=AN}"
_RIGHT_TO_LEFT = regex.compile(rf"([{_LETTERS}](?: *[{_LETTERS}\p{{M}}])*)")


def render(template: str, scripts: Sequence[str], path: Path, **context: Any) -> None:
    """`scripts` are the page's own, beside those that both reports have."""
    style = _static("report.css")
    script = '"use strict";\n' + "\n".join(map(_static, [*_FIRST, *scripts, *_LAST]))
    policy = (
        f"default-src 'none'; img-src data:; style-src {_hash(style)}; "
        f"script-src {_hash(script)}; base-uri 'none'; form-action 'none'"
    )
    page = _environment().get_template(template)
    pieces = page.generate(style=Markup(style), script=Markup(script), policy=policy, **context)
    with replacing(path) as stream:
        stream.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: _shown(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(link=link, CAUSES=CAUSES)
    environment.filters.update(
        number=number,
        counted=counted,
        percent=percent,
        tell_swap=tell_swap,
        described=describe_text,
        isolated=_isolated,
        thousands="{:,}".format,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _shown(text: str) -> str:
    return printable(without_home(text))


def _isolated(sentence: str) -> Markup:
    """Keep right-to-left words from reordering the figures and quotation marks beside them."""
    pieces = _RIGHT_TO_LEFT.split(_shown(sentence))
    return Markup().join(
        Markup("<bdi>{}</bdi>").format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _static(name: str) -> str:
    return (resources.files(_PACKAGE) / "static" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
