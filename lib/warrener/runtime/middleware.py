"""Wraps a handler in tracing, hooks and interceptors. A worker gets only those that it uses."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from warrener.hooks import Interceptor, overrides
from warrener.protocol import tracing
from warrener.protocol.outgoing import validate
from warrener.runtime.context import WorkerContext
from warrener.runtime.sentry_scope import with_sentry_scope
from warrener.task import Task

Handler = Callable[[Any], Awaitable[Any]]
"""Takes a `Task`, or for a batch worker a list of them."""
Proceed = Callable[[], Awaitable[Any]]


def with_middleware(handler: Handler, context: WorkerContext, queue: str) -> Handler:
    layers: list[Interceptor] = []
    if tracing.is_on():
        layers.append(partial(_trace, context, queue))
    if overrides(context.worker, "on_message", "validate", "make_context"):
        layers.append(partial(_run_message_hooks, context))
    for layer in reversed([*layers, *context.worker.interceptors]):
        handler = partial(_call_layer, layer, handler)
    return with_sentry_scope(handler)


async def _call_layer(layer: Interceptor, inner: Handler, work: Any) -> Any:
    if isinstance(work, list):
        return await layer(work, partial(_call_on_valid, inner, work))
    return await layer(work, partial(inner, work))


async def _call_on_valid(inner: Handler, tasks: list[Task[Any]]) -> Any:
    valid = [task for task in tasks if task.error is None]  # The layer may have failed some.
    return await inner(valid) if valid else None


async def _trace(context: WorkerContext, queue: str, work: Any, proceed: Proceed) -> Any:
    messages = [task.message for task in _tasks_in(work)]
    with tracing.processing(context.source.system, queue, messages) as span:
        value = await proceed()
        if isinstance(work, Task) and work.error is not None:
            tracing.mark_failed(span, work.error)
        return value


async def _run_message_hooks(context: WorkerContext, work: Any, proceed: Proceed) -> Any:
    worker = context.worker
    for task in _tasks_in(work):
        try:
            await context.call(worker.on_message, task.message)
            await validate(worker, task.payload)
            task.context = await context.call(worker.make_context, task.message)
        except Exception as error:
            if task is work:
                raise
            task.fail(error)
    return await proceed()


def _tasks_in(work: Any) -> list[Task[Any]]:
    return work if isinstance(work, list) else [work]
