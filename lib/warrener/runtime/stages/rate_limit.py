"""Keeps all of a worker's processes, together, within its rate limit."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic

from warrener._util.background import Background
from warrener.errors import Postponed
from warrener.options import RateLimit
from warrener.protocol.message import MAX_DELAY
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import outcome_for
from warrener.runtime.settler import Settler
from warrener.transports import Delivery

# Books the next free stretch of ARGV[1] seconds, unless it is over ARGV[2] seconds away.
# Returns the wait until it. The clock is Redis's, so that machines need not agree.
_BOOK = """
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local wait = math.max(tonumber(redis.call('GET', KEYS[1]) or 0) - now, 0)
if wait <= tonumber(ARGV[2]) then
    local free_in = wait + tonumber(ARGV[1])
    local free_at = string.format('%.6f', now + free_in)
    redis.call('SET', KEYS[1], free_at, 'PX', string.format('%d', math.ceil(free_in * 1000) + 1))
end
return tostring(wait)
"""
_BOOKED_AT_ONCE = 0.02  # seconds' worth of tasks; a high rate needs no round trip for each
_LONGEST_HOLD = 300  # seconds; well inside the broker's patience with an unacknowledged task


class Throttle:
    def __init__(
        self,
        host: WorkerContext,
        limit: RateLimit,
        settler: Settler,
        offer: Callable[[Delivery], None],
    ) -> None:
        self._runtime = host
        self._settler = settler
        self._offer = offer
        self._key = f"warrener:rate:{limit.name or host.worker.type}"
        self._interval = limit.per / limit.tasks
        self._book = host.worker.redis.register_script(_BOOK)
        self._waiting: deque[tuple[float, Delivery]] = deque()
        self._admitting = Background()
        self._postponing = Background()
        self._busy = self._stopped = False

    def offer(self, delivery: Delivery) -> None:
        if self._stopped:
            return self._offer(delivery)
        self._waiting.append((monotonic(), delivery))
        if not self._busy:
            self._busy = True
            self._admitting.start(self._admit())

    async def stop(self) -> None:
        self._stopped = True
        await self._admitting.finish()
        await self._postponing.finish(timeout=1)
        while self._waiting:
            self._offer(self._waiting.popleft()[1])

    async def _admit(self) -> None:
        while self._waiting:
            count = min(len(self._waiting), max(1, int(_BOOKED_AT_ONCE / self._interval)))
            patience = max(0, self._waiting[0][0] + _LONGEST_HOLD - monotonic())
            book = partial(self._book, [self._key], [count * self._interval, patience])
            wait = float(await self._runtime.retry_forever("apply the rate limit", book))
            if wait <= patience:
                await asyncio.sleep(wait)
            for _ in range(count):
                delivery = self._waiting.popleft()[1]
                if wait <= patience:
                    self._offer(delivery)
                else:
                    self._postpone(delivery, max(wait, _LONGEST_HOLD))
        self._busy = False

    def _postpone(self, delivery: Delivery, delay: float) -> None:
        later = outcome_for(
            self._runtime.worker, delivery.message, Postponed(delay=min(delay, MAX_DELAY))
        )
        self._postponing.start(self._settler.settle(delivery, later))
