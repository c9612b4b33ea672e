"""Finding a secret in a decorator's `*args` when the SDK has removed it from the next frame."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from warrener.masking import is_secret
from warrener.tracking.cleanup import fields

from .fields import Fields

_STARRED = re.compile(r"(?<![\w*)\]])\*(\w+)")
_MAX_LEADING = 3  # arguments before the star, such as `self`


def secret_arguments(frames: list[Fields]) -> Iterator[Any]:
    """Yield what was passed with a star to a parameter with a secret name.

    Frames are outermost first. A Python frame lists its parameters first and in order.
    """
    for caller, callee in pairwise(frames):
        if (variables := fields(caller.get("vars"))) and (own := fields(callee.get("vars"))):
            line = caller.get("context_line")
            starred = _STARRED.findall(line[:500]) if type(line) is str and "*" in line else []
            for name in starred or ["args"]:
                if type(passed := variables.get(name)) is list and passed:
                    yield from _secrets_among(passed, list(own.items()), variables)


def _secrets_among(
    passed: list[Any], parameters: list[tuple[str, Any]], callers: Fields
) -> Iterator[Any]:
    for _ in range(_MAX_LEADING):
        if not parameters or not _was_passed_by_name(*parameters[0], callers, passed):
            break
        del parameters[0]
    pairs = zip(parameters, passed, strict=False)
    return (value for (name, _), value in pairs if is_secret(name))


def _was_passed_by_name(name: str, value: Any, callers: Fields, passed: list[Any]) -> bool:
    return value != passed[0] and not is_secret(name) and value in callers.values()
