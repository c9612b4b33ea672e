"""Values that hold bytes or NumPy arrays, as MessagePack. Nothing is ever pickled."""

import gc
import io
from importlib import import_module
from typing import Any, get_origin

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol.json_values import base_value, check_finite, with_text_keys

_ARRAY = 1  # our extension type: an array in NumPy's .npy format
_BYTES = (bytes, bytearray, memoryview)
_BINARY = frozenset((*_BYTES, msgspec.msgpack.Ext))


class Binary(bytes):
    """Marks a body as MessagePack instead of JSON."""


def simplify(value: Any) -> Any:
    """Convert a value to JSON's types, but keep its bytes and arrays."""
    try:
        return _to_builtins(value, str_keys=True)
    except TypeError:  # It may have None, True or False as a key.
        return _to_builtins(with_text_keys(_to_builtins(value, str_keys=False)), str_keys=True)


def is_in(simple: Any) -> bool:
    """Whether a simplified value holds bytes or an array at any depth."""
    level = [simple]
    while level and _BINARY.isdisjoint(map(type, level)):
        level = gc.get_referents(*level)  # This lists every container's items at C speed.
    return bool(level)


def encode(simple: Any) -> bytes:
    return msgspec.msgpack.encode(simple)


def decode(body: bytes, as_type: Any) -> Any:
    try:
        value = msgspec.msgpack.decode(body, ext_hook=_read_array)
        return msgspec.convert(value, as_type, str_keys=True, dec_hook=_convert)
    except (ValueError, msgspec.DecodeError) as error:
        raise InvalidTaskError(f"the value does not fit the task's type: {error}") from None


def _to_builtins(value: Any, str_keys: bool) -> Any:
    return msgspec.to_builtins(value, builtin_types=_BINARY, str_keys=str_keys, enc_hook=_simplify)


def _simplify(value: Any) -> Any:
    if (base := base_value(value)) is not None:
        return base
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    if hasattr(value, "model_dump"):
        check_finite(value)  # Pydantic may turn such a number into None.
        return value.model_dump(mode="json", by_alias=True)
    if type(value).__module__ == "numpy":
        numpy = import_module("numpy")
        if isinstance(value, numpy.ndarray):
            numpy.save(file := io.BytesIO(), value, allow_pickle=False)
            return msgspec.msgpack.Ext(_ARRAY, file.getvalue())
        if isinstance(value, numpy.generic):
            return value.item()
    raise TypeError(f"{type(value).__name__} is not JSON, bytes or a NumPy array")


def _read_array(_code: int, data: memoryview) -> Any:
    return import_module("numpy").load(io.BytesIO(data), allow_pickle=False)


def _convert(wanted: Any, value: Any) -> Any:
    if hasattr(wanted, "model_validate"):
        try:
            return wanted.model_validate(value)
        except ValueError:  # Pydantic's message quotes the input, which may hold secrets.
            raise ValueError(f"Expected a valid `{wanted.__name__}`") from None
    if not isinstance(value, get_origin(wanted) or wanted):
        raise TypeError(f"Expected `{wanted.__name__}`, got `{type(value).__name__}`")
    return value
