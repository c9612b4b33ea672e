"""Sends a scheduled worker its task at each tick. Every replica tries, and Redis picks one."""

import asyncio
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
        since = _now()
        while True:
            try:
                since = await self._next_tick(since)
            except Exception as error:
                self._worker.logger.warning("the schedule is held up", reason=describe(error))
                await asyncio.sleep(RECONNECT.max_delay)

    async def _next_tick(self, since: datetime) -> datetime:
        """Send the next tick. If several passed while no replica ran, only the first is sent."""
        tick = self._schedule.next_after(await self._last_tick() or since)
        while (left := (tick - _now()).total_seconds()) > 0:
            await asyncio.sleep(min(left, _LONGEST_SLEEP))
        task = self._task(tick)
        if (last := await self._last_tick()) is None or last < tick:
            publish = partial(task.publish, self._context.transport, 0)
            await send_once(self._redis, task.id, _DEDUPLICATE_FOR, task.id, publish)
            await self._redis.zadd(self._key, {"last": _now().timestamp()}, gt=True)
        return _now()

    async def _last_tick(self) -> datetime | None:
        """When the last tick was sent."""
        seconds = await self._redis.zscore(self._key, "last")
        return datetime.fromtimestamp(seconds, UTC) if seconds else None

    def _task(self, tick: datetime) -> Outgoing:
        id = f"{self._worker.type}@{tick:%Y-%m-%dT%H:%M:%SZ}"
        return Outgoing(type(self._worker), self._schedule.payload, lambda *_: id)


def _now() -> datetime:
    return datetime.now(UTC)
