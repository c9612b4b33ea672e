"""A worker's handler, wrapped in just those layers that the worker asks for."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from warrener.hooks import Interceptor, overrides
from warrener.protocol import tracing
from warrener.protocol.outgoing import validate
from warrener.runtime.context import WorkerContext
from warrener.task import Task
from warrener.worker import BatchWorker

Handler = Callable[[Any], Awaitable[Any]]
"""Takes a `Task`, or for a batch worker a list of them."""
Proceed = Callable[[], Awaitable[Any]]


def bare_handler(host: WorkerContext) -> Handler:
    worker = host.worker
    if isinstance(worker, BatchWorker):
        return partial(host.call, worker.handle_batch)
    handle = worker.handle
    if inspect.iscoroutinefunction(handle):
        return lambda task: handle(task.payload)
    return lambda task: host.call_in_thread(handle, task.payload)


def wrap(handler: Handler, host: WorkerContext, queue: str) -> Handler:
    layers: list[Interceptor] = []
    if tracing.is_on():
        layers.append(partial(_trace, host, queue))
    if overrides(host.worker, "on_message", "validate", "make_context"):
        layers.append(partial(_prepare, host))
    for layer in reversed([*layers, *host.worker.interceptors]):
        handler = partial(_through, layer, handler)
    return handler


async def _through(layer: Interceptor, inner: Handler, work: Any) -> Any:
    if isinstance(work, list):
        return await layer(work, partial(_on_the_sound, inner, work))
    return await layer(work, partial(inner, work))


async def _on_the_sound(inner: Handler, tasks: list[Task[Any]]) -> Any:
    sound = [task for task in tasks if task.error is None]  # the layer may have failed some
    return await inner(sound) if sound else None


async def _trace(host: WorkerContext, queue: str, work: Any, proceed: Proceed) -> Any:
    messages = [task.message for task in _tasks_in(work)]
    with tracing.processing(host.source.system, queue, messages) as span:
        value = await proceed()
        if isinstance(work, Task) and work.error is not None:
            tracing.mark_failed(span, work.error)
        return value


async def _prepare(host: WorkerContext, work: Any, proceed: Proceed) -> Any:
    worker = host.worker
    for task in _tasks_in(work):
        try:
            await host.call(worker.on_message, task.message)
            await validate(worker, task.payload)
            task.context = await host.call(worker.make_context, task.message)
        except Exception as error:
            if task is work:
                raise
            task.fail(error)
    return await proceed()


def _tasks_in(work: Any) -> list[Task[Any]]:
    return work if isinstance(work, list) else [work]
