"""Notes the threads and subprocesses that a handler starts through the event loop.

Cancelling `asyncio.to_thread` or `process.wait` ends only the wait, and asyncio offers no hook for
either. So the loop's own methods are wrapped. Outside a handler the wrappers change nothing.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

from warrener._util.process_tree import kill_trees
from warrener.runtime.interruption.process_pools import PoolWork
from warrener.runtime.interruption.thread_job import ThreadJob
from warrener.task import PublishScope, current


def track_offloaded_work(loop: asyncio.AbstractEventLoop) -> None:
    for name, wrapper in _WRAPPERS.items():
        method = getattr(loop, name)
        if getattr(method, "func", None) is not wrapper:
            setattr(loop, name, partial(wrapper, method))


def kill_subprocesses(scope: PublishScope) -> None:
    kill_trees(each.get_pid() for each in scope.subprocesses if each.get_returncode() is None)


def _run_in_executor(
    run: Callable[..., asyncio.Future[Any]],
    executor: Executor | None,
    func: Callable[..., Any],
    *args: Any,
) -> asyncio.Future[Any]:
    if (scope := current.get()) is None:
        return run(executor, func, *args)
    job = ThreadJob(func, args)
    if executor is None or isinstance(executor, ThreadPoolExecutor):
        job.future = run(executor, job.run)
    else:  # It runs elsewhere, so all that the job can do is tell when it has ended.
        submitted = executor.submit(func, *args)
        job.future = asyncio.wrap_future(submitted)
        job.pool_work = PoolWork([submitted], getattr(executor, "_processes", None) or ())
    job.add_to(scope)
    return job.future


async def _start_subprocess(start: Callable[..., Any], *args: Any, **options: Any) -> Any:
    transport, protocol = await start(*args, **options)
    if (scope := current.get()) is not None:
        running = [each for each in scope.subprocesses if each.get_returncode() is None]
        scope.subprocesses = [*running, transport]
    return transport, protocol


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "run_in_executor": _run_in_executor,
    "subprocess_exec": _start_subprocess,
    "subprocess_shell": _start_subprocess,
}
