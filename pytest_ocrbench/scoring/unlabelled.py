"""The scorers of `truth=none`. They take the options of `text` and `json`, and have no gold."""

from __future__ import annotations

from typing import Any, ClassVar

from pytest_ocrbench.records import USABLE, Metric
from pytest_ocrbench.scoring.base import Compared, Measured, WithoutGold
from pytest_ocrbench.scoring.fields import UNREAD, VALID_JSON, VALID_SCHEMA
from pytest_ocrbench.scoring.fields.scorer import Fields
from pytest_ocrbench.scoring.text import Text

_USABLE = Metric(
    USABLE,
    True,
    "without ground truth: share of answers that are not empty, looping, refused, cut or invalid",
    yes_or_no=True,
)


class UnlabelledText(WithoutGold, Text):
    METRICS = (_USABLE,)
    COMPARES_TEXTS = False


class UnlabelledRecord(Fields):
    METRICS = (_USABLE, VALID_JSON, VALID_SCHEMA)
    FLAGS: ClassVar[dict[str, str]] = {flag: Fields.FLAGS[flag] for flag in UNREAD}

    def prepare(self, prediction: str, gold: Any) -> Compared:
        return Compared(None, None, parsed=self.read(prediction))

    def measure(self, compared: Compared) -> Measured:
        answer, row = compared.parsed
        whole = super().measure(Compared(None, None, parsed=answer))
        is_empty = not (answer.unread or row.leaves or row.lists)
        scores = {name: whole.scores[name] for name in (VALID_JSON.name, VALID_SCHEMA.name)}
        return Measured(scores, flags=["empty"] if is_empty else whole.flags, hint=whole.hint)

    @classmethod
    def draft(cls, gold: Any) -> str:
        return ""
