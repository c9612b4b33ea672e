"""A function that runs in a thread, and can be interrupted there."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from warrener._util.process_tree import children_of_thread, kill_trees
from warrener.runtime.interruption.process_pools import PoolWork, work_of_pools_with
from warrener.stores.blocking import cancel_blocking_call
from warrener.task import PublishScope

_PRUNE_EVERY = 64  # jobs; a long handler may start any number of them

_yet_to_notice: set[int] = set()
"""The threads in which an exception is pending."""


class Interrupted(BaseException):
    """Raised in a thread whose attempt was cut short. `except Exception` does not catch it."""

    def __init__(self) -> None:
        _yet_to_notice.discard(threading.get_ident())  # The interrupted thread constructs it.


class _Frozen(BaseException):
    """The thread in which this is raised has to construct it, and so never runs anything else."""

    def __init__(self) -> None:
        threading.Event().wait()


class ThreadJob:
    future: asyncio.Future[Any]
    """What the job's caller awaits."""
    pool_work: PoolWork | None = None
    """What it has left running in a process pool."""
    _thread: int | None = None
    _was_hit = False

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._work: tuple[Callable[..., Any], tuple[Any, ...]] | None = function, args
        self._lock = threading.Lock()

    def add_to(self, scope: PublishScope) -> None:
        """List it among the threads of the task on whose behalf it runs."""
        if not scope.threads:
            scope.threads = [self]
            return
        while scope.threads and not scope.threads[-1].is_active:
            scope.threads.pop()  # Its result may be large.
        if len(scope.threads) % _PRUNE_EVERY == 0:
            scope.threads = active_jobs(scope)
        scope.threads.append(self)

    @property
    def is_active(self) -> bool:
        """Whether it is running, or has yet to start."""
        if self.pool_work is not None and self.pool_work.is_active:
            return True
        return self._thread is not None or not (self._work is None or self.future.done())

    @property
    def is_blocked(self) -> bool:
        """Whether it was interrupted during a system call, and is still in that call."""
        return self._was_hit and self._thread in _yet_to_notice

    @property
    def position(self) -> str | None:
        """The file and line that it has reached, if it is running."""
        frame = sys._current_frames().get(self._thread or 0)
        return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else None

    def run(self) -> Any:
        try:
            self._began = monotonic()
            self._thread = threading.get_ident()
            if self._was_hit or self._work is None:
                raise Interrupted
            return self._work[0](*self._work[1])
        finally:
            with self._lock:
                self._work = self._thread = None
            if self._was_hit:
                try:
                    _receive_pending_exception()
                finally:
                    _release_logging_locks()

    def interrupt(self) -> None:
        """Raise `Interrupted` in the thread, and end what it may be waiting for."""
        self._raise(Interrupted)

    def freeze(self) -> None:
        """Keep the thread from running any more Python. Its locks stay held, so exit soon."""
        self._raise(_Frozen)
        if self.pool_work is not None:
            self.pool_work.kill()

    def _raise(self, kind: type[BaseException]) -> None:
        import ctypes

        with self._lock:  # The thread cannot go on to another job meanwhile.
            self._was_hit = True
            if (ident := self._thread) is None:
                return
            _yet_to_notice.add(ident)
            # Python raises it when the thread next runs bytecode, and so not during a system call.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(ident), ctypes.py_object(kind)
            )
            cancel_blocking_call(ident)
            for thread in threading.enumerate():
                if thread.ident == ident and thread.native_id:
                    started = children_of_thread(thread.native_id, monotonic() - self._began)
                    self.pool_work = work_of_pools_with(started)
                    kill_trees(started.difference(self.pool_work.pids))


def active_jobs(scope: PublishScope) -> list[ThreadJob]:
    return [job for job in scope.threads or () if job.is_active]


async def wait_for_threads(scope: PublishScope) -> None:
    """Wait for the threads that the task has running now."""
    for job in active_jobs(scope):
        while job.is_active:
            await asyncio.sleep(0.02)


def _receive_pending_exception() -> None:
    """Entering a function raises an exception that is pending, so it cannot hit the next job."""


def _release_logging_locks() -> None:
    """Before Python 3.13, `logging` takes its locks without `with`. So a thread that was
    interrupted while it waited for one keeps it, and every other thread that logs would hang."""
    internals = vars(logging)
    handlers = [reference() for reference in list(internals["_handlerList"])]
    for lock in (internals["_lock"], *(getattr(each, "lock", None) for each in handlers)):
        with suppress(RuntimeError):  # This thread does not hold it, or no longer does.
            while isinstance(lock, type(internals["_lock"])):
                lock.release()
