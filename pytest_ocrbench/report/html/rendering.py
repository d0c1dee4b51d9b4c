"""Fill the templates, and inline the styles and scripts under a policy that allows nothing else.

Addresses of samples and of filtered lists. address.js reads them back.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import regex
from markupsafe import Markup

from pytest_ocrbench.diagnosis.characters import describe_text
from pytest_ocrbench.errors import counted
from pytest_ocrbench.files import replacing
from pytest_ocrbench.gates.limits import number
from pytest_ocrbench.paths import without_home
from pytest_ocrbench.records import Gate
from pytest_ocrbench.report.blame import CAUSES, Account
from pytest_ocrbench.report.explain import Triage, percent
from pytest_ocrbench.report.findings import tell_swap
from pytest_ocrbench.report.plain import printable


def link(**state: str) -> str:
    return "#" + urlencode({key: printable(value) for key, value in state.items()})


class Links:
    def __init__(self, triage: Triage, keys: Mapping[Account, str]) -> None:
        self._keys = keys
        self._of_gates = {one.id: one.account for one in triage.failures if one.judgement}

    def account(self, account: Account, **state: str) -> str:
        """Lead to its samples, or to its whole slice if none is to blame."""
        if not account.culprits:
            return _slice(account.benchmark.name, account.part)
        return link(blame=self._keys[account], **state)

    def sample(self, account: Account, name: str) -> str:
        return self.account(account, of=account.benchmark.name, sample=name)

    def gate(self, gate: Gate) -> str:
        account = self._of_gates.get(gate.id)
        return self.account(account) if account else _slice(gate.benchmark, gate.slice)


def _slice(benchmark: str, part: tuple[str, str] | None) -> str:
    return link(benchmark=benchmark, **({"slice": "=".join(part)} if part else {}))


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
