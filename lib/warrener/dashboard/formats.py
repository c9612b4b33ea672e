"""Template filters. They return plain text and numbers, never markup."""

import json
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlencode

from warrener._util.text import ago, date, duration, plural, shorten

_LONGEST_JSON = 20_000  # characters


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 or number == int(number) else f"{number:.1f}"


def clock(moment: Any) -> str:
    """Format a breadcrumb's time, which some SDKs give in milliseconds."""
    if not isinstance(moment, int | float) or not 0 < moment < 1e15:
        return ""
    return date(moment / 1000 if moment > 1e11 else moment, "%H:%M:%S")


def text(value: Any, most: int = 1000) -> str:
    whole = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return shorten(whole, most)


def pretty(value: Any) -> str:
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False, indent=2, default=str)
    return text(value, _LONGEST_JSON)


def heights(counts: Sequence[float], top: float = 0) -> list[float]:
    """Scale counts to bar heights of up to 100. Any count above zero gets a visible bar."""
    top = top or max(counts, default=0)
    return [round(max(100 * count / top, 6), 1) if count > 0 else 0 for count in counts]


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (figure, plural, duration, ago, date, clock, text, pretty, heights)
}
