"""Reading a task's key, as the worker's `order_by` says."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.protocol.message import Message, new_id
from warrener.runtime.stages.ordering.store import LARGEST_BODY
from warrener.worker import Worker


class KeyReader:
    def __init__(self, worker: Worker[Any]) -> None:
        self._decode = worker.decode
        self._order_by = _as_function(worker)

    def __call__(self, message: Message) -> str:
        if len(message.body) > LARGEST_BODY:
            raise InvalidTaskError(f"an ordered task has at most {LARGEST_BODY:,} bytes")
        if (key := self._order_by(self._decode(message.body))) is None:
            return new_id()  # In a line of its own, it waits for no other task.
        return blake2b(payloads.encode(key), digest_size=16).hexdigest()


def _as_function(worker: Worker[Any]) -> Callable[[Any], Any]:
    name = worker.order_by
    if isinstance(name, str):
        return lambda task: task[name] if isinstance(task, Mapping) else getattr(task, name)
    function: Any = type(worker).order_by
    takes_self = inspect.isfunction(function) and function.__code__.co_argcount > 1
    return partial(function, worker) if takes_self else partial(function)
