"""An event with its hashes, masked payload and other values that need no database."""

import hmac
import os
import time
from typing import Self

import msgspec

from warrener import NonCriticalError, Task
from warrener.masking import mask_text
from warrener.tracking.cleanup import Payload, as_text, clean, title_of, user_id_of
from warrener.tracking.events import Event
from warrener.tracking.grouping.key import GroupedBy, Key, key_of
from warrener.tracking.sentry import HAWK_TITLE, is_converted_as_by_hawk
from warrener.tracking.storage import DAY, day_of, task_key

MAX_EVENT_SIZE = 8 * 2**20
FURTHEST_FUTURE = 366 * DAY


class Occurrence(msgspec.Struct):
    task: Task[Event[Payload]]
    key: str
    """A digest of the task's id. It is stored with the event, to detect a redelivery."""
    payload: Payload
    timestamp: float
    day: int
    user_id: str | None
    own_hash: str
    """The hash of its grouping key."""
    own_rule: GroupedBy
    title_hash: str
    hawk_hash: str
    """The hash of the title that Hawk would give it, which for a chain is its first cause."""
    hawk_title: str
    group_hash: str = ""
    """The group that it goes to. This and the next two are set anew for each plan."""
    grouped_by: GroupedBy = "title"
    former_hash: str | None = None
    """The group that it would have joined under Hawk's rule, if that may be another."""

    @classmethod
    def of(cls, task: Task[Event[Payload]], secret: bytes) -> Self:
        if (size := len(task.message.body)) > MAX_EVENT_SIZE:
            raise NonCriticalError(f"the event has {size:,} bytes; the limit is {MAX_EVENT_SIZE:,}")
        event = task.payload
        sent, catcher_type = dict(event.payload), event.catcher_type
        hawk_title = sent.pop(HAWK_TITLE, None)
        by_title = Key("title", catcher_type + title_of(sent))
        payload = clean(sent)
        if is_converted_as_by_hawk(sent):
            key = by_title
        else:
            key = key_of(sent, catcher_type, payload["title"])
        title_hash = hawk_hash = _hash(secret, by_title.text)
        if hawk_title is not None:
            hawk_hash = _hash(secret, catcher_type + as_text(hawk_title))
        timestamp = _sane_timestamp(event.timestamp)
        return cls(
            task,
            key=os.urandom(16).hex() if task.id is None else task_key(task.id),
            payload=payload,
            timestamp=timestamp,
            day=day_of(timestamp),
            user_id=user_id_of(sent),
            own_hash=_hash(secret, key.text),
            own_rule=key.grouped_by,
            title_hash=title_hash,
            hawk_hash=hawk_hash,
            hawk_title=payload["title"] if hawk_title is None else mask_text(as_text(hawk_title)),
        )

    @property
    def title(self) -> str:
        title: str = self.payload["title"]
        return title

    def assign(self, hash: str, grouped_by: GroupedBy, former_hash: str | None = None) -> None:
        self.group_hash, self.grouped_by = hash, grouped_by
        self.former_hash = None if former_hash == hash else former_hash

    def assign_by_rule(self, by_title: bool) -> None:
        if by_title:
            self.assign(self.hawk_hash, "title")
        else:
            self.assign(self.own_hash, self.own_rule, self.hawk_hash)


def _hash(secret: bytes, text: str) -> str:
    return hmac.digest(secret, text.encode(), "sha256").hex()


def _sane_timestamp(timestamp: float) -> float:
    """Replace a time far in the future, which would keep a group listed first and unexpired."""
    now = int(time.time())
    return timestamp if 0 <= timestamp <= now + FURTHEST_FUTURE else now
