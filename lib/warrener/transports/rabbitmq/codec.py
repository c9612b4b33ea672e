"""Reads and writes a message's properties.

pamqp raises on a timestamp in microseconds or an id that is not UTF-8, and would do so again at
every redelivery. It also rounds floats and refuses bytes, which would spoil a copy.
"""

import struct
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pamqp import decode, encode
from pamqp.commands import Basic

_LENGTH = struct.Struct(">I")
_YEAR_2106 = 2**32
_PROPERTIES = [
    (name, Basic.Properties.flags[name], Basic.Properties.amqp_type(name))
    for name in Basic.Properties.attributes()
]


def read_properties(data: bytes) -> Basic.Properties:
    properties, flags, at = Basic.Properties(), int.from_bytes(data[:2]), 2
    for name, flag, kind in _PROPERTIES:
        if flags & flag:
            used, value = _PROPERTY_READERS[kind](data[at:])
            setattr(properties, name, value)
            at += used
    return properties


def write_properties(properties: Basic.Properties) -> bytes:
    flags, fields = 0, []
    for name, flag, kind in _PROPERTIES:
        if (value := getattr(properties, name)) not in (None, ""):
            flags |= flag
            fields.append(write_table(value) if kind == "table" else encode.by_type(value, kind))
    return flags.to_bytes(2) + b"".join(fields)


def _read_short_text(data: bytes) -> tuple[int, str]:
    end = data[0] + 1
    # Escaping keeps two different binary ids distinct, which replacing would not.
    return end, data[1:end].decode("utf-8", "backslashreplace")


def _read_time(data: bytes) -> tuple[int, datetime]:
    seconds: float = int.from_bytes(data[:8])
    while seconds >= _YEAR_2106:  # the producer counts in milli-, micro- or nanoseconds
        seconds /= 1000
    return 8, datetime.fromtimestamp(seconds, UTC)


def _read_table(data: bytes) -> tuple[int, dict[str, Any]]:
    end = 4 + _LENGTH.unpack_from(data)[0]
    table: dict[str, Any] = {}
    at = 4
    try:
        while at < end:
            kind = at + 1 + data[at]
            name = data[at + 1 : kind].decode("utf-8", "backslashreplace")
            used, table[name] = _FIELD_READERS[data[kind : kind + 1]](data[kind + 1 : end])
            at = kind + 1 + used
    except (ValueError, LookupError, ArithmeticError, RecursionError, struct.error):
        pass  # we know where the table ends, so only the rest of its fields are lost
    return end, table


def _read_array(data: bytes) -> tuple[int, list[Any]]:
    end = 4 + _LENGTH.unpack_from(data)[0]
    items, at = [], 4
    while at < end:
        used, item = _FIELD_READERS[data[at : at + 1]](data[at + 1 : end])
        items.append(item)
        at += 1 + used
    return end, items


_Read = Callable[[bytes], tuple[int, Any]]
_PROPERTY_READERS: dict[str, _Read] = {
    "octet": decode.octet,
    "shortstr": _read_short_text,
    "table": _read_table,
    "timestamp": _read_time,
}
_FIELD_READERS: dict[bytes, _Read] = {
    **decode.TABLE_MAPPING,
    b"A": _read_array,
    b"F": _read_table,
    b"T": _read_time,
}


def write_table(table: dict[str, Any] | None) -> bytes:
    fields = [encode.short_string(name) + _write(value) for name, value in (table or {}).items()]
    return length_prefixed(b"".join(fields))


def _write(value: Any) -> bytes:
    match value:
        case str():
            return b"S" + length_prefixed(value.encode())
        case bytes():
            return b"S" + length_prefixed(value)
        case float():
            return b"d" + encode.double(value)
        case dict():
            return b"F" + write_table(value)
        case list():
            return b"A" + length_prefixed(b"".join(map(_write, value)))
    return encode.encode_table_value(value)


def length_prefixed(data: bytes) -> bytes:
    return _LENGTH.pack(len(data)) + data
