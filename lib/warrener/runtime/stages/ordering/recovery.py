"""What a leader does with tasks that an earlier leader received and did not finish.

The crash detector counts a crash by sending a copy to the back of the queue, which would break the
order. So leaders count recoveries instead: how many of them in a row were left such tasks.

1. At the first, the tasks run as usual.
2. At the second, they are stored with a crash count of 2. They come back as turns, and the crash
   detector takes over from there.
3. If that fails too, reading a key may be what crashes. Each reading is then recorded first.
"""

from warrener.errors import CrashError
from warrener.protocol.message import CRASHES
from warrener.runtime.stages.ordering.store import digest
from warrener.runtime.stages.ordering.turns import TurnStage
from warrener.transports import Delivery

_STORE_AT = 2
_FATAL_READINGS = 2


class Recovery:
    def __init__(self, turns: TurnStage) -> None:
        self._store, self._retry = turns.store, turns.retry
        self._count = 0
        self._deliveries: list[Delivery] = []

    @property
    def checks_readings(self) -> bool:
        return self._count > _STORE_AT

    @property
    def is_finished(self) -> bool:
        return not any(delivery.held for delivery in self._deliveries)

    async def begin(self, redelivered: list[Delivery]) -> dict[Delivery, str | None]:
        """Return the tasks that are stored already, each with its key, or None if it is done."""
        self._count = self._count or await self._retry(self._store.count_recovery)
        self._deliveries = [each for each in self._deliveries if each.held] + redelivered
        digests = {each: digest(each.message) for each in redelivered if each.message.id}
        keys = await self._retry(self._store.find_digests, list(digests.values()))
        if self._count >= _STORE_AT:
            for delivery in redelivered:
                crashes = max(delivery.message.number(CRASHES), _STORE_AT)
                delivery.message = delivery.message.with_headers({CRASHES: crashes})
        return {each: keys[found] for each, found in digests.items() if found in keys}

    def crashes_if_interrupted(self) -> int:
        """The crash count that a running task will have earned if this process dies."""
        return min(self._count + 1, _STORE_AT)

    async def before_reading(self, delivery: Delivery) -> CrashError | None:
        """Return an error if reading this task's key has crashed the process too often."""
        if await self._retry(self._store.count_reading, delivery.message.body) > _FATAL_READINGS:
            return CrashError("its worker died again and again while reading its order_by key")
        return None

    async def after_reading(self) -> None:
        await self._retry(self._store.reset, "readings")

    async def end(self) -> None:
        if self._count:
            await self._retry(self._store.reset, "recoveries")
            self._count, self._deliveries = 0, []
