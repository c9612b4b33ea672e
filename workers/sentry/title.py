"""An event's title. It decides the group, so it matches Hawk's wherever Hawk's is usable."""

import re
from itertools import count
from typing import Any

from warrener.masking import mask

from .fields import Fields, fields, objects, text

UNTITLED = "<unlabeled event>"

_PLACEHOLDER = re.compile(r"%%|%(?:\((\w{1,64})\))?[sdifr]|\{(\w{0,64})\}")
_MAX_PLACEHOLDERS = 100
_LONGEST_PARAMETER = 1024


def title_of(event: Fields) -> str:
    exception, message = event.get("exception"), event.get("message")
    # Hawk does not see exceptions in a bare list, and has grouped such events by their message.
    if type(exception) is list and type(message) is str and message:
        return message
    for each in objects(exception):
        kind, value = text(each.get("type")), text(each.get("value"))
        if kind or value:
            return f"{kind or 'Unknown'}: {value}"
    return (
        logged_text(message)
        or logged_text(event.get("logentry"))
        or text(event.get("transaction") or event.get("culprit") or UNTITLED)
    )


def logged_text(record: Any) -> str:
    """The text of a log entry: plain, already formatted, or a template with parameters."""
    if type(record) is not dict:
        return text(record or None)
    return text(record.get("formatted")) or _fill(text(record.get("message")), record.get("params"))


def _fill(template: str, parameters: Any) -> str:
    # With `%` or `format`, a template could ask for a gigabyte of padding.
    parameters = mask(parameters)
    if type(parameters) is list:
        parameters = {str(index): each for index, each in enumerate(parameters)}
    if not fields(parameters):
        return template
    values = {name: text(each)[:_LONGEST_PARAMETER] for name, each in parameters.items()}
    positions = count()

    def value(placeholder: re.Match[str]) -> str:
        if placeholder[0] == "%%":
            return "%"
        name = placeholder[1] or placeholder[2] or str(next(positions))
        return values.get(name, placeholder[0])

    return _PLACEHOLDER.sub(value, template, count=_MAX_PLACEHOLDERS)
