"""The thread in which a `BlockingClient` runs its `Client`, and what keeps it safe in a fork."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from warrener.client.client import Client

R = TypeVar("R")

_TIME_TO_PAUSE = 5  # seconds; the thread may be waiting for a lock that the forking one holds

lock = threading.RLock()
"""Held while a client thread is made, and during a fork."""

# A forked child shares its parent's sockets. These references keep its garbage collector from
# closing them.
_threads: set["ClientThread"] = set()


class ClientThread:
    """A `Client` on an event loop in a thread of its own, which also keeps up its heartbeats."""

    def __init__(self, client: Client) -> None:
        import uvloop

        self.pid = os.getpid()
        self.client = client
        self.callers = 0
        """How many threads are using it. It changes only under `lock`."""
        self._loop = uvloop.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="warrener", daemon=True)
        _threads.add(self)
        self._thread.start()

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

    def stop(self) -> None:
        """This does not wait, so the garbage collector may call it in any thread."""
        if self.pid == os.getpid():
            with suppress(RuntimeError):  # It has stopped already.
                self._loop.call_soon_threadsafe(self._stopping.set)

    def close(self) -> None:
        if self.pid == os.getpid():
            self.stop()
            self._thread.join()

    def pause_for_fork(self) -> None:
        """Hold the loop between two callbacks, for as long as the caller has `lock`."""
        if self.pid != os.getpid() or self._thread is threading.current_thread():
            return
        paused = threading.Event()

        def pause() -> None:
            paused.set()
            with lock:
                pass

        with suppress(RuntimeError):  # It has stopped.
            self._loop.call_soon_threadsafe(pause)
            for _ in range(_TIME_TO_PAUSE * 100):
                if paused.wait(0.01) or not self._thread.is_alive():
                    return

    def _serve(self) -> None:
        async def close_when_stopped() -> None:
            await self._stopping.wait()
            await self.client.close()

        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(close_when_stopped())
        finally:
            _threads.discard(self)


def _before_fork() -> None:
    """A child that inherited an import half done, as on a client's first use, would hang in it."""
    lock.acquire()
    for thread in list(_threads):
        thread.pause_for_fork()


def _after_fork_in_child() -> None:
    global lock
    lock = threading.RLock()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: lock.release(),
    after_in_child=_after_fork_in_child,
)
