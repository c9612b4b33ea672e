"""Schedules and rate limits, as a worker declares them."""

from datetime import UTC, datetime, timedelta
from typing import Any, Protocol
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

__all__ = ["Cron", "Every", "RateLimit", "Schedule"]


class Schedule(Protocol):
    @property
    def payload(self) -> Any: ...

    def next_after(self, moment: datetime) -> datetime: ...


class Cron(msgspec.Struct, frozen=True):
    """`Cron("30 3 * * MON-FRI", "Europe/Berlin")`. It treats daylight saving as cron does."""

    expression: str
    zone: str = "UTC"
    payload: Any = {}

    def __post_init__(self) -> None:
        from cronsim import CronSimError

        try:
            self.next_after(datetime.now(UTC))
        except ZoneInfoNotFoundError:
            raise ValueError(f"{self.zone!r} is not a time zone such as Europe/Berlin") from None
        except (CronSimError, StopIteration) as error:
            why = str(error) or "it never fires"
            raise ValueError(f"{self.expression!r} is not a cron expression: {why}") from None

    def __str__(self) -> str:
        return f"{self.expression} ({self.zone})"

    def next_after(self, moment: datetime) -> datetime:
        from cronsim import CronSim

        ticks = CronSim(self.expression, moment.astimezone(ZoneInfo(self.zone)))
        # When clocks go back, the next local time may already be in the past.
        return next(tick for each in ticks if (tick := each.astimezone(UTC)) > moment)


class Every(msgspec.Struct, frozen=True, kw_only=True):
    """`Every(minutes=5)`. Ticks are counted from 1970, so that all replicas agree on them."""

    seconds: int = 0
    minutes: int = 0
    hours: int = 0
    days: int = 0
    payload: Any = {}

    def __post_init__(self) -> None:
        if self.interval < timedelta(seconds=1):
            raise ValueError("a schedule's interval is a second or more")

    def __str__(self) -> str:
        return f"every {self.interval}"

    @property
    def interval(self) -> timedelta:
        return timedelta(self.days, self.seconds, minutes=self.minutes, hours=self.hours)

    def next_after(self, moment: datetime) -> datetime:
        since_last = (moment - datetime.fromtimestamp(0, UTC)) % self.interval
        return moment - since_last + self.interval


class RateLimit(msgspec.Struct, frozen=True):
    """At most `tasks` start in `per` seconds, evenly spaced, over all of a worker's processes."""

    tasks: float
    per: float = 1
    name: str | None = None
    """Workers that give the same name share one limit."""

    def __post_init__(self) -> None:
        if not (self.tasks > 0 and self.per > 0):
            raise ValueError(f"{self} needs numbers above 0")
