"""Reading a time in the future from the command line."""

import re
from datetime import UTC, datetime, timedelta

from warrener.errors import WarrenerError

_DURATION = re.compile(r"(\d{1,5}) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str) -> datetime:
    """Read a duration from now, such as `2h`, or an ISO 8601 time, which is UTC by default."""
    if duration := _DURATION.fullmatch(text):
        return datetime.now(UTC) + timedelta(**{_UNITS[duration[2]]: int(duration[1])})
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise WarrenerError(
            f"{text!r:.40} is not a time. Give one such as 30m, 12h, 7d or 2030-01-31T09:00."
        ) from None
