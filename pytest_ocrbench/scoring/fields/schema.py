"""A user's JSON Schema: reading it, and holding a record to it."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.files import MEGABYTE, read_text
from pytest_ocrbench.scoring.fields.parsing import Record, parse_record, past_a_limit

_SAYS_SOMETHING = {"type", "properties", "$ref", "allOf", "anyOf", "oneOf", "required"}
"""To JSON Schema, any other object, such as an example record, is a schema that all would fit."""


def read_schema(path: Path) -> Record:
    try:
        schema = parse_record(read_text(path, MEGABYTE), is_gold=True)
        if isinstance(schema, list) or _SAYS_SOMETHING.isdisjoint(schema):
            raise ValueError('it has no "type" and no "properties"')
        if why := past_a_limit(schema, times=4):
            raise ValueError(why)
        _kind(schema).check_schema(schema)
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        for reference in _references(schema):
            resolver.lookup(reference)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: not a JSON Schema ({error}). Mend it there.") from None
    except SchemaError as error:
        why = f"{error.json_path}: {error.message[:200]}"
        raise InputError(f"{path}: not a valid JSON Schema ({why}). Mend it there.") from None
    except Unresolvable:
        raise InputError(
            f'{path}: the "$ref" to {reference} leads to nothing in this file, and no other is '
            'read. Put what it means under "$defs".'
        ) from None
    return schema


def misfit(record: Record | list[Any], schema: Record) -> str:
    """Name the first place where a record breaks the schema, if it does."""
    error = next(_validator(json.dumps(schema)).iter_errors(record), None)
    return f"{error.json_path}: {error.message[-200:]}" if error else ""


@lru_cache(maxsize=8)
def _validator(text: str) -> Any:
    schema = json.loads(text)
    kind = validators.extend(_kind(schema), {"multipleOf": _multiple_of})
    schema.pop("$schema", None)  # A reference to the root would choose the plain kind again.
    return kind(schema, registry=Registry())  # The usual registry would fetch from the web.


def _multiple_of(validator: Any, step: float, value: Any, schema: Record) -> Iterator[Exception]:
    """JSON's numbers are decimal. To jsonschema's floats, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and (
        abs(value) == math.inf or Fraction(str(value)) % Fraction(str(step))
    ):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _kind(schema: Record) -> Any:
    return validators.validator_for(schema, default=Draft202012Validator)


def _references(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for inner in part.values() if isinstance(part, dict) else part:
        if isinstance(inner, dict | list):
            yield from _references(inner)
