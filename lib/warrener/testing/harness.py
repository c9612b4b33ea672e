"""Runs real workers, and records what they send and the outcome of each attempt."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from time import monotonic
from typing import Any
from unittest.mock import patch

from warrener.env import Env
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.protocol.outcome import Outcome
from warrener.runtime.runner import WorkerRunner
from warrener.task import current
from warrener.testing.overrides import check_overrides
from warrener.testing.records import Handled, SandboxError, Sent
from warrener.transports import Delivery
from warrener.transports.memory import Memory
from warrener.transports.memory.store import Watcher
from warrener.worker import Worker


class _RecordingTransport(Memory):
    def __init__(self, url: str, delivers: bool) -> None:
        super().__init__(url, Env({}))
        self.sent: list[Sent] = []
        self._delivers = delivers

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        if not queue.startswith(queues.OWN_PREFIXES):
            self.sent.append(Sent.of(queue, message, delay))
        self._enqueue(queue, message, delay)

    async def publish_until_confirmed(
        self, delivery: Delivery, queue: str, copy: Message, delay: float = 0
    ) -> bool:
        """The runtime's own copy of a task, such as its retry, was not sent by the handler."""
        if delivery.held:
            self._enqueue(queue, copy, delay)
        return delivery.held

    def _enqueue(self, queue: str, message: Message, delay: float) -> None:
        if self._delivers:
            self.store.put(queue, message, delay)


class Harness:
    """With `one_task`, nothing that is sent or retried is delivered."""

    def __init__(self, url: str, timeout: float, *, one_task: bool = False) -> None:
        self.handled: list[Handled] = []
        self._transport = _RecordingTransport(url, delivers=not one_task)
        self.store, self.sent = self._transport.store, self._transport.sent
        self._timeout = timeout
        self._deadline = monotonic() + timeout
        self._queues: set[str] = set()
        self._hooks_running = 0
        self._changed = asyncio.Event()
        # A child process would see neither the mocks nor these queues.
        self._disabled = {"schedule": None, "rate_limit": None, "cpu_bound": False}
        if one_task:
            self._disabled["order_by"] = None

    @asynccontextmanager
    async def running(self, workers: Iterable[Worker[Any]]) -> AsyncIterator[None]:
        async with AsyncExitStack() as undo:
            for worker in workers:
                await self._start(worker, undo)
            yield

    async def wait_until_idle(self) -> float | None:
        """Wait until every due task is settled. Return the seconds until the next, if any."""
        while True:
            self._changed.clear()
            for each in self.handled:
                if isinstance(each.error, SandboxError):
                    raise each.error
            waits = {q: wait for q, wait in self.store.unfinished() if q in self._queues}
            soonest = min(waits.values(), default=None)
            if not self._hooks_running and (soonest is None or soonest > 0):
                return soonest
            if monotonic() > self._deadline:
                raise SandboxError(
                    f"{', '.join(waits) or 'on_handled'} was still busy after {self._timeout:g} "
                    f"real seconds and {len(self.handled)} attempts. If it is only slow, raise "
                    "sandbox.timeout; if it never ends by design, use run(seconds=...)"
                )
            with suppress(TimeoutError):
                async with asyncio.timeout(self._deadline - monotonic()):
                    await self._changed.wait()

    def _watch(self, queue: str, undo: AsyncExitStack) -> None:
        """The store notifies when a task is added, and when a consumer has settled all its own."""
        self._queues.add(queue)
        watcher = Watcher(queue)
        watcher.changed = self._changed
        self.store.watchers.add(watcher)
        undo.callback(self.store.watchers.discard, watcher)

    async def _start(self, worker: Worker[Any], undo: AsyncExitStack) -> None:
        runner = WorkerRunner(worker)
        runner.transport = runner.source = self._transport
        runner.jitters_retries = False
        runner.force_stop.set()  # Do not wait for tasks that are running when the test ends.
        for queue in worker.queues():
            self._watch(queue, undo)
            self._watch(queues.turns(queue), undo)
        own_setup, own_on_handled = worker.setup, worker.on_handled
        starting = ExitStack()

        async def setup() -> None:
            await runner.call(own_setup)  # It goes first, because it may set these options.
            check_overrides(worker)
            for option, off in self._disabled.items():
                if getattr(worker, option):
                    starting.enter_context(patch.object(worker, option, off))

        async def on_handled(message: Message, outcome: Outcome) -> None:
            self.handled.append(Handled(worker.type, message, outcome))
            self._hooks_running += 1
            try:
                await runner.call(own_on_handled, message, outcome)
                if scope := current.get():
                    await scope.confirmed()
            finally:
                self._hooks_running -= 1
                self._changed.set()

        for hook in (setup, on_handled):
            undo.enter_context(patch.object(worker, hook.__name__, hook))
        try:
            with starting:
                async with asyncio.timeout(self._deadline - monotonic()) as limit:
                    await runner.start()
        except TimeoutError:
            if not limit.expired():
                raise
            name = type(worker).__name__
            raise SandboxError(f"{name} did not start in {self._timeout:g} s") from None
        undo.push_async_callback(runner.stop)
