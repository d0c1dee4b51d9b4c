"""Tells the model that was asked for from another one, by the name in a server's reply."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_ocrbench.models.base import Spec

# `transformers serve` adds @main to a repository, before any file, and Ollama adds :latest.
_IMPLIED = re.compile(r"@main(?=:|$)|:latest$")
# A date has its year: ckpt-1010 is not ckpt as of October 10.
_DATE = re.compile(r"[-@]20\d\d(-?)(0[1-9]|1[0-2])\1(0[1-9]|[12]\d|3[01])$")


@dataclass(frozen=True)
class Names:
    asked: str
    aliases: Sequence[str] = ()
    """Other names of the same weights, on the user's word."""

    @classmethod
    def of(cls, spec: Spec) -> Names:
        return cls(spec.target, spec.options.names("served_as"))

    def include(self, served: str | None) -> bool:
        """A reply that names no model names no other one."""
        return not served or any(_is_same(name, served) for name in (self.asked, *self.aliases))


def snapshots_among(served: Iterable[str | None]) -> list[str]:
    """Return one name for each date. Each passes for the undated name, but not for the others."""
    dated = filter(None, (_DATE.search(_IMPLIED.sub("", name)) for name in set(served) if name))
    by_date = {re.sub(r"\D", "", date[0]): date.string for date in dated}
    return sorted(by_date.values())


def _is_same(asked: str, served: str) -> bool:
    asked, served = (_IMPLIED.sub("", name).casefold() for name in (asked, served))
    if served == asked:
        return True
    undated = _DATE.sub("", served)
    return undated != served and undated == asked.removesuffix("-latest")
