"""The executors that run a handler in the worker's own process."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from warrener.runtime.context import WorkerContext
from warrener.runtime.executors.base import Executor


class LoopExecutor(Executor):
    """Runs an `async def` handler on the event loop."""

    def __init__(self, handle: Callable[[Any], Awaitable[Any]]) -> None:
        super().__init__()
        self._handle = handle

    def run(self, work: Any) -> Awaitable[Any]:
        return self._handle(work if type(work) is list else work.payload)


class ThreadExecutor(Executor):
    """Runs a `def` handler in a thread."""

    def __init__(self, handle: Callable[[Any], Any], context: WorkerContext) -> None:
        super().__init__()
        self._handle = handle
        self._call_in_thread = context.call_in_thread

    def run(self, work: Any) -> Awaitable[Any]:
        return self._call_in_thread(self._handle, work if type(work) is list else work.payload)


def local_executor(context: WorkerContext) -> Executor:
    worker: Any = context.worker
    handle = worker.handle_batch if context.config.batch_size else worker.handle
    if inspect.iscoroutinefunction(handle):
        return LoopExecutor(handle)
    return ThreadExecutor(handle, context)
