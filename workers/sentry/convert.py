"""A Sentry event as a Hawk payload.

Requests, contexts and breadcrumbs keep their structure, by which the grouper masks them.
"""

import re
from typing import Any

from .fields import Fields, fields, objects, pick, seconds, text
from .frames import backtrace_of, frames_of
from .parameters import hide_parameters
from .title import logged_text, title_of

CATCHER_VERSION = "1.0.1"
MAX_EXCEPTIONS = 50
MAX_BREADCRUMBS = 200

# The catcher type is part of the group hash, so this list must stay as Hawk has it.
_BROWSER_SDK = re.compile("browser|react|vue|angular|electron")
_ADDONS = (
    *("message", "logentry", "timestamp", "start_timestamp", "level", "platform", "server_name"),
    *("dist", "environment", "request", "transaction", "modules", "fingerprint", "tags", "extra"),
)


def catcher_type_of(event: Fields) -> str:
    """The catcher type, which also names the queue, unless source maps may apply."""
    is_browser = _BROWSER_SDK.search(text(fields(event.get("sdk")).get("name")))
    return "errors/javascript" if is_browser else "errors/default"


def payload_of(event: Fields, header: Fields) -> Fields:
    exceptions = objects(event.get("exception"))
    shown = _owner_of_backtrace(event, exceptions)
    addons: Fields = {"sentry": pick(event, _ADDONS)}
    for name in ("message", "logentry"):
        if "params" in (record := fields(event.get(name))):
            addons["sentry"][name] = hide_parameters(record, "params", logged_text(record))
    if len(exceptions) > 1:
        chain = [_chained(each, each is shown) for each in exceptions[:MAX_EXCEPTIONS]]
        addons["sentry"]["exceptions"] = chain
    if user_agent := _user_agent(event):
        addons["userAgent"] = user_agent
    payload = {
        "title": title_of(event),
        "type": text(event.get("level") or "error"),
        "backtrace": backtrace_of(frames_of(shown)),
        "context": event.get("contexts"),
        "user": _user(fields(event.get("user"))),
        "release": text(event.get("release") or fields(header.get("trace")).get("release")),
        "breadcrumbs": _breadcrumbs(event),
        "addons": addons,
        "catcherVersion": CATCHER_VERSION,
    }
    return {name: value for name, value in payload.items() if value}


def _owner_of_backtrace(event: Fields, exceptions: list[Fields]) -> Fields:
    """The first exception that has frames, else the event, else the most relevant thread."""
    for owner in (*exceptions, event):
        if frames_of(owner):
            return owner
    threads = [thread for thread in objects(event.get("threads")) if frames_of(thread)]
    return max(threads, key=lambda t: (bool(t.get("crashed")), bool(t.get("current"))), default={})


def _chained(exception: Fields, is_shown: bool) -> Fields:
    link = pick(exception, ("type", "value", "module", "mechanism"))
    if not is_shown and (frames := frames_of(exception)):
        link["backtrace"] = backtrace_of(frames)
    return link


def _user(user: Fields) -> Fields | None:
    if not user:
        return None
    # Users are counted by id, so those with none must not all share one.
    known_by = (text(user.get(name)) for name in ("id", "username", "email", "ip_address"))
    names = {"id": next(filter(None, known_by), "unknown")}
    names |= {"name": text(user.get("username")), "url": text(user.get("email"))}
    return {name: value for name, value in names.items() if value}


def _user_agent(event: Fields) -> Any:
    headers = fields(fields(event.get("request")).get("headers"))
    return headers.get("User-Agent") or headers.get("user-agent")


def _breadcrumbs(event: Fields) -> list[Fields]:
    return [_breadcrumb(each) for each in objects(event.get("breadcrumbs"))[-MAX_BREADCRUMBS:]]


def _breadcrumb(crumb: Fields) -> Fields:
    converted: Fields = {"timestamp": seconds(crumb.get("timestamp")) or 0}
    for name in ("type", "category", "message", "level"):
        if value := crumb.get(name):
            converted[name] = text(value)
    if data := crumb.get("data"):
        is_console_call = "arguments" in fields(data)
        line = converted.get("message", "")
        converted["data"] = hide_parameters(data, "arguments", line) if is_console_call else data
    return converted
