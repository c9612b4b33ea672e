"""Notices that the event loop is blocked past a time limit, which the loop itself cannot."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic

from warrener.runtime.interrupter import GRACE
from warrener.runtime.runner import WorkerRunner


@contextmanager
def watching_loop(runners: Sequence[WorkerRunner], on_hang: Callable[[], None]) -> Iterator[None]:
    """`on_hang` is called in another thread."""
    loop, stopped = asyncio.get_running_loop(), threading.Event()

    def watch() -> None:
        while not stopped.wait(1):
            answered, asked_at, overdue = threading.Event(), monotonic(), 0
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(answered.set)
            # Counting the waits, and not the time, spares a process that was suspended.
            while not (answered.wait(1) or stopped.is_set()):
                overdue += _is_past_every_limit(runners, asked_at)
                if overdue >= GRACE:
                    return on_hang()

    threading.Thread(target=watch, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _is_past_every_limit(runners: Sequence[WorkerRunner], blocked_since: float) -> bool:
    """Any running call may be the one that blocks. If there is none, it is a hook."""
    if not all(runner.pipelines for runner in runners):
        return False  # `setup` has no time limit.
    pipelines = [pipeline for runner in runners for pipeline in runner.pipelines]
    deadlines = [call.deadline or 0 for each in pipelines for call in tuple(each.dispatcher.calls)]
    for_a_hook = max(max(each.config.time_limit, each.config.shutdown_timeout) for each in runners)
    return monotonic() > max(deadlines, default=blocked_since + for_a_hook)
