"""What the `sentry` worker puts in a payload, for those who read it later."""

import re
from typing import Any

from warrener.tracking.cleanup import Payload, fields

CATCHER_VERSION = "2.0.0"
HAWK_TITLE = "hawkTitle"
"""A payload's field for the title that Hawk would hash, if it differs. It is not stored."""
LEVELS = ("fatal", "critical", "error", "warning", "log", "info", "debug")
MAX_EXCEPTIONS = 250

_HAWKS_CATCHER_VERSION = "1.0.1"
_EVENT_ID = re.compile(r"(?!0{32})[0-9a-f]{32}")


def sentry_fields(payload: Payload) -> Payload:
    """The fields of a Sentry event that Hawk's format has no place for."""
    return fields(fields(payload.get("addons")).get("sentry"))


def sdk_fields(payload: Payload) -> Payload:
    """Where `environment`, `level`, `tags` and `fingerprint` are, in either format."""
    return sentry_fields(payload) or payload


def is_converted_as_by_hawk(payload: Payload) -> bool:
    """True if Hawk's `sentry` worker or that of 0.1.0 made it. Both drop what grouping needs."""
    return payload.get("catcherVersion") == _HAWKS_CATCHER_VERSION and bool(sentry_fields(payload))


def raised_among(chain: list[Payload]) -> Payload:
    """The exception that was raised last. Causes and a group's members come before it."""
    for link in reversed(chain):
        if fields(link.get("mechanism")).get("exception_id") == 0:
            return link
    return chain[-1]


def task_id_of(project_id: str, event_id: Any) -> str | None:
    """An id that is the same each time an SDK sends the event. None if `event_id` is not valid."""
    if not isinstance(event_id, str):
        return None
    digits = event_id.replace("-", "").lower()
    return f"sentry:{project_id}:{digits}" if _EVENT_ID.fullmatch(digits) else None
