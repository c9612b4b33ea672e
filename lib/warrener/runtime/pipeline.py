"""The path that every delivery of one type takes through a worker.

    consumer -> crash detector -> [ordering] -> [rate limiter] -> dispatcher -> call -> settler

The stages in brackets are built only for a worker that declares them. A delivery's outcome goes
from the settler back through the same stages, and then to the transport.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from warrener._util.background import Background
from warrener.hooks import overrides
from warrener.protocol import queues
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.executors.base import Executor
from warrener.runtime.middleware import with_middleware
from warrener.runtime.settler import Settle, Settler
from warrener.runtime.stages.base import Stage
from warrener.runtime.stages.crashes import CrashDetector
from warrener.transports import Consumer, Delivery, Transport


class Pipeline:
    def __init__(self, context: WorkerContext, type: str, executor: Executor) -> None:
        self.type = type
        self.paused = False
        self.consumer: Consumer | None = None
        self._context = context
        self._is_ordered = context.worker.order_by is not None
        self._queue = queues.turns(type) if self._is_ordered else type
        self._stopping = False
        self._closing_consumers = Background()

        self.settler = Settler(context, acks_directly=not self._is_ordered)
        handler = with_middleware(executor.run, context, type)
        self.dispatcher = Dispatcher(context, executor, handler, self.settler)
        self._stages = self._build_stages()
        self._offer = self._connect_stages()

    @property
    def not_ready_reason(self) -> str | None:
        if self.paused:
            return None  # A paused worker is ready, or a fix could not be deployed during a pause.
        if self._stopping:
            return "stopping"
        if self.consumer is None or not self.consumer.consuming:
            return "not consuming"
        return "the broker is not confirming" if self._context.transport.stalled else None

    async def start(self) -> None:
        """Start consuming. It is called again to resume after a pause."""
        context = self._context
        self.paused = False
        self.dispatcher.start()
        deliver = self._identify if overrides(context.worker, "identify") else self._offer
        exchange = None if self._is_ordered else context.worker.exchange
        self.consumer = await context.source.consume(
            self._queue, deliver, context.config.prefetch, exchange
        )
        for stage in self._stages:
            await stage.start()

    async def pause(self) -> None:
        """Give back the tasks that have not started. Those that are running go on."""
        self.paused = True
        await self._stop_intake()
        if self.consumer is not None:
            self._closing_consumers.start(self._close_when_settled(self.consumer))
            self.consumer = None

    async def drain(self, force_stop: asyncio.Event) -> None:
        """Stop for good. Running tasks get SHUTDOWN_TIMEOUT, or until `force_stop` is set."""
        self.paused, self._stopping = False, True
        await self._stop_intake()
        await self.dispatcher.drain(force_stop)
        await self.settler.close()
        for stage in self._stages:
            await stage.close()
        await self._closing_consumers.finish(timeout=1)
        if self.consumer is not None:
            await self.consumer.close()

    def _build_stages(self) -> list[Stage]:
        context, worker, dispatcher = self._context, self._context.worker, self.dispatcher
        stages: list[Stage] = []
        if isinstance(context.source, Transport):  # Other platforms count crashes themselves.
            stages.append(CrashDetector(context, self._queue, dispatcher))
        if self._is_ordered:
            from warrener.runtime.stages.ordering.stage import Ordering

            stages.append(Ordering(context, self.type, dispatcher))
        if worker.rate_limit is not None:
            from warrener.runtime.stages.rate_limit import RateLimiter

            stages.append(RateLimiter(context, worker.rate_limit, self.settler))
        return stages

    def _connect_stages(self) -> Callable[[Delivery], None]:
        """Link the stages in both directions, and return the way into the first."""
        offer = self.dispatcher.offer
        for stage in reversed(self._stages):
            stage.forward, offer = offer, stage.offer
        settle: Settle = partial(self._context.source.settle, self._queue)
        self.settler.ack = settle
        for stage in self._stages:
            stage.settle_upstream, settle = settle, stage.settle
        self.settler.settle_upstream = settle
        return offer

    def _identify(self, delivery: Delivery) -> None:
        try:
            delivery.message = self._context.worker.identify(delivery.message) or delivery.message
        except Exception:
            self._context.worker.logger.exception("identify failed; the task keeps its id")
        self._offer(delivery)

    async def _stop_intake(self) -> None:
        # The consumer stops first, or what is given back would be delivered again at once.
        if self.consumer is not None:
            await self.consumer.cancel()
        self.dispatcher.stop()
        for stage in self._stages:
            await stage.stop()

    async def _close_when_settled(self, consumer: Consumer) -> None:
        try:
            await self.dispatcher.wait_for_current_calls()
        finally:
            await consumer.close()
