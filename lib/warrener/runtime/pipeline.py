"""The path that every delivery of one type takes through a worker.

    consumer -> [sequencer] -> crash detector -> [turns] -> [rate limiter] -> dispatcher -> call

The stages in brackets are built only for a worker that needs them: the sequencer and turns are the
two halves of `order_by`. A call's outcome goes to the settler, then back through the same stages,
and then to the transport.
"""

import asyncio
from functools import partial

from warrener._util.background import Background
from warrener.protocol import queues
from warrener.retry import retry_forever
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.executors.base import Executor
from warrener.runtime.middleware import with_middleware
from warrener.runtime.settler import Settle, Settler
from warrener.runtime.stages.base import Stage, with_identify
from warrener.runtime.stages.crashes import CrashDetector
from warrener.transports import Consumer, Observable, Transport
from warrener.transports.base import Deliver


class Pipeline:
    def __init__(self, context: WorkerContext, type: str, executor: Executor) -> None:
        self.type = type
        self.paused = False
        self.has_turns = False
        """Whether it runs ordered tasks, which it may have inherited from an earlier deploy."""
        self.consumers: list[Consumer] = []
        self._context = context
        self._is_ordered = context.worker.order_by is not None
        self._stopping = False
        self._stages: list[Stage] = []
        self._closing_consumers = Background()
        self.settler = Settler(context, acks_directly=not self._is_ordered)
        handler = with_middleware(executor.run, context, type)
        self.dispatcher = Dispatcher(context, executor, handler, self.settler)

    @property
    def not_ready_reason(self) -> str | None:
        if self.paused:
            return None  # A paused worker is ready, or a fix could not be deployed during a pause.
        if self.settler.interrupter.stuck:
            return "an attempt that was cut short will not end"
        if self._stopping:
            return "stopping"
        if not (self.consumers and all(each.consuming for each in self.consumers)):
            return "not consuming"
        return "the broker is not confirming" if self._context.transport.stalled else None

    async def start(self) -> None:
        """Start consuming. It is called again to resume after a pause."""
        context, worker = self._context, self._context.worker
        self.paused = False
        if not self._stages:
            self.has_turns = self._is_ordered or await self._finds_turns()
            self._stages = self._build_stages()
        offer = with_identify(worker, self._connect_stages())
        self.dispatcher.start()
        consume, prefetch = context.source.consume, context.config.prefetch
        if not self._is_ordered:  # Otherwise the sequencer reads the work queue.
            self.consumers = [await consume(self.type, offer, prefetch, worker.exchange)]
        if self.has_turns:
            self.consumers.append(await consume(queues.turns(self.type), offer, prefetch))
        for stage in self._stages:
            await stage.start()

    async def pause(self) -> None:
        """Give back the tasks that have not started. Those that are running go on."""
        self.paused = True
        await self._stop_intake()
        consumers, self.consumers = self.consumers, []
        self._closing_consumers.start(self._close_when_settled(consumers))

    async def adopt_turns(self) -> None:
        """Start running turns too, if a replica with `order_by` has appeared since our start."""
        if self.has_turns or not await self._finds_turns():
            return
        was_paused = self.paused
        await self.pause()
        stages, self._stages = self._stages, []
        for stage in stages:
            await stage.close()
        if not was_paused:
            await self.start()

    async def drain(self, force_stop: asyncio.Event) -> None:
        """Stop for good. Running tasks get SHUTDOWN_TIMEOUT, or until `force_stop` is set."""
        self.paused, self._stopping = False, True
        await self._stop_intake()
        await self.dispatcher.drain(force_stop)
        await self.settler.close()
        for stage in self._stages:
            await stage.close()
        await self._closing_consumers.finish(timeout=1)
        await asyncio.gather(*(each.close() for each in self.consumers))

    async def _finds_turns(self) -> bool:
        """Removing `order_by` must not strand the tasks that were waiting for their turn."""
        context = self._context
        if not (context.source is context.transport and isinstance(context.source, Observable)):
            return False
        exists = partial(context.transport.exists, queues.turns(self.type))
        return await retry_forever("reach the broker", exists, worker=self.type)

    def _build_stages(self) -> list[Stage]:
        context, worker, dispatcher = self._context, self._context.worker, self.dispatcher
        stages: list[Stage] = []
        if isinstance(context.source, Transport):  # Other platforms count crashes themselves.
            stages.append(CrashDetector(context, self.type, self.has_turns, dispatcher))
        if self.has_turns:
            from warrener.runtime.stages.ordering.sequencer import OrderSequencer
            from warrener.runtime.stages.ordering.turns import TurnStage

            stages.append(turns := TurnStage(context, self.type, dispatcher))
            if self._is_ordered:
                stages.insert(0, OrderSequencer(context, self.type, self.settler, turns))
        if worker.rate_limit is not None:
            from warrener.runtime.stages.rate_limit import RateLimiter

            stages.append(RateLimiter(context, worker.rate_limit, dispatcher))
        return stages

    def _connect_stages(self) -> Deliver:
        """Link the stages in both directions, and return the way into the first."""
        offer: Deliver = self.dispatcher.offer
        for stage in reversed(self._stages):
            stage.forward, offer = offer, stage.offer
        settle: Settle = partial(self._context.source.settle, self.type)
        self.settler.settle_at_source = settle
        for stage in self._stages:
            stage.settle_upstream, settle = settle, stage.settle
        self.settler.settle_upstream = settle
        return offer

    async def _stop_intake(self) -> None:
        # The consumers stop first, or what is given back would be delivered again at once.
        await asyncio.gather(*(each.cancel() for each in self.consumers))
        self.dispatcher.stop()
        for stage in self._stages:
            await stage.stop()

    async def _close_when_settled(self, consumers: list[Consumer]) -> None:
        try:
            await self.dispatcher.wait_for_current_calls()
        finally:
            await asyncio.gather(*(each.close() for each in consumers))
