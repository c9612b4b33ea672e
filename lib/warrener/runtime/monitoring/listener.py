"""A worker's side of `warrener status`: it answers roll calls, and follows pause and resume.

It speaks only when asked, so an idle worker publishes nothing. No task passes through here.
"""

import asyncio
import os
import socket
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import count, pairwise
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from warrener._util.background import Background
from warrener.errors import BrokerError, WarrenerError
from warrener.protocol.message import new_id
from warrener.protocol.outcome import Done, Retry, Stash
from warrener.retry import RECONNECT
from warrener.runtime.context import WorkerContext
from warrener.runtime.monitoring.control import (
    SAMPLE_EVERY,
    SAMPLES,
    Command,
    Report,
    is_paused,
    pause_queue,
)
from warrener.runtime.pipeline import Pipeline
from warrener.transports import Observable

if TYPE_CHECKING:
    from prometheus_client import Gauge

_CHECK_EVERY = 10  # seconds; for a pause or resume whose broadcast was missed
_RATE_SAMPLES = 3


class _Sample(NamedTuple):
    at: float
    done: int
    failed: int


class ControlListener:
    """Speaks for one lane."""

    def __init__(self, host: WorkerContext, broker: Observable, lane: Pipeline) -> None:
        self._worker = host.worker
        self._transport = host.transport
        self._broker = broker
        self._lane = lane
        self._log = host.worker.logger
        self._id = new_id()
        self._started_at = time.time()
        self._samples = deque([self._sample()], maxlen=SAMPLES + 1)
        self._asked, self._nudged = asyncio.Event(), asyncio.Event()
        self._talking, self._following = Background(), Background()

    async def start(self) -> None:
        """Start the lane as well, unless it is paused."""
        await self._wait_for_broker()
        for chore in (self._listen(), self._answer(), self._keep_history()):
            self._talking.start(chore)
        with suppress(WarrenerError):  # the broker logs an error for each look at a missing queue
            await self._transport.declare(pause_queue(self._lane.type))
        if self._worker.env.get("PROMETHEUS_METRICS_PORT"):
            _paused_gauge().labels(self._lane.type).set_function(lambda: self._lane.paused)
        if await self._should_pause():
            await self._pause()
        else:
            await self._lane.start()
        self._following.start(self._follow())

    async def stop_following(self) -> None:
        await self._following.finish()

    async def stop(self) -> None:
        await self._talking.finish()

    async def _wait_for_broker(self) -> None:
        for attempt in count(1):
            try:
                return await self._broker.connect()
            except BrokerError as error:
                self._log.warning("waiting for the broker", reason=str(error))
                await asyncio.sleep(RECONNECT.delay_after(attempt))

    async def _listen(self) -> None:
        try:
            await self._transport.listen(self._hear)
        except WarrenerError as error:
            self._log.info("this process will not show in `warrener status`", reason=str(error))

    def _hear(self, body: bytes) -> None:
        with suppress(msgspec.DecodeError):  # from a later release, perhaps
            command = msgspec.json.decode(body, type=Command)
            (self._asked if command.do == "report" else self._nudged).set()

    async def _answer(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            with suppress(WarrenerError):  # whoever asked sees a consumer that did not answer
                await self._broker.answer(msgspec.json.encode(self._report()))

    async def _follow(self) -> None:
        lane = self._lane
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_EVERY):
                    await self._nudged.wait()
            self._nudged.clear()
            if await self._should_pause() == lane.paused:
                continue
            if lane.paused:
                await lane.resume()
                self._log.info("resumed", queue=lane.type)
            else:
                await self._pause()

    async def _should_pause(self) -> bool:
        try:
            return await is_paused(self._transport, self._lane.type)
        except WarrenerError:
            return self._lane.paused

    async def _pause(self) -> None:
        await self._lane.pause()
        self._log.warning("paused; `warrener resume` undoes it", queue=self._lane.type)

    async def _keep_history(self) -> None:
        while True:
            await asyncio.sleep(SAMPLE_EVERY)
            self._samples.append(self._sample())

    def _sample(self) -> _Sample:
        outcomes = self._lane.stats.outcomes
        return _Sample(time.monotonic(), outcomes[Done], outcomes[Retry] + outcomes[Stash])

    def _report(self) -> Report:
        lane, schedule = self._lane, self._worker.schedule
        now, then = self._sample(), list(self._samples)[-_RATE_SAMPLES:][0]
        steps = list(pairwise(self._samples))
        report = Report(
            id=self._id,
            type=lane.type,
            host=socket.gethostname(),
            pid=os.getpid(),
            started_at=self._started_at,
            state=lane.trouble or self._state(),
            running=lane.in_flight,
            done=now.done,
            retried=lane.stats.outcomes[Retry],
            stashed=lane.stats.outcomes[Stash],
            rate=(now.done - then.done) / max(now.at - then.at, 1),
            done_history=[after.done - before.done for before, after in steps],
            failed_history=[after.failed - before.failed for before, after in steps],
            ordered=self._worker.order_by is not None,
        )
        if schedule is not None and lane.type == self._worker.type:
            report.schedule = str(schedule)
            report.next_run = schedule.next_after(datetime.now(UTC)).timestamp()
        return report

    def _state(self) -> str:
        if not self._lane.paused:
            return "consuming"
        return "pausing" if self._lane.in_flight else "paused"


@cache
def _paused_gauge() -> "Gauge":
    from prometheus_client import Gauge

    return Gauge("warrener_paused", "1 while paused by an operator", ["worker"])
