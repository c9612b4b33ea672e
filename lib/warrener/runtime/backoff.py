"""Slows a worker while MongoDB or Redis is down, so that its tasks stay in their queue."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from warrener.retry import RetryPolicy

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_WAITS = RetryPolicy(attempts=None, delay=0.25, max_delay=4)


class OutageBackoff:
    """While it is active, the worker tries one task at a time and waits after each failure."""

    def __init__(self, logger: FilteringBoundLogger, dispatch: Callable[[], None]) -> None:
        self.active = False
        self.waiting: asyncio.TimerHandle | None = None
        self._logger = logger
        self._dispatch = dispatch
        self._failures = 0

    def record(self, outage: bool) -> None:
        """Note whether the call that just ended failed because a store is down."""
        if outage != self.active:
            self._logger.warning(
                "a store is down; slowing intake" if outage else "the store is back"
            )
        if not outage:
            return self.reset()
        self.active = True
        if self.waiting is None:
            self._failures += 1
            seconds = _WAITS.delay_after(self._failures)
            self.waiting = asyncio.get_running_loop().call_later(seconds, self._end_wait)

    def reset(self) -> None:
        if self.waiting is not None:
            self.waiting.cancel()
        self.active, self.waiting, self._failures = False, None, 0

    def _end_wait(self) -> None:
        self.waiting = None
        self._dispatch()
