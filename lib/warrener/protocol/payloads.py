"""Payloads to JSON and back, within the limits on size and nesting."""

import codecs
import gc
import re
from array import array
from itertools import accumulate
from typing import Any, Generic, TypeVar

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol import binary
from warrener.protocol.json_values import base_value, check_finite, with_text_keys

T = TypeVar("T")

MAX_SIZE = 64 * 2**20
MAX_DEPTH = 256

_LARGE = 2**20
_LEVELS_REMOVED = 4
_ESCAPE = re.compile(
    rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>ud[89a-f][0-9a-f]{2})|\\)", re.I
)
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def _dump_other(value: Any) -> Any:
    """msgspec calls this for any type that it does not know, such as a pydantic model."""
    if (base := base_value(value)) is not None:
        return base
    if not hasattr(value, "model_dump_json"):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    text = value.model_dump_json(by_alias=True)
    if "NaN" in text or "Infinity" in text:  # A model can be set to write these bare.
        check_finite(value)
    return msgspec.Raw(text)


def _load_model(model: Any, value: Any) -> Any:
    if not hasattr(model, "model_validate_json"):
        raise TypeError(f"{model} has no JSON form")
    try:
        return model.model_validate_json(_encoder.encode(value))
    except ValueError as error:
        # Pydantic's message quotes the input, which may hold secrets.
        errors = error.errors(include_input=False)  # type: ignore[attr-defined]
        places = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors)
        raise ValueError("; ".join(places)) from None


_encoder = msgspec.json.Encoder(enc_hook=_dump_other)


def encode(payload: Any) -> bytes:
    try:
        try:
            body = _encoder.encode(payload)
        except TypeError:  # It may have None, True or False as a key.
            plain = msgspec.to_builtins(payload, builtin_types=[msgspec.Raw], enc_hook=_dump_other)
            body = _encoder.encode(with_text_keys(plain))
        if b"null" in body:  # NaN and the infinities are written so too.
            check_finite(payload)
    except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidTaskError(f"the payload cannot be written as JSON: {error}") from None
    check_limits(body)
    return body


class Decoder(Generic[T]):
    """Reads a body as `payload_type`, or says why it is not one."""

    def __init__(self, payload_type: Any = Any) -> None:
        self._type = payload_type
        self._decode = msgspec.json.Decoder(payload_type, dec_hook=_load_model).decode

    def __call__(self, body: bytes) -> T:
        payload: T
        if type(body) is binary.Binary:
            payload = binary.decode(body, self._type)
            return payload
        check_limits(body)
        try:
            try:
                payload = self._decode(body) if len(body) < _LARGE else self._decode_large(body)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                payload = self._decode(repair_json(body))
        except msgspec.ValidationError as error:
            raise InvalidTaskError(f"the body does not fit the task's type: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause = error if body.strip() else "it is empty"
            raise InvalidTaskError(f"the body is not JSON in UTF-8: {cause}") from None
        return payload

    def _decode_large(self, body: bytes) -> Any:
        """Pause the garbage collector, which in Python 3.11 keeps rescanning the growing value."""
        if not gc.isenabled():
            return self._decode(body)
        gc.disable()
        try:
            return self._decode(body)
        finally:
            gc.enable()


def check_limits(body: bytes) -> None:
    if len(body) > MAX_SIZE:
        raise InvalidTaskError(f"the body has {len(body):,} bytes; the limit is {MAX_SIZE:,}")
    marks = body.translate(_BRACKETS_AS_STEPS, _NOT_STRUCTURE)
    # Most bodies have too few brackets to be worth measuring.
    if len(marks) > MAX_DEPTH and _is_too_deep(_steps_outside_strings(body, marks)):
        raise InvalidTaskError(f"the body is nested more than {MAX_DEPTH} levels deep")


def _steps_outside_strings(body: bytes, marks: bytes) -> bytes:
    if b"\\" in body:
        unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = unescaped.translate(_BRACKETS_AS_STEPS, _NOT_STRUCTURE)
    steps = marks.translate(None, b'"')
    if 2 * marks.count(b'""') == len(marks) - len(steps):  # no string holds a bracket
        return steps
    return b"".join(marks.replace(b'""', b"").split(b'"')[::2])


def _is_too_deep(steps: bytes) -> bool:
    """Each pass removes the innermost level of brackets, which leaves far fewer to count."""
    room = MAX_DEPTH
    while len(steps) > room > MAX_DEPTH - _LEVELS_REMOVED:
        steps, room = steps.replace(b"\x01\xff", b""), room - 1
    if len(steps) <= room:
        return False
    return b"\x01" * (room + 1) in steps or max(accumulate(array("b", steps))) > room


def repair_json(body: bytes) -> bytes:
    """Drop the byte order mark that Windows adds, and replace JavaScript's lone surrogates."""
    return _ESCAPE.sub(
        lambda escape: rb"\ufffd" if escape["lone"] else escape[0],
        body.removeprefix(codecs.BOM_UTF8),
    )
