"""The way that one queue's deliveries take through a worker.

consumer -> crash watch -> [ordering] -> [throttle] -> dispatcher -> call -> settler
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from warrener.hooks import overrides
from warrener.protocol import queues
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.handler import Handler, wrap
from warrener.runtime.monitoring.stats import Stats
from warrener.runtime.settler import Settle, Settler
from warrener.runtime.stages.crashes import CrashWatch
from warrener.transports import Consumer, Delivery, Transport


class Stage(Protocol):
    """Holds deliveries back for a while, and then offers them on."""

    def offer(self, delivery: Delivery) -> None: ...

    async def stop(self) -> None:
        """Offer on all that is held, and hold no more."""


class Pipeline:
    def __init__(self, host: WorkerContext, type: str, handler: Handler) -> None:
        self.type = self._queue = type
        self.stats = Stats()
        self.paused = False
        self._runtime = host
        self._handler = wrap(handler, host, type)
        self._assemble()

    def _assemble(self) -> None:
        """The parts serve once: after a drain it takes new ones."""
        host, worker, type = self._runtime, self._runtime.worker, self.type
        self.consumer: Consumer | None = None
        self._stages: list[Stage] = []
        self._draining = False
        self._ordering = None
        settle: Settle = partial(host.source.settle, type)
        if worker.order_by is not None:
            from warrener.runtime.stages.ordering.stage import Ordering

            self._queue = queues.turns(type)
            self._ordering = Ordering(host, type)
            settle = self._ordering.settle
        settler = Settler(host, self.stats, settle, is_quick=self._ordering is None)
        self.dispatcher = Dispatcher(host, self._handler, settler)
        offer: Callable[[Delivery], None] = self.dispatcher.offer
        if worker.rate_limit is not None:
            from warrener.runtime.stages.rate_limit import Throttle

            offer = self._add(Throttle(host, worker.rate_limit, settler, offer))
        if self._ordering is not None:
            self._ordering.connect(self.dispatcher, offer)
            offer = self._add(self._ordering)
        self._crashes = None
        if isinstance(host.source, Transport):  # any other platform counts deaths itself
            claim = self._ordering.claim if self._ordering else None
            self._crashes = CrashWatch(host, self._queue, self.dispatcher, offer, claim)
            offer = self._crashes.screen
        self._offer = offer

    @property
    def trouble(self) -> str | None:
        """Why it is not ready, or None if it is really consuming."""
        if self.paused:
            return None  # or a fix could not be rolled out during a pause
        if self._draining:
            return "stopping"
        if self.consumer is None or not self.consumer.consuming:
            return "not consuming"
        return "the broker is not confirming" if self._runtime.transport.stalled else None

    @property
    def in_flight(self) -> int:
        return sum(len(call.deliveries) for call in tuple(self.dispatcher.calls))

    async def start(self) -> None:
        host, exchange = self._runtime, self._runtime.worker.exchange
        if self._ordering is not None:
            await self._ordering.prepare()
            exchange = None
        deliver = self._identify if overrides(host.worker, "identify") else self._offer
        self.consumer = await host.source.consume(
            self._queue, deliver, host.limits.prefetch, exchange
        )
        if self._ordering is not None:
            self._ordering.start()  # only now: a transport that keeps no order has refused above
        if self._crashes is not None:
            self._crashes.start()

    async def pause(self) -> None:
        """Give back what has not started, and wait for the rest however long it takes."""
        self.paused = True
        await self._stop_intake()
        while self.dispatcher.calls:
            await asyncio.sleep(0.05)
        await self._let_go(asyncio.Event())

    async def resume(self) -> None:
        self._assemble()
        self.paused = False
        await self._runtime.retry_forever("resume", self.start)

    async def drain(self, hurry: asyncio.Event) -> None:
        self.paused = False
        await self._stop_intake()
        await self._let_go(hurry)

    async def _stop_intake(self) -> None:
        self._draining = True
        if self._crashes is not None:
            self._crashes.take_no_more()
        if self.consumer is not None:
            await self.consumer.cancel()  # first, or what is given back would come straight back
        self.dispatcher.start_no_more()
        for stage in reversed(self._stages):
            await stage.stop()

    async def _let_go(self, hurry: asyncio.Event) -> None:
        await self.dispatcher.drain(hurry)
        if self._crashes is not None:
            await self._crashes.stop()
        if self._ordering is not None:
            await self._ordering.close()
        if self.consumer is not None:
            await self.consumer.close()

    def _add(self, stage: Stage) -> Callable[[Delivery], None]:
        self._stages.append(stage)
        return stage.offer

    def _identify(self, delivery: Delivery) -> None:
        try:
            delivery.message = self._runtime.worker.identify(delivery.message) or delivery.message
        except Exception:
            self._runtime.worker.logger.exception("identify failed; the task keeps its id")
        self._offer(delivery)
