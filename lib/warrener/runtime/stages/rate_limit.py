"""Keeps all of a worker's processes, together, within its rate limit."""

import asyncio
from collections import deque
from functools import partial
from time import monotonic

from warrener._util.background import Background
from warrener.errors import Postponed
from warrener.options import RateLimit
from warrener.protocol.message import MAX_DELAY
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.failures import outcome_for
from warrener.runtime.stages.base import Stage
from warrener.transports import Delivery

# Reserves the next free ARGV[1] seconds, unless they begin more than ARGV[2] seconds from now.
# Returns the wait until they begin. It uses Redis's clock, so the machines' clocks need not agree.
_RESERVE = """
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
_RESERVED_AT_ONCE = 0.02  # seconds; at a high rate, several tasks share one round trip
_LONGEST_HOLD = 300  # seconds; well within the broker's timeout for an unacknowledged task


class RateLimiter(Stage):
    def __init__(self, context: WorkerContext, limit: RateLimit, dispatcher: Dispatcher) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._settler = dispatcher.settler
        self._key = f"warrener:rate:{limit.name or context.worker.type}"
        self._interval = limit.per / limit.tasks
        self._reserve = context.worker.redis.register_script(_RESERVE)
        self._waiting: deque[tuple[float, Delivery]] = deque()
        self._admitting = Background()

    def offer(self, delivery: Delivery) -> None:
        if self._dispatcher.is_stopped:  # It will be given back.
            return self.forward(delivery)
        if self._dispatcher.is_suspect(delivery):  # No other task can start until it has run.
            self._waiting.appendleft((monotonic(), delivery))
        else:
            self._waiting.append((monotonic(), delivery))
        if len(self._waiting) == 1:
            self._admitting.start(self._admit())

    async def stop(self) -> None:
        await self._admitting.finish()
        while self._waiting:
            self.forward(self._waiting.popleft()[1])

    async def _admit(self) -> None:
        while self._waiting:
            # Tasks that were admitted but had to wait for a slot would all start together.
            await self._settler.changed.wait_for(self._can_admit)
            count = min(len(self._waiting), max(1, int(_RESERVED_AT_ONCE / self._interval)))
            longest_wait = max(0, self._waiting[0][0] + _LONGEST_HOLD - monotonic())
            reserve = partial(self._reserve, [self._key], [count * self._interval, longest_wait])
            wait = float(await self._context.retry_forever("apply the rate limit", reserve))
            if wait <= longest_wait:
                await asyncio.sleep(wait)
            for _ in range(count):
                delivery = self._waiting.popleft()[1]
                if wait <= longest_wait:
                    self.forward(delivery)
                else:
                    self._postpone(delivery, max(wait, _LONGEST_HOLD))

    def _can_admit(self) -> bool:
        return self._dispatcher.has_room or self._dispatcher.is_suspect(self._waiting[0][1])

    def _postpone(self, delivery: Delivery, delay: float) -> None:
        later = Postponed(delay=min(delay, MAX_DELAY))
        outcome = outcome_for(self._context.worker, delivery.message, later)
        self._settler.settle_soon(delivery, outcome)
