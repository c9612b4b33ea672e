"""Labels: the `name=value` texts, stored and indexed with each occurrence, that filters match."""

from typing import Any

from warrener.tracking.cleanup import Payload, as_text, fields, masked_user_id, user_id_of
from warrener.tracking.sentry import LEVELS, sdk_fields

NAMES = ("user", "release", "environment", "level")
MAX_TAGS = 50
TAG = "tag:"
"""What the name of a tag's label starts with."""

_LONGEST_TEXT = 200


def labels_of(payload: Payload) -> list[str]:
    """The labels of a masked payload."""
    values = user_id_of(payload), payload.get("release"), environment_of(payload), level_of(payload)
    labels = [label(name, value) for name, value in zip(NAMES, values, strict=True) if value]
    tags = list(tags_of(payload).items())[:MAX_TAGS]
    return labels + [label(TAG + name, value) for name, value in tags]


def label(name: str, value: Any) -> str:
    return f"{name[:_LONGEST_TEXT].replace('=', '%3D')}={as_text(value)[:_LONGEST_TEXT]}"


def of_user(user_id: str) -> dict[str, Any]:
    """The query for a user's occurrences, including those in which the id was masked."""
    return {"labels": {"$in": [label("user", user_id), label("user", masked_user_id(user_id))]}}


def environment_of(payload: Payload) -> str | None:
    """Hawk's SDKs have no such option, so there it may also be in the context."""
    named = sdk_fields(payload).get("environment")
    named = named or fields(payload.get("context")).get("environment")
    return named if type(named) is str and named else None


def level_of(payload: Payload) -> str:
    if level := sdk_fields(payload).get("level"):
        return as_text(level)
    return payload["type"] if payload.get("type") in LEVELS else "error"


def tags_of(payload: Payload) -> dict[str, Any]:
    """SDKs send tags as an object or as a list of pairs."""
    tags = sdk_fields(payload).get("tags")
    if type(tags) is list:
        tags = {as_text(tag[0]): tag[1] for tag in tags if type(tag) is list and len(tag) == 2}
    return {name: value for name, value in fields(tags).items() if value is not None}
