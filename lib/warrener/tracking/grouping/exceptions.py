"""The exception that an event reports, read from a payload of either format."""

import re
from typing import Any

import msgspec

from warrener.tracking.cleanup import Payload, as_text, fields, objects_in
from warrener.tracking.sentry import LEVELS, MAX_EXCEPTIONS, raised_among, sentry_fields

_TYPE_IN_TITLE = re.compile(r"([\w.$\\]*[A-Z][\w.$\\]*)(?:: |:?$)")
_CAUSES = ("__cause__", "__context__", "cause")


class Raised(msgspec.Struct):
    type: str
    """Empty for a message that only came with a stack."""
    message: str
    """With the type before it, as in a title."""
    backtrace: Any
    members: tuple["Raised", ...] = ()
    """If it is an exception group, the exceptions in it and in the groups within it."""
    is_synthetic: bool = False
    """True if the SDK made it up, so that its frames are where it was reported from."""


def raised_in(payload: Payload) -> Raised | None:
    """None if the event is only a message."""
    backtrace = payload.get("backtrace")
    if not (sentry := sentry_fields(payload)):
        return _from_title(payload, payload.get("type")) if backtrace else None
    if not (chain := objects_in(sentry.get("exceptions"))):
        return None
    link = raised_among(chain)
    return _from_link(link, link.get("backtrace") or backtrace, _members(link, chain))


def raised_or_titled(payload: Payload) -> Raised:
    """For a stored payload, which may have only a title to say what was raised."""
    return raised_in(payload) or _from_title(payload, None)


def first_cause(payload: Payload) -> Raised:
    """The exception by which Hawk titles a chain."""
    link = objects_in(sentry_fields(payload).get("exceptions"))[0]
    return _from_link(link, link.get("backtrace"))


def is_chain(payload: Payload) -> bool:
    return len(objects_in(sentry_fields(payload).get("exceptions"))) > 1


def _from_title(payload: Payload, kind: Any) -> Raised:
    title = as_text(payload.get("title"))
    if not kind or type(kind) is not str or kind in LEVELS:
        kind = found[1] if (found := _TYPE_IN_TITLE.match(title[:200])) else ""
    return Raised(kind, title, payload.get("backtrace"), is_synthetic=not kind)


def _from_link(link: Payload, backtrace: Any, members: tuple[Raised, ...] = ()) -> Raised:
    kind, value = as_text(link.get("type") or ""), as_text(link.get("value") or "")
    is_synthetic = bool(fields(link.get("mechanism")).get("synthetic"))
    return Raised(kind, f"{kind}: {value}", backtrace, members, is_synthetic)


def _members(group: Payload, chain: list[Payload]) -> tuple[Raised, ...]:
    if not _is_group(group):
        return ()
    members: list[Payload] = []
    groups = [group]
    unvisited = [link for link in chain[-MAX_EXCEPTIONS:] if link is not group]
    while groups:  # each link is visited once, so ids that form a circle cannot loop
        id = groups.pop()["mechanism"].get("exception_id")
        own = [link for link in unvisited if _is_member(link, id)]
        unvisited = [link for link in unvisited if not _is_member(link, id)]
        groups += filter(_is_group, own)
        members += (link for link in own if not _is_group(link))
    return tuple(_from_link(link, link.get("backtrace")) for link in members)


def _is_group(link: Payload) -> bool:
    return bool(fields(link.get("mechanism")).get("is_exception_group"))


def _is_member(link: Payload, group_id: Any) -> bool:
    mechanism = fields(link.get("mechanism"))
    is_child = group_id is not None and mechanism.get("parent_id") == group_id
    return is_child and mechanism.get("source") not in _CAUSES
