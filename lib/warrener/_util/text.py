"""Counts, times and long strings as people read them."""

import time
from datetime import UTC, datetime
from typing import Any

_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def duration(seconds: float) -> str:
    """Format `seconds` in the largest unit that fits."""
    spans = (f"{seconds // size:.0f} {unit}" for unit, size in _UNITS.items() if seconds >= size)
    return next(spans, f"{seconds * 1000:.0f} ms")


def ago(moment: float) -> str:
    elapsed = time.time() - moment
    if abs(elapsed) < 1:
        return "just now"
    return f"{duration(elapsed)} ago" if elapsed > 0 else f"in {duration(-elapsed)}"


def date(moment: Any, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    """Format Unix seconds. An event may hold anything, so an invalid time gives ""."""
    try:
        return datetime.fromtimestamp(moment, UTC).strftime(form)
    except (TypeError, ValueError, OverflowError, OSError):
        return ""


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
