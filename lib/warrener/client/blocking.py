"""The client for Django, Flask and scripts."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterable
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

from warrener.client.client import Client
from warrener.env import Env
from warrener.errors import WarrenerError
from warrener.worker import Target

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_starting = threading.Lock()
# A forked child shares its parent's sockets. These references keep its garbage collector from
# closing them.
_client_threads: set["_ClientThread"] = set()


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class _ClientThread:
    """A `Client` on an event loop in a thread of its own, which also keeps up its heartbeats."""

    def __init__(self, client: Client) -> None:
        import uvloop

        self.pid = os.getpid()
        self.client = client
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="warrener", daemon=True)
        self._thread.start()
        _client_threads.add(self)

    def run(self, call: Coroutine[Any, Any, R]) -> R:
        """Like `run_coroutine_threadsafe`, but without its extra future, which costs 10%."""
        started: list[asyncio.Task[R]] = []
        ended: SimpleQueue[asyncio.Task[R]] = SimpleQueue()

        def start() -> None:
            started.append(self._loop.create_task(call))
            started[0].add_done_callback(ended.put)

        self._loop.call_soon_threadsafe(start)
        try:
            task = ended.get()
        except BaseException:  # we were interrupted
            self._loop.call_soon_threadsafe(lambda: started[0].cancel())
            raise
        return task.result()

    def close(self) -> None:
        self.run(self.client.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        _client_threads.remove(self)


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["BlockingClient", P], R]:
    @wraps(method)
    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        thread = self._thread_of_this_process()
        return thread.run(method(thread.client, *args, **kwargs))

    return call


class BlockingClient:
    """`Client`'s calls without `await`. One may be shared by threads and inherited by forks."""

    def __init__(self, url: str | None = None, *, env: Env | None = None, timeout: float = 30):
        self._make_client = partial(Client, url, env=env, timeout=timeout)
        self._client_thread: _ClientThread | None = None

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
        thread = self._thread_of_this_process()
        return thread.run(thread.client.submit_all(pairs, delay=delay))

    def close(self) -> None:
        """Close the connection. This is optional, since every submit waits for its confirmation."""
        with _starting:
            thread, self._client_thread = self._client_thread, None
        if thread is not None and thread.pid == os.getpid():
            thread.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _thread_of_this_process(self) -> _ClientThread:
        with _starting:
            if self._client_thread is None or self._client_thread.pid != os.getpid():
                self._client_thread = _ClientThread(self._make_client())
            return self._client_thread
