"""Slows a worker while MongoDB or Redis is down, so that its queue stays where it is."""

import asyncio
from collections.abc import Callable

from warrener.retry import RetryPolicy

_PAUSES = RetryPolicy(attempts=None, delay=0.25, max_delay=4)


class OutageBackoff:
    """While it is on, the worker tries one task at a time, with a pause after each failure."""

    def __init__(self, resume: Callable[[], None]) -> None:
        self.on = False
        self._resume = resume
        self._failures = 0
        self._pause: asyncio.TimerHandle | None = None

    @property
    def pausing(self) -> bool:
        return self._pause is not None

    def apply(self) -> None:
        self.on = True
        if self._pause is None:
            self._failures += 1
            pause = _PAUSES.delay_after(self._failures)
            self._pause = asyncio.get_running_loop().call_later(pause, self._end_pause)

    def release(self) -> None:
        self.on = False
        self._failures = 0
        if self._pause is not None:
            self._pause.cancel()
            self._pause = None

    def _end_pause(self) -> None:
        self._pause = None
        self._resume()
