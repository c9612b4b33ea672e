"""Keeps other tasks away while a suspect runs, so that a crash can be blamed on the right one.

A crash ends the whole process, so all the workers in a process share one lock.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from weakref import WeakKeyDictionary

from warrener._util.condition import Condition
from warrener.transports import Delivery

_WAIT_FOR_RUNNING = 0.5  # seconds that running tasks get to finish before a suspect starts


class IsolationLock:
    def __init__(self) -> None:
        self.blockers = 0
        """While this is above zero, only suspects may start."""
        self.active = 0
        """Handler calls in progress, and crash counts that are being stored."""
        self.suspects: set[Delivery] = set()
        """The suspects that are in a pipeline now."""
        self.crashed_before: set[Delivery] = set()
        """The other deliveries in a pipeline that have a crash count."""
        self.changed = Condition()
        self.on_release: set[Callable[[], None]] = set()
        """Each dispatcher's way to start what is waiting."""
        self._lock = asyncio.Lock()

    @property
    def locked(self) -> bool:
        return self._lock.locked()

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[None]:
        """Wait until no other task with a crash count is in the process."""
        async with self._lock:
            await self.changed.wait_for(lambda: not self.crashed_before)
            yield

    @asynccontextmanager
    async def exclusive(self, seconds: float) -> AsyncIterator[None]:
        """Let running tasks finish, then hold back new ones for at most `seconds`."""
        with ExitStack() as blocking:
            blocking.enter_context(self.block_starts())
            await self.changed.wait_for(lambda: not self.active, _WAIT_FOR_RUNNING)
            timer = asyncio.get_running_loop().call_later(seconds, blocking.close)
            try:
                yield
            finally:
                timer.cancel()

    @contextmanager
    def block_starts(self, active: int = 0) -> Iterator[None]:
        self.blockers += 1
        self.active += active
        try:
            yield
        finally:
            self.blockers -= 1
            self.active -= active
            self.changed.notify()
            for dispatch in tuple(self.on_release):
                dispatch()


_locks: WeakKeyDictionary[asyncio.AbstractEventLoop, IsolationLock] = WeakKeyDictionary()


def isolation_lock() -> IsolationLock:
    """The lock of the running event loop."""
    return _locks.setdefault(asyncio.get_running_loop(), IsolationLock())
