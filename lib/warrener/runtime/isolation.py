"""Lets a suspect task run while no other does, whichever worker in the process has them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakKeyDictionary

_LONGEST_WAIT_FOR_QUIET = 30  # seconds; one long task must not keep the gate shut for its length


class Gate:
    def __init__(self) -> None:
        self.shut = 0
        """How many want no handler call to start."""
        self.busy = 0
        """Handler calls in progress, and deaths being recorded."""
        self.on_open: set[Callable[[], None]] = set()
        self._taken = False

    @contextmanager
    def held_shut(self, busy: int = 0) -> Iterator[None]:
        self.shut += 1
        self.busy += busy
        try:
            yield
        finally:
            self.shut -= 1
            self.busy -= busy
            self.wake()

    def wake(self) -> None:
        """Have every worker look again for a call to start."""
        for resume in tuple(self.on_open):
            resume()

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        while self._taken:
            await asyncio.sleep(0.01)
        self._taken = True
        try:
            with self.held_shut():
                loop = asyncio.get_running_loop()
                deadline = loop.time() + _LONGEST_WAIT_FOR_QUIET
                while self.busy and loop.time() < deadline:
                    await asyncio.sleep(0.01)
                yield
        finally:
            self._taken = False


_gates: WeakKeyDictionary[asyncio.AbstractEventLoop, Gate] = WeakKeyDictionary()


def shared_gate() -> Gate:
    return _gates.setdefault(asyncio.get_running_loop(), Gate())
