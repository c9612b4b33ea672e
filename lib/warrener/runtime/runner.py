"""One worker's life: from setup, through consuming, to the drain and teardown."""

import asyncio
from contextlib import AsyncExitStack
from time import monotonic
from typing import Any

from warrener._util.background import Background
from warrener.runtime.context import WorkerContext
from warrener.runtime.handler import bare_handler
from warrener.runtime.monitoring.listener import ControlListener
from warrener.runtime.pipeline import Pipeline
from warrener.transports import Observable
from warrener.worker import Worker

_TICK = 0.1  # seconds; how closely time limits are kept


class WorkerRunner(WorkerContext):
    stall_after: float = 2  # seconds without a tick that are worth a warning

    def __init__(self, worker: Worker[Any]) -> None:
        super().__init__(worker)
        self.pipelines: list[Pipeline] = []
        self._presences: list[ControlListener] = []
        self.hurry = asyncio.Event()
        """Set it to end the drain now."""

    @property
    def trouble(self) -> str | None:
        """Why the worker is not ready, or None if it is really consuming."""
        troubles = [lane.trouble for lane in self.pipelines] or ["setting up"]
        return next(filter(None, troubles), None)

    async def _start(self, undo: AsyncExitStack) -> None:
        worker = self.worker
        await worker._open()
        await self.call(worker.on_starting)
        undo.push_async_callback(self.call_while_stopping, worker.on_stopped)
        await super()._start(undo)
        handler = bare_handler(self)
        if worker.cpu_bound:
            from warrener.runtime.executors.processes import Pool

            pool = Pool(self)
            undo.push_async_callback(pool.close)
            await pool.start()
            handler = pool.run
        chores = Background()
        undo.push_async_callback(chores.finish)
        chores.start(self._watch())
        self.pipelines = [Pipeline(self, queue, handler) for queue in worker.queues()]
        undo.push_async_callback(self._drain)
        undo.push_async_callback(self.call_while_stopping, worker.on_stopping)
        for lane in self.pipelines:
            await self._start_lane(lane)
        if worker.schedule is not None:
            from warrener.runtime.scheduler import Scheduler

            scheduler = Scheduler(self, worker.schedule)
            await scheduler.check()
            chores.start(scheduler.run())
        worker.logger.info("consuming", simultaneous_tasks=self.limits.calls)

    async def _start_lane(self, lane: Pipeline) -> None:
        if self.source is self.transport and isinstance(self.transport, Observable):
            self._presences.append(presence := ControlListener(self, self.transport, lane))
            await presence.start()
        else:
            await lane.start()

    async def _drain(self) -> None:
        await asyncio.gather(*(presence.stop_following() for presence in self._presences))
        await asyncio.gather(*(lane.drain(self.hurry) for lane in self.pipelines))
        await asyncio.gather(*(presence.stop() for presence in self._presences))
        self.worker.logger.info("stopped")

    async def _watch(self) -> None:
        log, was_stalled = self.worker.logger, False
        while True:
            before = monotonic()
            await asyncio.sleep(_TICK)
            if (blocked := monotonic() - before) > self.stall_after:
                self.last_stall = monotonic()
                log.warning(
                    "the event loop was blocked; write blocking code in `def handle`",
                    seconds=round(blocked, 1),
                )
            for lane in self.pipelines:
                lane.dispatcher.enforce_time_limits()
            if self.transport.stalled and not was_stalled:
                log.warning("the broker is not confirming; it may have a memory or disk alarm")
            was_stalled = self.transport.stalled
