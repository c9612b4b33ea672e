"""The wrapper through which a `def handle` thread uses `db`, `redis` and `cache`."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from operator import getitem
from queue import SimpleQueue
from typing import Any

from warrener.cache import Cache
from warrener.errors import WarrenerError

# Objects from these modules have asynchronous methods, so they are wrapped in turn.
_ASYNC_MODULES = ("motor.", "redis.asyncio.", "redis.commands.")
_END = object()

# Callbacks for the blocked thread to run while it waits. None ends the wait.
_callbacks: ContextVar[SimpleQueue[Callable[[], None] | None]] = ContextVar("callbacks")
_calls_by_thread: dict[int, Future[Any]] = {}


class Blocking:
    """A proxy for use in another thread. Each call runs on `loop`, and blocks until it is done.

    Cursors work with `for`, and pipelines, sessions and streams with `with`. On the loop's own
    thread, where blocking would deadlock, it returns the target's own attributes instead.
    """

    def __init__(self, target: Any, loop: asyncio.AbstractEventLoop, pid: int) -> None:
        """`pid` is the process in which the loop runs."""
        self.__target = target
        self.__loop = loop
        self.__pid = pid

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Blocking")):
            raise AttributeError(name)
        if self.__on_loop():
            return getattr(self.__target, name)
        if name == "get" and isinstance(self.__target, Cache):
            return self.__get_from_cache
        value = self.__run(getattr, self.__target, name)
        return self.__wrap(value) if inspect.isroutine(value) else value

    def __getitem__(self, key: Any) -> Any:
        return self.__run(getitem, self.__target, key)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        positional = [self.__unwrap(value) for value in args]
        named = {name: self.__unwrap(value) for name, value in kwargs.items()}
        return self.__run(partial(self.__target, *positional, **named))

    def __iter__(self) -> Iterator[Any]:
        iterator = self.__unwrap(self.__run(aiter, self.__target))
        while (item := self.__run(anext, iterator, _END)) is not _END:
            yield item

    def __enter__(self) -> Any:
        if hasattr(type(self.__target), "__aenter__"):
            return self.__run(self.__target.__aenter__)
        return self  # a GridFS download only needs closing

    def __exit__(self, *error: object) -> Any:
        if hasattr(type(self.__target), "__aexit__"):
            return self.__run(self.__target.__aexit__, *error)
        self.close()
        return None

    def __repr__(self) -> str:
        return f"Blocking({type(self.__target).__name__})"

    def __get_from_cache(
        self, key: str, resolver: Callable[[], Any] | None = None, ttl: float | None = None
    ) -> Any:
        # The resolver may block, so it runs in the calling thread and not on the loop.
        return self.__run(
            self.__target.get, key, resolver and partial(_run_in_calling_thread, resolver), ttl
        )

    def __run(self, function: Callable[..., Any], *args: Any) -> Any:
        if self.__on_loop():
            return function(*args)
        if os.getpid() != self.__pid:
            raise WarrenerError(
                "a forked process cannot use its worker's db, redis, cache or add_task; "
                "return the result to the handler, or open a client of its own"
            )
        callbacks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

        async def call() -> Any:
            _callbacks.set(callbacks)
            result = function(*args)
            return await result if inspect.isawaitable(result) else result

        done = asyncio.run_coroutine_threadsafe(call(), self.__loop)
        done.add_done_callback(lambda _: callbacks.put(None))
        try:
            _calls_by_thread[threading.get_ident()] = done
            while callback := callbacks.get():
                callback()
        finally:
            done.cancel()  # It is still running only if this thread was interrupted.
            _calls_by_thread.pop(threading.get_ident(), None)
        result = done.result()
        return self.__wrap(result) if _is_asynchronous(result) else result

    def __on_loop(self) -> bool:
        with suppress(RuntimeError):
            return asyncio.get_running_loop() is self.__loop
        return False

    def __wrap(self, value: Any) -> "Blocking":
        return Blocking(value, self.__loop, self.__pid)

    @staticmethod
    def __unwrap(value: Any) -> Any:
        return value.__target if isinstance(value, Blocking) else value


def cancel_blocking_call(thread: int) -> None:
    """Cancel the call that a thread is blocked on, if there is one."""
    if call := _calls_by_thread.get(thread):
        call.cancel()


def _is_asynchronous(value: object) -> bool:
    kind = type(value)
    return kind.__module__.startswith(_ASYNC_MODULES) or hasattr(kind, "__aiter__")


async def _run_in_calling_thread(function: Callable[[], Any]) -> Any:
    """Run `function` in the thread that is blocked on the current call."""
    future: Future[Any] = Future()

    def callback() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except StopIteration as error:  # An asyncio future refuses it, and would hang.
                future.set_exception(RuntimeError(f"the resolver raised {error!r}"))
            except BaseException as error:
                future.set_exception(error)

    _callbacks.get().put(callback)
    return await asyncio.wrap_future(future)
