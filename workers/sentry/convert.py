"""A Sentry event as a Hawk payload.

Requests, contexts and breadcrumbs keep their structure, by which the grouper masks them.
"""

import re
from typing import Any

from warrener.masking import Secrets
from warrener.tracking.cleanup import SECRETS, Found, fields
from warrener.tracking.sentry import CATCHER_VERSION, HAWK_TITLE, MAX_EXCEPTIONS, raised_among

from .fields import Fields, all_but, objects, seconds, text
from .frames import backtrace_of, frames_of
from .parameters import hide_parameters
from .title import hawk_title_of, logged_text, title_of

MAX_BREADCRUMBS = 200
MAX_THREADS = 250

# The catcher type is part of the group hash, so this list must stay as Hawk has it.
_BROWSER_SDK = re.compile("browser|react|vue|angular|electron")
_CONVERTED = frozenset(
    ("exception", "exceptions", "threads", "contexts", "user", "release", "breadcrumbs")
)
_FRAMES = frozenset(("frames",))
_CONVERTED_IN_CRUMB = frozenset(("timestamp", "type", "category", "message", "level", "data"))
_FROM_CONNECTION = "{{auto}}"  # an SDK's request to fill in its address, which we do not know


def catcher_type_of(event: Fields) -> str:
    """The catcher type, which also names the queue, unless source maps may apply."""
    is_browser = _BROWSER_SDK.search(text(fields(event.get("sdk")).get("name")))
    return "errors/javascript" if is_browser else "errors/default"


def payload_of(event: Fields, header: Fields) -> Fields:
    exceptions = objects(event.get("exception"))[-MAX_EXCEPTIONS:]
    threads = objects(event.get("threads"))
    shown = _owner_of_backtrace(event, exceptions, threads)
    found: Found = []
    sentry = all_but(_with_backtrace(event, shown, found), _CONVERTED)
    for name in ("message", "logentry"):
        if "params" in (record := fields(event.get(name))):
            sentry[name] = hide_parameters(record, "params", logged_text(record))
    for name, owners in (("exceptions", exceptions), ("threads", threads[:MAX_THREADS])):
        if owners:
            sentry[name] = [_with_backtrace(each, shown, found) for each in owners]
    addons: Fields = {"sentry": sentry}
    if user_agent := _user_agent(event):
        addons["userAgent"] = user_agent
    hawk_title = hawk_title_of(event)
    title = title_of(event, hawk_title)
    payload = {
        "title": title,
        HAWK_TITLE: hawk_title if hawk_title != title else None,
        "type": text(event.get("level") or "error"),
        "backtrace": backtrace_of(frames_of(shown), found),
        "context": event.get("contexts"),
        "user": _user(fields(event.get("user"))),
        "release": text(event.get("release") or fields(header.get("trace")).get("release")),
        "breadcrumbs": _breadcrumbs(event),
        "addons": addons,
        "catcherVersion": CATCHER_VERSION,
    }
    if found:  # The grouper hides them in the rest, once it has hashed the title as it was sent.
        payload[SECRETS] = Secrets(found).within(payload)
    return {name: value for name, value in payload.items() if value}


def _owner_of_backtrace(event: Fields, exceptions: list[Fields], threads: list[Fields]) -> Fields:
    """The raised exception, else the event, else the most relevant thread: whichever has frames."""
    for owner in (raised_among(exceptions) if exceptions else {}, event):
        if frames_of(owner):
            return owner
    with_frames = filter(frames_of, threads)
    return max(
        with_frames, key=lambda t: (bool(t.get("crashed")), bool(t.get("current"))), default={}
    )


def _with_backtrace(owner: Fields, shown: Fields, found: Found) -> Fields:
    """Convert an owner's frames, or leave them out if they are the payload's own."""
    converted = dict(owner)
    if rest := all_but(fields(converted.pop("stacktrace", None)), _FRAMES):
        converted["stacktrace"] = rest
    if owner is not shown and (frames := frames_of(owner)):
        converted["backtrace"] = backtrace_of(frames, found)
    return converted


def _user(sent: Fields) -> Fields:
    user = {name: value for name, value in sent.items() if value not in (None, _FROM_CONNECTION)}
    # Users are counted by id. One who cannot be told from others gets none, and is not counted.
    known_by = (text(user.get(name)) for name in ("id", "username", "email", "ip_address"))
    names = {
        "id": next(filter(None, known_by), ""),
        "name": text(user.get("name") or user.get("username")),
    }
    return user | {name: value for name, value in names.items() if value}


def _user_agent(event: Fields) -> Any:
    headers = fields(fields(event.get("request")).get("headers"))
    return headers.get("User-Agent") or headers.get("user-agent")


def _breadcrumbs(event: Fields) -> list[Fields]:
    return [_breadcrumb(each) for each in objects(event.get("breadcrumbs"))[-MAX_BREADCRUMBS:]]


def _breadcrumb(crumb: Fields) -> Fields:
    converted = all_but(crumb, _CONVERTED_IN_CRUMB)
    converted["timestamp"] = seconds(crumb.get("timestamp")) or 0
    for name in ("type", "category", "message", "level"):
        if value := crumb.get(name):
            converted[name] = text(value)
    if data := crumb.get("data"):
        is_console_call = "arguments" in fields(data)
        line = converted.get("message", "")
        converted["data"] = hide_parameters(data, "arguments", line) if is_console_call else data
    return converted
