"""A limit on the bytes that concurrent users hold between them."""

import asyncio
from typing import Self


class ByteBudget:
    def __init__(self, limit: int) -> None:
        self._left = limit
        self._has_room = asyncio.Event()
        self._has_room.set()

    def _add(self, size: int) -> None:
        self._left += size
        self._has_room.set() if self._left > 0 else self._has_room.clear()


class Share:
    """One user's part of a budget. It is given back at the end of the `with` block."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._size = 0
        self._taking = asyncio.Lock()

    async def take(self, size: int) -> bool:
        """Take `size` bytes, however many, if any are left.

        An empty share waits for that. Any other returns False, or two could wait for each other.
        """
        budget = self._budget
        async with self._taking:
            while not budget._has_room.is_set():
                if self._size:
                    return False
                await budget._has_room.wait()
            self._size += size
            budget._add(-size)
            return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._budget._add(self._size)
