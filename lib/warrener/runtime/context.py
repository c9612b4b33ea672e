"""What every part of a started worker shares: its event loop, threads and transport."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from warrener.errors import DefinitionError, WarrenerError
from warrener.log import adopt_settings
from warrener.protocol import tracing
from warrener.protocol.message import check_delay, check_id, new_id
from warrener.protocol.outgoing import Outgoing
from warrener.retry import retry_forever
from warrener.runtime.config import RunConfig
from warrener.runtime.failures import is_critical
from warrener.runtime.interruption.offloading import track_offloaded_work
from warrener.runtime.thread_pool import ThreadPool
from warrener.task import PublishScope, Task, current
from warrener.transports import open_source, open_transport
from warrener.worker import Worker

T = TypeVar("T")

_SPARE_THREADS = 256  # for hooks, and for workers with several queues


class WorkerContext:
    jitters_retries = True
    """A sandbox turns this off, so that a test can count on each wait."""
    probes_port: int | None = None

    def __init__(self, worker: Worker[Any]) -> None:
        adopt_settings(worker.env)
        self.worker = worker
        self.config = RunConfig.of(worker)
        try:
            worker._decoder  # noqa: B018 - A bad type should fail now, and not for each task.
        except (TypeError, NameError) as error:
            name = type(worker).__name__
            raise DefinitionError(f"{name}'s payload type cannot be decoded: {error}") from None
        self.loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        self.pid = os.getpid()
        self.transport = open_transport(worker.env)
        """Carries the tasks that the worker sends."""
        self.source = open_source(worker.env) if worker.env.get("SOURCE_URL") else self.transport
        """Delivers the tasks that it handles."""
        self.last_stall = 0.0
        """When the event loop was last found to have been blocked, by `monotonic`."""
        self.on_stuck: Callable[[], None] | None = None
        """Set by whoever owns the process. Called when an attempt cannot be ended without it."""
        track_offloaded_work(self.loop)
        self._threads = ThreadPool(self.config.slots + _SPARE_THREADS, worker.type)
        self.cleanup = AsyncExitStack()
        """What `stop` undoes, in the reverse of the order in which it was done."""
        self._stopping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        worker, cleanup = self.worker, self.cleanup
        if worker._runtime is not None:
            raise WarrenerError(f"{type(worker).__name__} is already started")
        worker._runtime = self
        cleanup.callback(setattr, worker, "_runtime", None)
        cleanup.callback(self._threads.close)
        for transport in {self.transport, self.source}:
            cleanup.push_async_callback(transport.close)
        cleanup.push_async_callback(worker._resources.close)
        try:
            await self._start(cleanup)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        if self._stopping is None:
            self._stopping = asyncio.create_task(self.cleanup.aclose())
        await asyncio.shield(self._stopping)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the worker's: on the loop if it is async, else in a thread."""
        if inspect.iscoroutinefunction(function):
            return await function(*args)
        return await self.call_in_thread(function, *args)

    async def call_in_thread(self, function: Callable[..., Any], *args: Any) -> Any:
        value = await self._threads.run(function, *args)
        # An `async def` under a plain decorator looks like a `def`, and returns a coroutine.
        return await value if value is not None and inspect.isawaitable(value) else value

    async def call_while_stopping(self, hook: Callable[[], Any]) -> None:
        """A hook that hangs must not keep the worker from stopping."""
        calling = asyncio.create_task(self.call(hook))
        await asyncio.wait([calling], timeout=max(self.config.shutdown_timeout, 1))
        if calling.cancel():
            self.worker.logger.warning(f"{hook.__name__} passed SHUTDOWN_TIMEOUT, and was left")
        else:
            calling.result()

    async def retry_forever(
        self,
        doing: str,
        action: Callable[[], Awaitable[T]],
        is_transient: Callable[[Exception], bool] = lambda _: True,
    ) -> T:
        return await retry_forever(doing, action, is_transient, worker=self.worker.type)

    def add_task(
        self, to: Any, payload: Any, id: str | None, parent: Task[Any] | None, delay: float
    ) -> Coroutine[Any, Any, str]:
        scope = parent or current.get()

        def make_id(queue: str, body: bytes) -> str:
            if id is not None:
                return check_id(id)
            if isinstance(scope, Task):
                return scope.child_id(queue, body)
            if scope is None:
                return new_id()
            raise TypeError("in a batch, add_task needs parent=task, or an id of your own")

        child = Outgoing(to, payload, make_id)
        publish = self._publish(child, check_delay(delay), parent)
        return (scope or PublishScope()).send(child.id, publish)

    async def _publish(self, child: Outgoing, delay: float, parent: Task[Any] | None) -> None:
        await child.check()
        if parent is None or not tracing.is_on():
            return await child.publish(self.transport, delay)
        with tracing.within_trace_of(parent.message):
            await child.publish(self.transport, delay)

    async def _start(self, cleanup: AsyncExitStack) -> None:
        await self.retry_forever("set up", lambda: self.call(self.worker.setup), is_critical)
        cleanup.push_async_callback(self.call_while_stopping, self.worker.teardown)
