"""Starts one worker, keeps it running, and stops it."""

import asyncio
from contextlib import AsyncExitStack
from time import monotonic
from typing import Any

from warrener._util.background import Background
from warrener.runtime.context import WorkerContext
from warrener.runtime.executors.base import Executor
from warrener.runtime.executors.local import local_executor
from warrener.runtime.monitoring.listener import ControlListener
from warrener.runtime.pipeline import Pipeline
from warrener.transports import Observable
from warrener.worker import Worker

_TICK = 0.1  # seconds; the precision of time limits


class WorkerRunner(WorkerContext):
    stall_after: float = 2
    """A blocked event loop is reported after this many seconds."""

    def __init__(self, worker: Worker[Any]) -> None:
        super().__init__(worker)
        self.pipelines: list[Pipeline] = []
        """One for each queue that the worker consumes."""
        self.force_stop = asyncio.Event()
        """Set this to stop without waiting for running tasks."""
        self._listeners: list[ControlListener] = []
        self._waits_only_for_stuck = asyncio.Event()

    async def stop(self) -> None:
        """A stuck attempt does not hold this up. But its task stays held, and the rest of the
        stop goes on in the background, until it ends or `stop_for_good` is called."""
        waits = [super().stop(), self._waits_only_for_stuck.wait()]
        tasks = [asyncio.create_task(each) for each in waits]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        for task in done:
            task.result()

    async def stop_for_good(self) -> None:
        """Finish a `stop`, in a process that is about to end. Stuck attempts are frozen."""
        for pipeline in self.pipelines:
            pipeline.settler.interrupter.abandon_stuck(freeze=True)
        await super().stop()

    async def _start(self, cleanup: AsyncExitStack) -> None:
        worker = self.worker
        await worker._open()
        await self.call(worker.on_starting)
        cleanup.push_async_callback(self.call_while_stopping, worker.on_stopped)
        await super()._start(cleanup)
        executor = self._make_executor()
        cleanup.push_async_callback(executor.close)
        await executor.start()
        background = Background()
        cleanup.push_async_callback(background.finish)
        background.start(self._tick_forever())
        self.pipelines += [Pipeline(self, type, executor) for type in worker.queues()]
        cleanup.push_async_callback(self._drain)
        cleanup.push_async_callback(self.call_while_stopping, worker.on_stopping)
        if worker.schedule is not None:
            from warrener.runtime.scheduler import Scheduler

            scheduler = Scheduler(self, worker.schedule)
            await scheduler.check()
            background.start(scheduler.run())  # Ticks count while we wait for the broker too.
        for pipeline in self.pipelines:
            await self._start_pipeline(pipeline)
        worker.logger.info("consuming", simultaneous_tasks=self.config.slots)

    def _make_executor(self) -> Executor:
        if not self.worker.cpu_bound:
            return local_executor(self)
        from warrener.runtime.executors.processes import ProcessExecutor

        return ProcessExecutor(self)

    async def _start_pipeline(self, pipeline: Pipeline) -> None:
        if self.source is self.transport and isinstance(self.transport, Observable):
            self._listeners.append(listener := ControlListener(self, self.transport, pipeline))
            await listener.start()  # It starts the pipeline, unless the type is paused.
        else:
            await pipeline.start()

    async def _drain(self) -> None:
        await asyncio.gather(*(listener.stop_obeying() for listener in self._listeners))
        await asyncio.gather(*(pipeline.drain(self.force_stop) for pipeline in self.pipelines))
        await asyncio.gather(*(listener.close() for listener in self._listeners))
        self.worker.logger.info("stopped")

    def _check_for_stuck_drain(self) -> None:
        if not all(pipeline.dispatcher.waits_only_for_stuck for pipeline in self.pipelines):
            return
        for interrupter in (pipeline.settler.interrupter for pipeline in self.pipelines):
            if self.force_stop.is_set() and self.on_stuck is None:  # the sandbox, or Lambda
                interrupter.abandon_stuck(freeze=False)
            elif interrupter.stuck:
                self._waits_only_for_stuck.set()

    async def _tick_forever(self) -> None:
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
            for pipeline in self.pipelines:
                pipeline.dispatcher.tick()
            self._check_for_stuck_drain()
            if self.transport.stalled and not was_stalled:
                log.warning("the broker is not confirming; it may have a memory or disk alarm")
            was_stalled = self.transport.stalled
