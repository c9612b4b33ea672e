"""An event with its hash, masked payload and other values that need no database."""

import hmac
import os
import time
from hashlib import blake2b
from typing import Self

import msgspec

from warrener import NonCriticalError, Task
from warrener.tracking.cleanup import Payload, clean, title_of, user_id_of
from warrener.tracking.events import Event
from warrener.tracking.storage import DAY, day_of

MAX_EVENT_SIZE = 8 * 2**20
FURTHEST_FUTURE = 366 * DAY


class Occurrence(msgspec.Struct):
    task: Task[Event[Payload]]
    key: str
    """A digest of the task's id. It is stored with the event, to detect a redelivery."""
    own_hash: str
    group_hash: str
    """The same as `own_hash`, unless a pattern assigns the event to another group."""
    payload: Payload
    timestamp: float
    day: int
    user_id: str | None

    @classmethod
    def of(cls, task: Task[Event[Payload]], secret: bytes) -> Self:
        if (size := len(task.message.body)) > MAX_EVENT_SIZE:
            raise NonCriticalError(f"the event has {size:,} bytes; the limit is {MAX_EVENT_SIZE:,}")
        event = task.payload
        own_hash = group_hash(secret, event.catcher_type, title_of(event.payload))
        key = os.urandom(16).hex() if task.id is None else digest(b"", task.id)
        timestamp = _sane_timestamp(event.timestamp)
        payload, user_id = clean(event.payload), user_id_of(event.payload)
        return cls(task, key, own_hash, own_hash, payload, timestamp, day_of(timestamp), user_id)

    @property
    def title(self) -> str:
        title: str = self.payload["title"]
        return title


def group_hash(secret: bytes, catcher_type: str, title: str) -> str:
    return hmac.digest(secret, (catcher_type + title).encode(), "sha256").hex()


def digest(scope: bytes, text: str) -> str:
    """A short key for any text. Stored documents hold these, so the formula never changes."""
    return blake2b(scope + text.encode(errors="replace"), digest_size=16).hexdigest()


def _sane_timestamp(timestamp: float) -> float:
    """Replace a time far in the future, which would keep a group listed first and unexpired."""
    now = int(time.time())
    return timestamp if 0 <= timestamp <= now + FURTHEST_FUTURE else now
