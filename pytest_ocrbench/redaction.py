"""Keeps secrets out of what is printed and stored.

No list of suspicious names is complete. So a value is hidden unless it is known to be harmless.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "<hidden>"

_NUMBER = r"[-+]?(\d{1,9}(\.\d{0,17})?|\.\d{1,17})(e[-+]?\d{1,3})?"
_PLAIN = re.compile(rf"(?i){_NUMBER}|on|off|true|false|yes|no|")
_LOGIN = re.compile(r"(?i)(api_?key|secret|password)$")
_SAYS_SECRET = re.compile(r"(?i)key|token|secret|passw|auth|credential")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s@]+@")
_PASSWORD = re.compile(
    r"""(?i)://[^/\s@:]*:([^/\s@]+)@|(?:key|token|secret|passw\w*)=([^\s&;,'"]+)"""
)
_QUOTED = re.compile(r"'([^']+)'")
_TOKEN = re.compile(r"[\w.+~%-]{6,}")
_SHORTEST = 6
"""A shorter value, such as cuda or eng, is hidden in a text only if its name says secret."""


def says_secret(name: str) -> bool:
    return _SAYS_SECRET.search(name) is not None


def is_login(key: str) -> bool:
    """Tell an option that lets one in, and so has no say in the answers."""
    return _LOGIN.search(key) is not None


class Secrets:
    """The values of a model's options, apart from those that we know and plain numbers."""

    def __init__(
        self, options: Mapping[str, str] | None = None, known: Collection[str] = ()
    ) -> None:
        self._known = known
        self._parts = {
            part: f"<hidden {key}>"
            for key, value in (options or {}).items()
            if self.hides(key, value)
            for part in _parts(value, 3 if says_secret(key) else _SHORTEST)
        }

    def hides(self, key: str, value: str) -> bool:
        if key in self._known:
            return False
        if _PLAIN.fullmatch(value.strip()):  # A PIN is a number too.
            return bool(value) and key.lower().endswith(("key", "token", "secret", "password"))
        return any(_strings(value))

    def stored(self, key: str, value: str) -> str:
        """Return the value, or a mark that shows when it changes."""
        if not self.hides(key, value):
            return value
        return "<set>" if is_login(key) else f"<set {_mark(key, value)}>"

    def in_command(self, command: str) -> str:
        def hidden(word: str) -> str:
            start, _, pairs = word.partition("=")
            if start in ("--ocr-model-option", "ocr_model_option"):
                return f"{start}=" + "\n".join(map(self._typed, pairs.split("\n")))
            # Any other value of -o, such as addopts, may hold them too.
            return word if word.startswith("-") or not pairs else f"{start}={self.scrub(pairs)}"

        return shlex.join(map(hidden, shlex.split(command)))

    def _typed(self, pair: str) -> str:
        key, _, value = pair.partition("=")
        return f"{key}={HIDDEN}" if self.hides(key.strip().replace("-", "_"), value) else pair

    def scrub(self, text: str) -> str:
        """Take them out of a text of other people's code, and the environment's values too."""
        found = {**_variables_in(text), **{s: name for s, name in self._parts.items() if s in text}}
        if found:
            longest_first = sorted(found, key=len, reverse=True)
            # A short one counts only as a word of its own.
            forms = (re.escape(s) if len(s) > 5 else rf"\b{re.escape(s)}\b" for s in longest_first)
            text = re.sub("|".join(forms), lambda secret: found[secret[0]], text)
        return _USER_IN_URL.sub(f"{HIDDEN}@", text)


def _variables_in(text: str) -> dict[str, str]:
    """A variable's name tells the user as much as its value would. Paths stay."""
    found = {}
    for name, value in os.environ.items():
        parts = _passwords(value) | ({value.strip()} if len(value.strip()) >= 12 else set())
        parts |= _parts(value, _SHORTEST) if says_secret(name) else set()
        for part in parts:
            if part in text and not os.path.exists(value.split(os.pathsep)[0]):  # noqa: PTH110
                found[part] = f"${name}"
    return found


def _strings(value: str) -> Iterator[str]:
    """Give the strings in a JSON object or list, or else the value itself."""
    parsed: list[Any] = [value]
    with suppress(ValueError, RecursionError):
        parsed = [json.loads(value)] if value.lstrip().startswith(("{", "[")) else parsed
    while parsed:
        one = parsed.pop()
        if isinstance(one, dict | list):
            parsed += one.values() if isinstance(one, dict) else one
        elif not (one is None or _PLAIN.fullmatch(str(one))):
            yield str(one)


def _parts(value: str, shortest: int) -> set[str]:
    """An error may show any piece alone, such as the token after "Bearer" or in a URL's path."""
    parts = {value.strip(), *_strings(value), *_QUOTED.findall(value)}
    parts |= {words[1] for words in map(str.split, parts) if len(words) == 2}
    parts |= {word for word in _TOKEN.findall(value) if len(word) > 15 or _is_mixed(word)}
    parts = {part for part in parts if len(part) >= shortest} | _passwords(value)
    return {form for p in parts for form in (p, unquote(p), quote(p, safe=""), repr(p)[1:-1])}


def _passwords(value: str) -> set[str]:
    return {word for found in _PASSWORD.findall(value) for word in found if len(word) > 2}


def _is_mixed(word: str) -> bool:
    return any(map(str.isdigit, word)) and any(map(str.isalpha, word))


@lru_cache
def _mark(key: str, value: str) -> str:
    """The hash is slow and short, so that it is of little use for guessing a password."""
    secret, salt = (text.encode(errors="backslashreplace") for text in (value, f"ocrbench {key}"))
    return hashlib.pbkdf2_hmac("sha256", secret, salt, 100_000).hex()[:6]
