"""What a server says of itself under /models, and what follows from the program that it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import openai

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


def read_listing(api: openai.OpenAI) -> Listing | None:
    try:
        reply = api.models.with_raw_response.list(timeout=_SECONDS).http_response
        cards = [(str(card["owned_by"]), card) for card in reply.json()["data"]]
        names = [
            str(name)
            for program, card in cards
            if program in _ANSWER_TO_ANY_NAME
            for name in (card["id"], *(card.get("aliases") or ()))
        ]
    except (openai.APIError, ValueError, LookupError, TypeError, RecursionError):
        return None
    penalties = [_PENALTY_FIELDS[program] for program, _ in cards if program in _PENALTY_FIELDS]
    return Listing(list(dict.fromkeys(names)), dict.fromkeys(penalties, 1.0))
