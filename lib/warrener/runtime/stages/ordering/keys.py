"""Reading a task's key, as the worker's `order_by` says."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any

from warrener.errors import InvalidTaskError, NonCriticalError
from warrener.protocol import payloads
from warrener.protocol.message import Message, new_id
from warrener.runtime.context import WorkerContext
from warrener.runtime.plugins import Plugins
from warrener.runtime.stages.ordering.store import LARGEST_BODY
from warrener.worker import Worker


class KeyReader:
    def __init__(self, context: WorkerContext, plugins: Plugins) -> None:
        self._context = context
        self._plugins = plugins
        self._decode = context.worker.decode
        self._order_by = _as_function(context.worker)

    def is_reference(self, message: Message) -> bool:
        """Whether the body is stored elsewhere, as that of a workflow's large step is."""
        plugin = self._plugins.find(message) if message.headers else None
        return plugin is not None and plugin.is_reference(message)

    async def fetch_body(self, message: Message) -> bytes | None:
        """Return None if it is gone. The task's call will find that too, and say why."""
        plugin = self._plugins.find(message)
        if plugin is None or not plugin.is_reference(message):
            return message.body
        fetch = partial(plugin.fetch, message)
        try:
            return (await self._context.retry_forever("read a task's key", fetch, _may_pass)).body
        except NonCriticalError:
            return None

    def read(self, message: Message, body: bytes | None) -> str:
        if len(message.body) > LARGEST_BODY:
            raise InvalidTaskError(f"an ordered task has at most {LARGEST_BODY:,} bytes")
        if body is None or (key := self._order_by(self._decode(body))) is None:
            return new_id()  # In a line of its own, it waits for no other task.
        return blake2b(payloads.encode(key), digest_size=16).hexdigest()


def _may_pass(error: Exception) -> bool:
    return not isinstance(error, NonCriticalError)


def _as_function(worker: Worker[Any]) -> Callable[[Any], Any]:
    name = worker.order_by
    if isinstance(name, str):
        return lambda task: task[name] if isinstance(task, Mapping) else getattr(task, name)
    function: Any = type(worker).order_by
    takes_self = inspect.isfunction(function) and function.__code__.co_argcount > 1
    return partial(function, worker) if takes_self else partial(function)
