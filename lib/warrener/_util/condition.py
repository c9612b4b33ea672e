"""Waiting until something is true, without polling."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Condition:
    """Like `asyncio.Condition`, but `notify` needs no lock and is cheap when nobody waits."""

    def __init__(self) -> None:
        self._changed: asyncio.Event | None = None

    def notify(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def wait_for(self, predicate: Callable[[], object], timeout: float | None = None) -> None:
        """Return once `predicate` is true, or after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not predicate():
                    self._changed = self._changed or asyncio.Event()
                    await self._changed.wait()
