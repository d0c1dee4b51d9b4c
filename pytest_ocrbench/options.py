"""KEY=VALUE settings of a model or a benchmark, read with their types."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pytest_ocrbench.errors import InputError, OptionError, unknown

_SWITCHES = dict.fromkeys(("on", "true", "yes", "1"), True) | dict.fromkeys(
    ("off", "false", "no", "0"), False
)


def as_text(value: object) -> str:
    """Write a Python value as it would be typed after KEY=."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


@dataclass(frozen=True)
class Options:
    values: Mapping[str, str] = field(default_factory=dict)
    flag: str = "--ocr-option"
    """The command-line flag to name in errors."""

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def text(self, key: str, default: str = "") -> str:
        return self.values.get(key, default)

    def integer(self, key: str, default: int, minimum: int = 1) -> int:
        if key not in self.values:
            return default
        try:
            value = int(self.values[key])
        except ValueError:
            value = minimum - 1
        if value < minimum:
            raise self.refuse(key, f"expected a whole number of at least {minimum}.")
        return value

    def number(self, key: str, default: float) -> float:
        if key not in self.values:
            return default
        try:
            value = float(self.values[key])
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise self.refuse(key, "expected a number above 0, such as 1.5.")
        return value

    def switch(self, key: str, default: bool) -> bool:
        return _SWITCHES[self.choice(key, _SWITCHES, "on" if default else "off")]

    def choice(self, key: str, known: Collection[str], default: str) -> str:
        """Return one of `known`, in whatever letter case it was typed."""
        return self._match(key, self.values[key], known) if key in self.values else default

    def choices(self, key: str, known: Collection[str], default: Collection[str]) -> list[str]:
        """Return a comma-separated selection from `known`, in the order of `known`."""
        if key not in self.values:
            return [name for name in known if name in default]
        chosen = {self._match(key, given, known) for given in self.names(key)}
        if not chosen:
            raise self.refuse(key, f"name at least one of {', '.join(known)}.")
        return [name for name in known if name in chosen]

    def encoding(self, key: str) -> str:
        """Return the name of a text encoding, or "" for none."""
        try:
            if name := self.text(key).strip():
                b"\0\0\0\0".decode(name)
        except (LookupError, ValueError):
            raise self.refuse(key, "expected an encoding, such as cp1252 or gbk.") from None
        return name

    def names(self, key: str) -> list[str]:
        return [name.strip() for name in self.text(key).split(",") if name.strip()]

    def refuse(self, key: str, why: str, may_be_secret: bool = False) -> InputError:
        value = "" if may_be_secret else f"={self.text(key)}"
        return OptionError(f"{self.flag} {key}{value}: {why}")

    def _match(self, key: str, given: str, known: Collection[str]) -> str:
        for name in known:
            if name.casefold() == given.strip().casefold():
                return name
        raise self.refuse(key, unknown("value", given, known))
