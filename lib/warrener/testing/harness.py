"""Real, started workers, with what they send and settle written down."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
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
from warrener.worker import Worker

_POLL = 0.002  # seconds


class _Recording(Memory):
    def __init__(self, url: str, delivers: bool) -> None:
        super().__init__(url, Env({}))
        self.sent: list[Sent] = []
        self._delivers = delivers

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        if not queue.startswith(queues.OWN_PREFIXES):
            self.sent.append(Sent.of(queue, message, delay))
        self._keep(queue, message, delay)

    async def publish_until_confirmed(
        self, delivery: Delivery, queue: str, copy: Message, delay: float = 0
    ) -> bool:
        """The runtime's own copy of a task, such as its retry, was not sent by the handler."""
        if delivery.held:
            self._keep(queue, copy, delay)
        return delivery.held

    def _keep(self, queue: str, message: Message, delay: float) -> None:
        if self._delivers:
            self.store.put(queue, message, delay)


class Harness:
    """With `one_task`, nothing that is sent or retried is delivered."""

    def __init__(self, url: str, timeout: float, *, one_task: bool = False) -> None:
        self.handled: list[Handled] = []
        self._transport = _Recording(url, delivers=not one_task)
        self.store, self.sent = self._transport.store, self._transport.sent
        self._timeout = timeout
        self._deadline = monotonic() + timeout
        self._queues: set[str] = set()
        self._reporting = 0
        # A child process would see neither the stand-ins nor these queues.
        self._switched_off = {"schedule": None, "rate_limit": None, "cpu_bound": False}
        if one_task:
            self._switched_off["order_by"] = None

    @asynccontextmanager
    async def running(self, workers: Iterable[Worker[Any]]) -> AsyncIterator[None]:
        async with AsyncExitStack() as undo:
            for worker in workers:
                await self._start(worker, undo)
            yield

    async def rest(self) -> float | None:
        """Wait until all that is due is settled. Returns the seconds until more is, if any."""
        while True:
            for each in self.handled:
                if isinstance(each.error, SandboxError):
                    raise each.error
            waits = {q: wait for q, wait in self.store.unfinished() if q in self._queues}
            soonest = min(waits.values(), default=None)
            if not self._reporting and (soonest is None or soonest > 0):
                return soonest
            if monotonic() > self._deadline:
                raise SandboxError(
                    f"{', '.join(waits) or 'on_handled'} was still busy after {self._timeout:g} "
                    f"real seconds and {len(self.handled)} attempts. If it is only slow, raise "
                    "sandbox.timeout; if it never ends by design, use run(seconds=...)"
                )
            await asyncio.sleep(_POLL)

    def skip(self, seconds: float) -> None:
        self.store.skip(seconds)

    async def _start(self, worker: Worker[Any], undo: AsyncExitStack) -> None:
        service = WorkerRunner(worker)
        service.transport = service.source = self._transport
        service.force_stop.set()  # whatever still runs at the end has outlasted the test
        self._queues.update(worker.queues(), map(queues.turns, worker.queues()))
        own_setup, own_report = worker.setup, worker.on_handled
        starting = ExitStack()

        async def setup() -> None:
            await service.call(own_setup)  # first, since it may set any of these
            check_overrides(worker)
            for option, off in self._switched_off.items():
                if getattr(worker, option):
                    starting.enter_context(patch.object(worker, option, off))

        async def on_handled(message: Message, outcome: Outcome) -> None:
            self.handled.append(Handled(worker.type, message, outcome))
            self._reporting += 1
            try:
                await service.call(own_report, message, outcome)
                if sender := current.get():
                    await sender.confirmed()
            finally:
                self._reporting -= 1

        for hook in (setup, on_handled):
            undo.enter_context(patch.object(worker, hook.__name__, hook))
        try:
            with starting:
                async with asyncio.timeout(self._deadline - monotonic()) as limit:
                    await service.start()
        except TimeoutError:
            if not limit.expired():
                raise
            name = type(worker).__name__
            raise SandboxError(f"{name} did not start in {self._timeout:g} s") from None
        undo.push_async_callback(service.stop)
