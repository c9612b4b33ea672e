"""Background asyncio tasks that end with their owner."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Background:
    """Holds references to its tasks, so that they are not collected, and reports their errors."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    async def wait(self, timeout: float) -> None:
        if self._tasks and timeout:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def finish(self, timeout: float = 0) -> None:
        """Give the tasks `timeout` seconds, then cancel them."""
        await self.wait(timeout)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            failure = {"message": "a background task failed", "exception": task.exception()}
            task.get_loop().call_exception_handler(failure)
