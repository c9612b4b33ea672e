"""Tolerant codecs, patched into pamqp's private tables.

pamqp raises on a timestamp in microseconds or an id that is not UTF-8. That closes the connection
before we see the message, and it happens again at every redelivery.
"""

import struct
from datetime import UTC, datetime
from typing import Any

from pamqp import decode, encode

_LENGTH = struct.Struct(">I")
_YEAR_2106 = 2**32


def register() -> None:
    decode.METHODS.update(shortstr=_read_short_text, table=_read_table, timestamp=_read_time)
    decode.TABLE_MAPPING.update({b"F": _read_table, b"T": _read_time})
    encode.METHODS.update(table=write_table)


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
            used, table[name] = decode.TABLE_MAPPING[data[kind : kind + 1]](data[kind + 1 : end])
            at = kind + 1 + used
    except (ValueError, LookupError, ArithmeticError, RecursionError):
        pass  # we know where the table ends, so only the rest of its fields are lost
    return end, table


def write_table(table: dict[str, Any] | None) -> bytes:
    fields = [encode.short_string(name) + _write(value) for name, value in (table or {}).items()]
    return length_prefixed(b"".join(fields))


def _write(value: Any) -> bytes:
    """Encode any value that can be decoded. pamqp alone rounds floats and refuses bytes."""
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
