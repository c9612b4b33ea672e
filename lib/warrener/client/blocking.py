"""The client for Django, Flask and scripts."""

import os
import weakref
from collections.abc import Callable, Coroutine, Iterable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from warrener.client import thread as client_thread
from warrener.client.client import Client
from warrener.env import Env
from warrener.errors import WarrenerError
from warrener.worker import Target

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["BlockingClient", P], R]:
    @wraps(method)
    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._run(lambda client: method(client, *args, **kwargs))

    return call


class BlockingClient:
    """`Client`'s calls without `await`. One may be shared by threads and inherited by forks."""

    def __init__(self, url: str | None = None, *, env: Env | None = None, timeout: float = 30):
        self._make_client = partial(Client, url, env=env, timeout=timeout)
        self._thread: client_thread.ClientThread | None = None

    submit = _blocking(Client.submit)
    call = _blocking(Client.call)

    @overload
    def submit_all(
        self, to: Target[T], payloads: Iterable[T], *, delay: float = 0
    ) -> list[str | WarrenerError]: ...

    @overload
    def submit_all(
        self, to: Iterable[tuple[Target[Any], Any]], *, delay: float = 0
    ) -> list[str | WarrenerError]: ...

    def submit_all(
        self, to: Any, payloads: Iterable[Any] | None = None, *, delay: float = 0
    ) -> list[str | WarrenerError]:
        """As `Client.submit_all`."""
        # Read here: a lazy source, such as a Django query, may refuse to run on an event loop.
        pairs = list(to) if payloads is None else [(to, payload) for payload in payloads]
        return self._run(lambda client: client.submit_all(pairs, delay=delay))

    def close(self) -> None:
        """Close the connection now, or when the calls that other threads are making have ended.

        Otherwise it is closed when the client is collected.
        """
        with client_thread.lock:
            thread, self._thread = self._thread, None
            if thread is None:
                return
            self._finalizer.detach()
            if thread.callers:
                return
        thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _run(self, call: Callable[[Client], Coroutine[Any, Any, R]]) -> R:
        with client_thread.lock:
            if self._thread is None or self._thread.pid != os.getpid():
                self._thread = client_thread.ClientThread(self._make_client())
                self._finalizer = weakref.finalize(self, self._thread.stop)
                self._finalizer.atexit = False
            thread = self._thread
            thread.callers += 1
        try:
            return thread.run(call(thread.client))
        finally:
            with client_thread.lock:
                thread.callers -= 1
                if thread is not self._thread and not thread.callers:  # `close` left it to us.
                    thread.stop()
