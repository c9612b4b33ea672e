"""Sentry's stack traces as Hawk's backtraces."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from warrener.masking import mask
from warrener.tracking.cleanup import Found, as_text, fields

from .fields import Fields, all_but, objects, text
from .star_arguments import secret_arguments

INNERMOST_FRAMES = 200
OUTERMOST_FRAMES = 50
MAX_CONTEXT_LINES = 20  # on each side
MAX_ARGUMENTS = 200
LONGEST_PATH = 200

_CONVERTED = frozenset(("filename", "lineno", "colno", "function", "vars", "debug_id"))
_CONVERTED_WITH_SOURCE = _CONVERTED | {"pre_context", "context_line", "post_context"}


class SourceLine(msgspec.Struct, gc=False):
    line: int
    content: Any


def frames_of(owner: Fields) -> list[Fields]:
    """The frames of an exception, a thread or an event, outermost first."""
    return objects(fields(owner.get("stacktrace")).get("frames"))


def backtrace_of(frames: list[Fields], found: Found) -> list[Fields]:
    """Return the frames innermost first. Of a very deep stack, only the two ends are kept."""
    if len(frames) > INNERMOST_FRAMES + OUTERMOST_FRAMES:
        frames = frames[:OUTERMOST_FRAMES] + frames[-INNERMOST_FRAMES:]
    found += secret_arguments(frames)
    return [_convert(frame, found) for frame in reversed(frames)]


def _convert(frame: Fields, found: Found) -> Fields:
    get = frame.get
    file = get("filename") or get("abs_path") or get("module") or get("instruction_addr")
    line = _position(get("lineno")) or 0
    converted: Fields = {"file": text(file or "unknown location"), "line": line}
    if (column := _position(get("colno"))) is not None:
        converted["column"] = column
    if function := get("function"):
        converted["function"] = text(function)
    if debug_id := get("debug_id"):
        converted["debugId"] = text(debug_id)
    if line and (source := _source(frame, line)):
        converted["sourceCode"] = source
    if variables := fields(get("vars")):
        # Mask first: flattening separates a name from its value in pairs like ["Cookie", "..."].
        converted["arguments"] = list(islice(_flatten(mask(variables, found), ""), MAX_ARGUMENTS))
    return all_but(frame, _CONVERTED_WITH_SOURCE if line else _CONVERTED) | converted


def _position(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _source(frame: Fields, line: int) -> list[SourceLine]:
    before, after = frame.get("pre_context"), frame.get("post_context")
    before = before[-MAX_CONTEXT_LINES:] if type(before) is list else ()
    after = after[:MAX_CONTEXT_LINES] if type(after) is list else ()
    lines = enumerate((*before, frame.get("context_line"), *after), line - len(before))
    return [SourceLine(number, code) for number, code in lines if type(code) is str and number > 0]


def _flatten(container: Fields | list[Any], prefix: str) -> Iterator[str]:
    """`{"a": {"b": [1]}}` gives `a.b.0=1`."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if type(value) is str:
            yield f"{prefix}{key}={value}"
        elif value and type(value) in (dict, list) and len(prefix) + len(str(key)) < LONGEST_PATH:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={as_text(value)}"
