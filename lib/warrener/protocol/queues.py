"""The names of the queues that serve one type of task."""

import re
from functools import lru_cache

from warrener.errors import InvalidTaskError

LOCK_PREFIX = "lock/"
REPLY_PREFIX = "reply/"
OWN_PREFIXES = ("stash/", "suspects/", "due/", "delay/", "turns/", "lock/", "paused/", REPLY_PREFIX)
MAX_TYPE_LENGTH = 200  # bytes; leaves room for our prefixes in AMQP's 255


def stash(type: str) -> str:
    return f"stash/{type}"


def suspects(type: str) -> str:
    """Tasks that were in progress during several crashes, and may have caused them."""
    return f"suspects/{type}"


def turns(type: str) -> str:
    """An ordered worker's tasks that are next to run for their key."""
    return f"turns/{type}"


def lock(type: str) -> str:
    """A queue that serves as a lock, for a work queue that allows only one consumer."""
    return f"{LOCK_PREFIX}{type}/holder"


def due(type: str) -> str:
    """Tasks that have left a delay queue. Each goes on to another one or to the work queue."""
    return f"due/{type}"


def delay(type: str, seconds: int) -> str:
    return f"delay/{type}/{seconds}s"


def parse_delay(queue: str) -> tuple[str, int] | None:
    """The type and the seconds, if this is a delay queue."""
    match = re.fullmatch(r"delay/(.+)/(\d+)s", queue)
    return (match[1], int(match[2])) if match else None


@lru_cache(maxsize=1024)
def check_type(type: str) -> str:
    if not (
        isinstance(type, str)
        and type.isprintable()
        and type == type.strip()
        and 0 < len(type.encode()) <= MAX_TYPE_LENGTH
    ):
        raise InvalidTaskError(
            f"a type is printable text of 1 to {MAX_TYPE_LENGTH} bytes, such as "
            f"'billing/invoices', not {type!r:.80}"
        )
    if type.startswith((*OWN_PREFIXES, "amq.")):
        raise InvalidTaskError(
            f"the type {type!r} starts with a reserved word: {', '.join(OWN_PREFIXES)} or amq."
        )
    return type
