"""How often to try, and how long to wait in between."""

import asyncio
import math
import random
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

import msgspec

from warrener.errors import BrokerError
from warrener.log import get_logger
from warrener.protocol.message import MAX_DELAY

__all__ = ["RetryPolicy"]

T = TypeVar("T")

_UNSET = math.nan
_random = random.SystemRandom()  # A handler may seed the shared one.


class RetryPolicy(msgspec.Struct, frozen=True, kw_only=True):
    """Wait `delay` seconds after the first attempt, then `factor` times longer each time."""

    attempts: int | None = 3
    """Attempts before the task is stashed, counting the first. None means no limit."""
    delay: float = 1
    factor: float = 2
    max_delay: float = _UNSET
    """By default 60 seconds, or 60 times a `delay` that is longer than that."""

    def __post_init__(self) -> None:
        if self.max_delay is _UNSET:
            longest = 60 if self.delay <= 60 else min(60 * self.delay, MAX_DELAY)
            msgspec.structs.force_setattr(self, "max_delay", longest)
        if not (self.attempts is None or (isinstance(self.attempts, int) and self.attempts > 0)):
            raise ValueError(f"attempts is a whole number from 1, or None, not {self.attempts}")
        if not (0 < self.delay <= self.max_delay <= MAX_DELAY and 1 <= self.factor <= 100):
            raise ValueError(
                f"{self} needs 0 < delay <= max_delay <= 30 days, and a factor from 1 to 100"
            )

    def with_attempts(self, attempts: int) -> "RetryPolicy":
        return msgspec.structs.replace(self, attempts=attempts)

    def delay_after(self, attempt: int) -> float:
        return min(self.delay * self.factor ** min(attempt - 1, 100), self.max_delay)


RECONNECT = RetryPolicy(attempts=None, delay=0.1, max_delay=5)


def with_jitter(delay: float) -> float:
    """Add up to a quarter at random, so that tasks that failed together do not return together.

    It adds whole seconds, because a broker would round fractions up to the same second.
    """
    if delay < 1:
        return delay
    return min(delay + _random.randint(0, math.ceil(delay / 4)), MAX_DELAY)


async def retry_forever(
    doing: str,
    action: Callable[[], Awaitable[T]],
    is_transient: Callable[[Exception], bool] = lambda error: isinstance(error, BrokerError),
    **log_fields: str | None,
) -> T:
    """Call `action` until it succeeds, or raises an error that is not transient.

    Each failure is logged as "waiting to <doing>".
    """
    attempts = count(1)
    while True:
        try:
            return await action()
        except Exception as error:
            if not is_transient(error):
                raise
            reason = str(error) or type(error).__name__
            get_logger(**log_fields).warning(f"waiting to {doing}", reason=reason)
            await asyncio.sleep(RECONNECT.delay_after(next(attempts)))
