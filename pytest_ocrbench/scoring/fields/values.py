"""When two values are equal, and the rules by which a user loosens that for chosen paths."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from pytest_ocrbench.errors import OptionError, unknown
from pytest_ocrbench.files import fold
from pytest_ocrbench.scoring.fields import USUAL_STEPS
from pytest_ocrbench.scoring.fields.parsing import Address
from pytest_ocrbench.scoring.normalize import STEPS, apply_steps, pick_steps, replacer, unicode_form

_SPACES, _DECIMAL_COMMA, _ORDERED = "spaces", "decimal-comma", "ordered"
_PLAIN_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
"""A leading zero is part of a code, as in 007."""
_WITH_A_COMMA = re.compile(r"-?(?:[1-9][0-9]{0,2}(?:[. ][0-9]{3})+|0|[1-9][0-9]*)(?:,[0-9]+)?")
_BETWEEN_RULES = re.compile(r",(?=[^,%]*(?::|,|$))")
"""A date's format may hold a comma too."""
_RULE = re.compile(r"(.+?)\s*:\s*(%.*|[\w-]+)")
_ISO_DATE = "%Y-%m-%d"


class Value(NamedTuple):
    """A leaf that is not blank."""

    kind: str
    key: str
    """Equal values have the same kind and key."""
    spelling: str
    """Of a string that spells a number. It equals that number, but no other spelling of it."""
    text: str
    """As it was written."""

    def equals(self, other: Value) -> bool:
        spellings = {self.spelling, other.spelling} - {""}
        return (self.kind, self.key) == (other.kind, other.key) and len(spellings) < 2


@dataclass(frozen=True, eq=False)
class Field:
    """How the leaves or rows at one address are read. `Rules` makes one for each address."""

    address: Address
    path: str
    is_ignored: bool
    is_a_list: bool
    """A lone value or object counts as a list of one."""
    is_ordered: bool
    steps: list[str]
    has_free_spaces: bool
    has_a_decimal_comma: bool
    date_formats: list[str]


class Rules:
    def __init__(
        self,
        normalize: str | Iterable[str] | None,
        equivalences: Mapping[str, str] | None,
        ignore_fields: str | Iterable[str],
        field_rules: str,
        lists: Collection[str],
    ) -> None:
        self.steps = pick_steps(normalize, USUAL_STEPS)
        self._replace, self._lists = replacer(equivalences or {}), lists
        names = ignore_fields.split(",") if isinstance(ignore_fields, str) else ignore_fields
        self.ignored = [name.strip() for name in names if name.strip()]
        self.rules = [_rule(one) for one in _BETWEEN_RULES.split(field_rules) if one.strip()]
        self.fields: dict[Address, Field] = {}
        """Those that it was asked for so far."""

    def field(self, parent: Field | None, key: str) -> Field:
        address = *(parent.address if parent else ()), unicode_form("NFC", key)
        if address not in self.fields:
            path = ".".join(address)
            if not path.isprintable():  # It names a score, which goes into XML and terminals.
                path = repr(path)[1:-1]
            rules = [rule for named, rule in self.rules if covers(named, path)]
            self.fields[address] = Field(
                address=address,
                path=path,
                is_ignored=any(covers(named, path) for named in self.ignored),
                is_a_list=path in self._lists,
                is_ordered=_ORDERED in rules,
                steps=[step for step in STEPS if step in self.steps or step in rules],
                has_free_spaces=_SPACES in rules,
                has_a_decimal_comma=_DECIMAL_COMMA in rules,
                date_formats=[rule for rule in rules if rule.startswith("%")],
            )
        return self.fields[address]

    def value(self, field: Field, given: str | float | None) -> Value | None:
        """Return None for a blank."""
        if given is None:
            return None
        written = given if isinstance(given, str) else json.dumps(given)
        plain = " ".join(written.split())
        if field.date_formats and (date := _date(plain, field.date_formats)):
            return Value("date", date, "", written)
        if isinstance(given, bool):
            return Value("boolean", written, "", written)
        if not isinstance(given, str):
            return Value("number", _shortest(f"{Decimal(written):f}"), "", written)
        if field.has_a_decimal_comma and (number := _with_a_point(plain)):
            return Value("number", _shortest(number), "", given)
        text = apply_steps(self._replace(given), field.steps)
        if field.has_free_spaces:
            text = "".join(text.split())
        if not text:
            return None
        if _PLAIN_DECIMAL.fullmatch(text):
            return Value("number", _shortest(text), text, given)
        return Value("string", text, "", given)


def covers(named: str, path: str) -> bool:
    """A path that the user names stands for all below it too, and * for every one."""
    return named == "*" or fold(f"{path}.").startswith(fold(f"{named}."))


def _rule(typed: str) -> tuple[str, str]:
    if (found := _RULE.fullmatch(typed.strip())) is None:
        raise OptionError(
            f'field_rules: "{typed.strip()}" is not PATH:RULE. Write it as in '
            "company:case,date:%d/%m/%Y."
        )
    path, rule = found.groups()
    if rule.startswith("%"):
        if not _date(datetime(2001, 2, 3).strftime(rule), [rule]):
            raise OptionError(f'field_rules: no date fits "{rule}". Write one such as %d/%m/%Y.')
        return path, rule
    rule, known = rule.lower().replace("_", "-"), [*STEPS, _SPACES, _DECIMAL_COMMA, _ORDERED]
    if rule not in known:
        hint = "A date's rule is its format, such as %d/%m/%Y."
        raise OptionError(f"field_rules: {unknown('rule', rule, known)} {hint}")
    return path, rule


def _shortest(decimal: str) -> str:
    short = decimal.rstrip("0").rstrip(".") if "." in decimal else decimal
    return "0" if short == "-0" else short


def _with_a_point(text: str) -> str:
    if _WITH_A_COMMA.fullmatch(text):
        return re.sub("[. ]", "", text).replace(",", ".")
    return text if _PLAIN_DECIMAL.fullmatch(text) else ""


def _date(text: str, formats: list[str]) -> str:
    for form in (*formats, _ISO_DATE):
        with suppress(ValueError, re.error):
            return datetime.strptime(text, form).isoformat()
    return ""
