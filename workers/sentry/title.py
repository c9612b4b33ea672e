"""An event's title, and the title by which Hawk would group it."""

import re
from itertools import count
from typing import Any

from warrener.masking import mask
from warrener.tracking.cleanup import fields
from warrener.tracking.sentry import raised_among

from .fields import Fields, objects, text

UNTITLED = "<unlabeled event>"

_PLACEHOLDER = re.compile(r"%%|%(?:\((\w{1,64})\))?[sdifr]|\{(\w{0,64})\}")
_MAX_PLACEHOLDERS = 100
_LONGEST_PARAMETER = 1024


def title_of(event: Fields, hawk_title: str) -> str:
    """That of the exception that was raised. One with no type is a message that has a stack."""
    exceptions = objects(event.get("exception"))
    if not exceptions or (len(exceptions) == 1 and exceptions[0].get("type")):
        return hawk_title
    raised = raised_among(exceptions)
    kind, value = text(raised.get("type")), text(raised.get("value"))
    return f"{kind}: {value}" if kind else value or hawk_title


def hawk_title_of(event: Fields) -> str:
    """Stored groups have hashes of this. It differs from Hawk's only where Hawk has none."""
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
