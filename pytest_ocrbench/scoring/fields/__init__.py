"""JSON records, scored field by field. Their metrics are here, to be listed without the scorer.

A *leaf* is one value. Its *address* is the keys that lead to it, whatever rows it lies in, and its
*path* is those keys with dots between them. A *field* is all the leaves of one path.
"""

from __future__ import annotations

from collections.abc import Iterable

from pytest_ocrbench.records import Metric

RECORD = "json-record"
"""The scorer's name in run files."""
FIELD = "field:"
USUAL_STEPS = ("nfc", "whitespace")

FIELDS = Metric("fields", True, "right leaves over all that gold or answer fills", pooled=True)
VALID_JSON = Metric(
    "valid_json", True, "share of answers that are JSON", yes_or_no=True, partial=True
)
VALID_SCHEMA = Metric(
    "valid_schema", True, "share of answers that fit the schema", yes_or_no=True, partial=True
)
RECORD_METRICS = (
    FIELDS,
    Metric("field_precision", True, "right leaves over the answer's", pooled=True),
    Metric("field_recall", True, "right leaves over the gold's", pooled=True),
    Metric("not_invented", True, "an answer's leaves that the gold fills too; mean", partial=True),
    Metric("exact_match", True, "share of answers that equal the gold", yes_or_no=True),
    VALID_JSON,
    VALID_SCHEMA,
)

OPTIONS = {
    "schema": "a file with the records' JSON Schema, for the prompt and valid_schema",
    "ignore_fields": "paths of records that are not scored, such as id,items.sku",
    "field_rules": "how paths are compared, such as company:case,date:%d/%m/%Y,items:ordered",
}

FIELD_FLAGS = {
    "missing": "The answer leaves a field blank that the gold fills.",
    "invented": "The answer fills a field that the gold leaves blank.",
    "wrong_row": "A value of the gold stands in another row.",
    "wrong_field": "A value of the gold stands in another field.",
    "conflict": "Two pages of a document give a field different values, so it counts as wrong.",
    "too_large": "The record is past a limit of depth or size, and was not compared.",
}
UNREAD = ("invalid_json", "too_large")
"""The faults of the leaves that an answer lacks because it could not be read."""


def field_metrics(paths: Iterable[str]) -> list[Metric]:
    about = "fields, for this path alone"
    return [Metric(FIELD + p, True, about, pooled=True, partial=True, path=p) for p in paths]
