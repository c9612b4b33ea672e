"""A message as SQS holds it: a text body, and a few attributes.

Queued tasks are in this form, so it never changes.
"""

import base64
import json
import math
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from warrener.errors import InvalidTaskError, TooLargeError
from warrener.protocol import payloads
from warrener.protocol.message import DUE, ID, MAX_DELAY, MAX_ID_LENGTH, Message

MAX_SIZE = 2**20  # of a message, and of a batch
MAX_NEW_SIZE = 1_000_000  # leaves room for what the stash adds
MAX_SQS_DELAY = 900

_HEADERS = "warrener-headers"  # all in one, as SQS allows only ten attributes
_ENCODING = "warrener-encoding"
_RECEIVED = "sqs"  # as `properties`, this marks a message that came from a queue
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_read_headers: payloads.Decoder[dict[str, Any]] = payloads.Decoder(dict[str, Any])


def to_entry(message: Message, delay: float) -> tuple[dict[str, Any], int]:
    """An entry for SendMessageBatch, and its size as SQS counts it."""
    attributes = {}
    if message.id:
        attributes[ID] = _NOT_XML.sub("\ufffd", message.id)
    if message.headers:
        attributes[_HEADERS] = json.dumps(dict(message.headers), separators=(",", ":"), default=str)
    if delay > MAX_SQS_DELAY:
        attributes[DUE] = str(math.ceil((time.time() + delay) * 1000))
    body = message.body.decode(errors="surrogateescape")
    if not body or _NOT_XML.search(body):
        # SQS refuses an empty body, so we send a newline, which base64 decodes to nothing.
        attributes[_ENCODING], body = "base64", base64.b64encode(message.body).decode() or "\n"
    limit = MAX_SIZE if message.properties == _RECEIVED else MAX_NEW_SIZE
    if message.properties == _RECEIVED and _size(body, attributes) > limit:
        # Another producer's message can be at the limit before a retry or the stash adds headers.
        attributes[_ENCODING] = "zlib+base85"
        body = base64.b85encode(zlib.compress(message.body)).decode()
    if (size := _size(body, attributes)) > limit:
        raise TooLargeError(
            f"the task takes {size:,} bytes on SQS, where the limit is {limit:,}. "
            "Store the data elsewhere, and send its key."
        )
    entry = {
        "MessageBody": body,
        "DelaySeconds": min(math.ceil(delay), MAX_SQS_DELAY),
        "MessageAttributes": {
            name: {"DataType": "String", "StringValue": value} for name, value in attributes.items()
        },
    }
    return entry, size


def decode_message(body: str, attributes: Mapping[str, str]) -> tuple[Message, float]:
    """Return the message, and the seconds that remain of a delay longer than SQS allows."""
    # Any producer can set the attributes, so invalid ones are ignored.
    headers: dict[str, Any] = dict(attributes)
    id = headers.pop(ID, "")[:MAX_ID_LENGTH] or None
    data = _decode(body, headers.pop(_ENCODING, None))
    remaining_delay = 0.0
    with suppress(ValueError, OverflowError):
        remaining_delay = min(max(int(headers.pop(DUE, 0)) / 1000 - time.time(), 0), MAX_DELAY)
    with suppress(InvalidTaskError):
        headers |= _read_headers(headers.pop(_HEADERS, "{}").encode())
    return Message(data, id, headers, _RECEIVED), remaining_delay


def _decode(body: str, encoding: str | None) -> bytes:
    with suppress(ValueError, zlib.error):
        if encoding == "base64":
            return base64.b64decode(body.strip(), validate=True)
        if encoding == "zlib+base85":
            return zlib.decompressobj().decompress(base64.b85decode(body), payloads.MAX_SIZE + 1)
    return body.encode(errors="replace")


def _size(body: str, attributes: Mapping[str, str]) -> int:
    named = sum(len(f"{name}String{value}".encode()) for name, value in attributes.items())
    return len(body.encode()) + named
