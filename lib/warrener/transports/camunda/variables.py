"""Camunda's typed variables, to and from Python's values."""

import base64
import dataclasses
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from warrener.bpmn import Variable
from warrener.errors import InvalidTaskError
from warrener.protocol import payloads

_MAX_STRING = 4000  # UTF-16 units; the engine's column

_from_json: payloads.Decoder[Any] = payloads.Decoder()


def read(variables: Mapping[str, Any] | None) -> dict[str, Any]:
    """Convert variables to JSON types, as a worker would get from any other platform."""
    return {name: _plain(variable) for name, variable in (variables or {}).items()}


def write(value: Any) -> dict[str, Any]:
    """Each field of an object is a variable. Any other value is the variable `result`."""
    written = {}
    for name, field in _fields(value).items():
        try:
            written[str(name)] = msgspec.to_builtins(_typed(field))
        except (InvalidTaskError, TypeError) as error:
            raise InvalidTaskError(f"the variable {name!r:.80} cannot be set: {error}") from None
    return written


def _plain(variable: Mapping[str, Any]) -> Any:
    value, info = variable.get("value"), variable.get("valueInfo") or {}
    kind = (variable.get("type") or "").lower()
    if kind == "file":  # the engine sends no content
        return {"filename": info.get("filename"), "mimetype": info.get("mimeType")}
    if isinstance(value, str):
        with suppress(ValueError, InvalidTaskError):  # on failure, the worker gets the text
            if kind == "date":
                return datetime.fromisoformat(value).isoformat()
            if kind == "json" or info.get("serializationDataFormat") == "application/json":
                return _from_json(value.encode())
    return value


def _fields(value: Any) -> Mapping[Any, Any]:
    match value:
        case None:
            return {}
        case Mapping():
            return value
        case msgspec.Struct() if not isinstance(value, Variable):
            fields = msgspec.structs.fields(value)
            named = {each.encode_name: getattr(value, each.name) for each in fields}
            return {name: field for name, field in named.items() if field is not msgspec.UNSET}
        case msgspec.Raw():
            return _fields(_from_json(bytes(value)))
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return value.model_dump(by_alias=True) if hasattr(value, "model_dump") else {"result": value}


def _typed(value: Any) -> Variable:
    match value:
        case Variable():
            return value
        case datetime():
            moment = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
            text = moment.isoformat(timespec="milliseconds").removesuffix("+00:00")
            return Variable(f"{text}+0000", "Date")
        case bytes() | bytearray():
            return Variable(base64.b64encode(value).decode(), "Bytes")
        case float() if not math.isfinite(value):
            raise InvalidTaskError(f"JSON has no {value}")
    json = payloads.encode(value)
    match plain := _from_json(json):  # an enum, a UUID or a Decimal is a scalar by now
        case None:
            return Variable(None, "Null")
        case bool():
            return Variable(plain, "Boolean")
        case int() if -(2**63) <= plain < 2**63:
            return Variable(plain, "Integer" if -(2**31) <= plain < 2**31 else "Long")
        case int():
            raise InvalidTaskError("a Long has 64 bits; return the number as text")
        case float():
            return Variable(plain, "Double")
        case str() if len(plain.encode("utf-16-le")) // 2 > _MAX_STRING:
            raise InvalidTaskError(
                f"a String has at most {_MAX_STRING:,} characters; return bytes or a list"
            )
        case str():
            return Variable(plain, "String")
    return Variable(json.decode(), "Json")
