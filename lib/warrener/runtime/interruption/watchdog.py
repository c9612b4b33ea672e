"""Notices that the event loop is blocked past a time limit, which the loop itself cannot."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from warrener.runtime.interruption.interrupter import GRACE


@contextmanager
def watching_loop(
    is_overdue: Callable[[float], bool], on_hang: Callable[[], None]
) -> Iterator[None]:
    """Both are called in another thread. `is_overdue` is told since when the loop is blocked."""
    loop, stopped = asyncio.get_running_loop(), threading.Event()

    def watch() -> None:
        while not stopped.wait(1):
            answered, asked_at, overdue = threading.Event(), monotonic(), 0
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(answered.set)
            # Counting the waits, and not the time, spares a process that was suspended.
            while not (answered.wait(1) or stopped.is_set()):
                overdue += is_overdue(asked_at)
                if overdue >= GRACE:
                    return on_hang()

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
