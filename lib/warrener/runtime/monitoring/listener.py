"""Answers `warrener status`, and obeys `pause` and `resume`. No task passes through here."""

import asyncio
import os
import socket
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from warrener._util.background import Background
from warrener.errors import WarrenerError
from warrener.protocol.message import new_id
from warrener.protocol.outcome import Done, Retry, Stash
from warrener.retry import retry_forever
from warrener.runtime.context import WorkerContext
from warrener.runtime.monitoring.control import (
    SAMPLE_EVERY,
    SAMPLES,
    Command,
    Report,
    has_pause_marker,
    is_paused,
    pause_queue,
)
from warrener.runtime.pipeline import Pipeline
from warrener.transports import Observable

if TYPE_CHECKING:
    from prometheus_client import Gauge

_CHECK_EVERY = 10  # seconds; finds a pause or resume whose broadcast was missed
_RATE_SAMPLES = 3


class _Sample(NamedTuple):
    at: float
    done: int
    failed: int


class ControlListener:
    """Serves one pipeline. It publishes only when it is asked for a report."""

    def __init__(self, context: WorkerContext, broker: Observable, pipeline: Pipeline) -> None:
        self._worker = context.worker
        self._transport = context.transport
        self._probes_port = context.probes_port
        self._broker = broker
        self._pipeline = pipeline
        self._log = context.worker.logger
        self._id = new_id()
        self._started_at = time.time()
        self._samples = deque([self._sample()], maxlen=SAMPLES + 1)
        self._report_wanted, self._pause_changed = asyncio.Event(), asyncio.Event()
        self._reporting, self._obeying = Background(), Background()

    async def start(self) -> None:
        """Start the pipeline as well, unless it is paused."""
        await retry_forever("reach the broker", self._broker.connect, worker=self._worker.type)
        for job in (self._listen(), self._send_reports(), self._keep_history()):
            self._reporting.start(job)
        with suppress(WarrenerError):  # The broker logs each look at a missing queue.
            await self._transport.declare(pause_queue(self._pipeline.type))
        if self._worker.env.get("PROMETHEUS_METRICS_PORT"):
            _paused_gauge().labels(self._pipeline.type).set_function(lambda: self._pipeline.paused)
        check = partial(is_paused, self._transport, self._pipeline.type)
        if await retry_forever("check for a pause", check, worker=self._worker.type):
            await self._pause()
        else:
            await self._pipeline.start()
        self._obeying.start(self._obey())

    async def stop_obeying(self) -> None:
        await self._obeying.finish()

    async def close(self) -> None:
        await self._reporting.finish()

    async def _listen(self) -> None:
        try:
            await self._transport.listen(self._on_command)
        except WarrenerError as error:
            self._log.info("this process will not show in `warrener status`", reason=str(error))

    def _on_command(self, body: bytes) -> None:
        with suppress(msgspec.DecodeError):  # It may be from a later release.
            command = msgspec.json.decode(body, type=Command)
            (self._report_wanted if command.do == "report" else self._pause_changed).set()

    async def _send_reports(self) -> None:
        while True:
            await self._report_wanted.wait()
            self._report_wanted.clear()
            with suppress(WarrenerError):  # `status` shows a consumer that did not answer.
                await self._broker.answer(msgspec.json.encode(self._report()))

    async def _obey(self) -> None:
        pipeline = self._pipeline
        if self._worker.order_by is not None:
            with suppress(WarrenerError):  # Replicas without order_by will look for our turns.
                await self._transport.broadcast(msgspec.json.encode(Command("check-pause")))
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_EVERY):
                    await self._pause_changed.wait()
            if self._pause_changed.is_set():
                self._pause_changed.clear()
                await retry_forever("resume", pipeline.adopt_turns, lambda _: True)
            if await self._should_pause() == pipeline.paused:
                continue
            if pipeline.paused:
                await retry_forever("resume", pipeline.start, lambda _: True, queue=pipeline.type)
                self._log.info("resumed", queue=pipeline.type)
            else:
                await self._pause()

    async def _should_pause(self) -> bool:
        check = is_paused if self._pipeline.paused else has_pause_marker
        try:
            return await check(self._transport, self._pipeline.type)
        except WarrenerError:
            return self._pipeline.paused

    async def _pause(self) -> None:
        await self._pipeline.pause()
        self._log.warning("paused; `warrener resume` undoes it", queue=self._pipeline.type)

    async def _keep_history(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_EVERY)
            self._samples.append(self._sample())

    def _sample(self) -> _Sample:
        outcomes = self._pipeline.settler.stats.outcomes
        return _Sample(time.monotonic(), outcomes[Done], outcomes[Retry] + outcomes[Stash])

    def _report(self) -> Report:
        pipeline, schedule = self._pipeline, self._worker.schedule
        now, then = self._sample(), list(self._samples)[-_RATE_SAMPLES:][0]
        steps = list(pairwise(self._samples))
        report = Report(
            id=self._id,
            type=pipeline.type,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=self._started_at,
            state=pipeline.not_ready_reason or self._state(),
            running=pipeline.dispatcher.in_flight,
            done=now.done,
            retried=pipeline.settler.stats.outcomes[Retry],
            stashed=pipeline.settler.stats.outcomes[Stash],
            rate=(now.done - then.done) / max(now.at - then.at, 1),
            done_history=[after.done - before.done for before, after in steps],
            failed_history=[after.failed - before.failed for before, after in steps],
            ordered=pipeline.has_turns,
            probes_port=self._probes_port,
        )
        if schedule is not None and pipeline.type == self._worker.type:
            report.schedule = str(schedule)
            report.next_run = schedule.next_after(datetime.now(UTC)).timestamp()
        return report

    def _state(self) -> str:
        if not self._pipeline.paused:
            return "consuming"
        return "pausing" if self._pipeline.dispatcher.in_flight else "paused"


@cache
def _paused_gauge() -> "Gauge":
    from prometheus_client import Gauge

    return Gauge("warrener_paused", "1 while paused by an operator", ["worker"])
