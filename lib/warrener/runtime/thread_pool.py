"""Threads for a worker's blocking functions.

`run_in_executor` costs more than a quick handler does, mostly in waking the event loop once per
result, and its threads keep the process from exiting while one of them hangs.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

from warrener.runtime.interruption.thread_job import ThreadJob
from warrener.task import current


class ThreadPool:
    def __init__(self, max_threads: int, name: str) -> None:
        self._max_threads = max_threads
        self._name = name
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[ThreadJob, Context] | None] = SimpleQueue()
        self._results: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._threads = self._unfinished = 0
        self._wakeup_pending = False

    def run(self, function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        if self._threads <= self._unfinished and self._threads < self._max_threads:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
            self._threads += 1
        self._unfinished += 1
        job = ThreadJob(function, args)
        result = job.future = self._loop.create_future()
        if (scope := current.get()) is not None:
            job.add_to(scope)
        self._jobs.put((job, copy_context()))
        return result

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            self._results.append(_run_job(*job))
            del job  # An idle thread must not keep a large payload alive.
            if not self._wakeup_pending:
                self._wakeup_pending = True
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._resolve_results)

    def _resolve_results(self) -> None:
        self._wakeup_pending = False
        while self._results:
            result, value, error = self._results.popleft()
            self._unfinished -= 1
            if result.cancelled():
                continue
            if error is None:
                result.set_result(value)
            else:
                result.set_exception(error)


def _run_job(
    job: ThreadJob, context: Context
) -> tuple[asyncio.Future[Any], Any, BaseException | None]:
    result = job.future
    try:
        return result, None if result.cancelled() else context.run(job.run), None
    except (StopIteration, GeneratorExit) as error:  # A future cannot hold these.
        wrapped = RuntimeError(f"the handler raised {type(error).__name__}")
        return result, None, wrapped.with_traceback(error.__traceback__)
    except BaseException as error:
        return result, None, error
