"""What a server says of itself under /models, and what follows from the program that it is."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import openai

from pytest_ocrbench.models.server.refusals import is_temporary

_SECONDS = 5.0
_ANSWER_TO_ANY_NAME = ("sglang", "llamacpp")
_PENALTY_FIELDS = {
    "vllm": "repetition_penalty",
    "sglang": "repetition_penalty",
    "llamacpp": "repeat_penalty",
}


@dataclass(frozen=True)
class Listing:
    names: Sequence[str] = ()
    """What it serves, if it would answer to any name. Other servers refuse a wrong name
    themselves, and may not list every name that they take."""
    no_penalty: Mapping[str, float] = field(default_factory=dict)
    """Request fields without which it takes a repetition penalty from the checkpoint. Hosted APIs
    refuse fields that they don't know, so these go only to the programs that have them."""
    adapters: Mapping[str, str] = field(default_factory=dict)
    """SGLang's, each with the name that applies it. To its own name, the base answers."""

    def fields_beside(self, users: Collection[str]) -> dict[str, float]:
        """Return what we add to a request that has the user's fields."""
        return {name: value for name, value in self.no_penalty.items() if name not in users}


def read_listing(api: openai.OpenAI) -> Listing | None:
    """Return None if the server can't say just now. One that has no listing gives an empty one."""
    try:
        reply = api.models.with_raw_response.list(timeout=_SECONDS).http_response
        return _from_cards(reply.json()["data"])
    except openai.APIError as error:
        may_recover = is_temporary(error) or getattr(error, "status_code", None) == 500
        return None if may_recover else Listing()
    except (ValueError, LookupError, TypeError, RecursionError):
        return Listing()


def _from_cards(cards: Any) -> Listing:
    names: list[str] = []
    no_penalty, adapters = {}, {}
    for card in cards:
        program = str(card["owned_by"])
        if program in _ANSWER_TO_ANY_NAME:
            names += map(str, (card["id"], *(card.get("aliases") or ())))
        if program in _PENALTY_FIELDS:
            no_penalty[_PENALTY_FIELDS[program]] = 1.0
        if program == "sglang" and card.get("parent"):
            adapters[str(card["id"])] = f"{card['parent']}:{card['id']}"
    return Listing(list(dict.fromkeys([*names, *adapters.values()])), no_penalty, adapters)
