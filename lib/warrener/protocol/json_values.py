"""Where msgspec's JSON differs from what a user of `json.dumps` expects.

msgspec refuses some keys and subclasses that `json.dumps` takes, and writes NaN and the
infinities as null.
"""

import json
import math
import re
from contextlib import suppress
from typing import Any

import msgspec

# In MessagePack: the marker of a float, then an exponent with every bit set.
_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")


def base_value(value: Any) -> str | int | float | None:
    """Convert an instance of a subclass, such as NumPy's `float64` or Django's `SafeString`."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    return float.__float__(value) if isinstance(value, float) else None


def with_text_keys(plain: Any) -> Any:
    """Convert the keys that msgspec refuses, such as None and True, as `json.dumps` does."""
    if isinstance(plain, dict):
        return {_text_key(key): with_text_keys(item) for key, item in plain.items()}
    return [with_text_keys(item) for item in plain] if isinstance(plain, list | tuple) else plain


def check_finite(value: Any) -> None:
    """Raise ValueError, naming the place, if the value holds NaN or an infinity."""
    # Searching its MessagePack clears nearly every value, far faster than a walk in Python.
    with suppress(OverflowError):  # MessagePack has no integers past 64 bits.
        if not _NON_FINITE.search(_pack(value)):
            return
    _walk(msgspec.to_builtins(value, enc_hook=_expose_floats), "$")


def _text_key(key: Any) -> Any:
    if key is None or isinstance(key, bool):
        return json.dumps(key)
    return base_value(key) if isinstance(key, str) else key


def _walk(plain: Any, path: str) -> None:
    if isinstance(plain, float) and not math.isfinite(plain):
        raise ValueError(f"`{path:.200}` is {plain}, which JSON lacks. Send None or text instead")
    if isinstance(plain, dict):
        for key, item in plain.items():
            _walk(item, f"{path}.{key}")
    elif isinstance(plain, list | tuple):
        for index, item in enumerate(plain):
            _walk(item, f"{path}[{index}]")


def _expose_floats(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        return base_value(value)
    # A pydantic model can be set to write such numbers as text, which it also reads back.
    return None if value.model_config.get("ser_json_inf_nan") == "strings" else value.model_dump()


_pack = msgspec.msgpack.Encoder(enc_hook=_expose_floats).encode
