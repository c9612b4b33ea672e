"""Converts between a `Message` and AMQP properties."""

import re
import struct
from hashlib import blake2b
from typing import Any

from pamqp import encode
from pamqp.commands import Basic

from warrener.protocol.message import ID, MAX_ID_LENGTH, Message, new_id
from warrener.transports.rabbitmq import codec
from warrener.transports.rabbitmq.codec import length_prefixed, write_table

_JSON = "application/json"
_PERSISTENT = 2
# Copies omit `expiration`, which would expire them, and `user_id`, which may get them refused.
_COPIED_PROPERTIES = (
    "content_type",
    "content_encoding",
    "correlation_id",
    "reply_to",
    "message_type",
    "app_id",
)
# The broker drops a copy with death headers as a cycle, and routes one with CC to others again.
_BROKER_HEADERS = ("x-death", "x-first-death-", "x-last-death-", "x-delivery-", "x-acquired-")
_ROUTING_HEADERS = ("CC", "BCC")
_ROOM_FOR_PROPERTIES = 3000  # the other properties, and the death record that a delay adds
_CLASS_AND_SIZE = struct.Struct(">HxxQ")

# Nearly every task has just a content type, our id, a delivery mode and a message id. Written and
# read directly, they take a tenth of the time that pamqp's general code does.
_PLAIN_START = b"\xb0\x80" + encode.short_string(_JSON)
_ID_FIELD = encode.short_string(ID) + b"S"
_PLAIN = re.compile(
    re.escape(_PLAIN_START + (len(_ID_FIELD) + 4 + 32).to_bytes(4) + _ID_FIELD + (32).to_bytes(4))
    + rb"([0-9a-f]{32})\x02\x20[0-9a-f]{32}"
)


def read_body_size(header: bytes) -> int:
    return int.from_bytes(header[4:12])


def read_message(header: bytes, body: bytes) -> Message:
    """Decode a message from its body and the payload of its content header frame."""
    if plain := _PLAIN.fullmatch(header, _CLASS_AND_SIZE.size):
        return Message(body, plain[1].decode())
    return _to_message(read_properties(header), body)


def read_properties(header: bytes) -> Basic.Properties:
    return codec.read_properties(header[_CLASS_AND_SIZE.size :])


def _to_message(properties: Basic.Properties, body: bytes) -> Message:
    headers: dict[str, Any] = properties.headers or {}
    id = headers.pop(ID, None)
    if id is None or id == "":
        id = properties.message_id or None
    if id is not None and (type(id) is not str or len(id) > MAX_ID_LENGTH):
        id = blake2b(repr(id).encode(), digest_size=16).hexdigest()
    return Message(body, id, headers, properties)


def write_header(message: Message, message_id: str, frame_size: int) -> bytes:
    """Encode the payload of a content header frame."""
    start = _CLASS_AND_SIZE.pack(Basic.frame_id, len(message.body))
    id = message.id or new_id()
    if not message.headers and message.properties is None:
        table = length_prefixed(_ID_FIELD + length_prefixed(id.encode()))
        fields = start, _PLAIN_START, table, _PERSISTENT, len(message_id), message_id.encode()
        return b"%b%b%b%c%c%b" % fields
    headers = {ID: id} | _fitting_headers(message, frame_size - _ROOM_FOR_PROPERTIES)
    properties = Basic.Properties(
        _JSON, headers=headers, delivery_mode=_PERSISTENT, message_id=message_id
    )
    if isinstance(original := message.properties, Basic.Properties):
        properties.priority, properties.timestamp = original.priority, original.timestamp
        for name in _COPIED_PROPERTIES:
            text = getattr(original, name)
            setattr(properties, name, text if text and len(text.encode()) < 256 else None)
    return start + codec.write_properties(properties)


def _fitting_headers(message: Message, room: int) -> dict[str, Any]:
    """Keep the headers that fit in a frame, ours first. Overflow would close the connection."""
    kept = {}
    for name in sorted(message.headers, key=lambda name: not name.startswith("warrener-")):
        if name.startswith(_BROKER_HEADERS) or name in _ROUTING_HEADERS:
            continue
        try:
            size = len(write_table({name: message.headers[name]}))
        except (TypeError, ValueError, ArithmeticError, RecursionError):
            continue
        if size <= room:
            kept[name] = message.headers[name]
            room -= size
    return kept
