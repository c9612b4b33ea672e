"""Sends a scheduled worker its task at each tick. Every replica tries, and Redis picks one.

Redis keeps two times: when the last tick was sent, and when the next is due. A replica that
starts after that time makes up for the tick, even if the schedule has changed since.
"""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from warrener.client.deduplication import send_once
from warrener.errors import DefinitionError, InvalidTaskError
from warrener.options import Schedule
from warrener.protocol.outgoing import Outgoing
from warrener.retry import RECONNECT
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import describe

_DEDUPLICATE_FOR = 600  # seconds; after that, the record of the last tick prevents a duplicate
_LONGEST_SLEEP = 10  # seconds; the wall clock may be set meanwhile


def last_tick_key(type: str) -> str:
    return f"warrener:schedule:{type}"


class Scheduler:
    def __init__(self, context: WorkerContext, schedule: Schedule) -> None:
        self._context = context
        self._schedule = schedule
        self._worker = context.worker
        self._redis = context.worker.redis
        self._key = last_tick_key(context.worker.type)

    async def check(self) -> None:
        try:
            await self._task(_now()).check()
        except InvalidTaskError as error:
            name = type(self._worker).__name__
            raise DefinitionError(f"the payload of {name}.schedule is wrong: {error}") from None

    async def run(self) -> None:
        started, tick = _now(), None
        while True:
            try:
                tick = tick or await self._first_tick(started)
                await self._wait_for(tick)
                # Ticks that passed before this one could be sent are not sent as well.
                tick = self._schedule.next_after(max(tick, await self._send(tick)))
            except Exception as error:
                self._worker.logger.warning("the schedule is held up", reason=describe(error))
                await asyncio.sleep(RECONNECT.max_delay)

    async def _first_tick(self, started: datetime) -> datetime:
        due = await self._read("next")
        if due is None and (last := await self._read("last")):  # 0.1.0 kept only this one.
            due = self._schedule.next_after(last)
        return due if due and due <= started else self._schedule.next_after(started)

    async def _wait_for(self, tick: datetime) -> None:
        while True:
            # It is written each time, in case Redis has lost it or another schedule replaced it.
            await self._redis.zadd(self._key, {"next": tick.timestamp()})
            await asyncio.sleep(min((tick - _now()).total_seconds(), _LONGEST_SLEEP))
            if _now() >= tick:
                return

    async def _send(self, tick: datetime) -> datetime:
        """Return when the tick was sent, whether by this replica or another."""
        if (last := await self._read("last")) and last >= tick:
            return last
        task, sent = self._task(tick), _now()
        publish = partial(task.publish, self._context.transport, 0)
        first = await send_once(self._redis, task.id, _DEDUPLICATE_FOR, sent.isoformat(), publish)
        with suppress(ValueError):  # 0.1.0 recorded the task's id instead.
            sent = datetime.fromisoformat(first)
        await self._redis.zadd(self._key, {"last": sent.timestamp()}, gt=True)
        return sent

    async def _read(self, name: str) -> datetime | None:
        seconds = await self._redis.zscore(self._key, name)
        return datetime.fromtimestamp(seconds, UTC) if seconds else None

    def _task(self, tick: datetime) -> Outgoing:
        id = f"{self._worker.type}@{tick:%Y-%m-%dT%H:%M:%SZ}"
        return Outgoing(type(self._worker), self._schedule.payload, lambda *_: id)


def _now() -> datetime:
    return datetime.now(UTC)
