"""Decides when a worker's handler is called, and when a call has had long enough."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from time import monotonic

from warrener._util.background import Background
from warrener.errors import BrokerError, Postponed, TimeLimitError
from warrener.protocol.message import ALONE, TIME_LIMIT
from warrener.protocol.outcome import Done, Outcome, Release, Retry
from warrener.runtime.backoff import OutageBackoff
from warrener.runtime.call import Call
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import outcome_for
from warrener.runtime.handler import Handler
from warrener.runtime.isolation import shared_gate
from warrener.runtime.settler import Settler
from warrener.stores.outages import is_outage
from warrener.transports import Delivery

_TIME_TO_CLEAN_UP = 1  # seconds for a cancelled handler's `finally`
_BATCH_BYTES = 16 * 2**20  # decoded, bodies take ten times their size


class Dispatcher:
    def __init__(self, host: WorkerContext, handler: Handler, settler: Settler) -> None:
        self.settler = settler
        self.calls: set[Call] = set()
        self._runtime = host
        self._worker = host.worker
        self._limits = host.limits
        self._transport = host.transport
        self._handler = handler
        self._waiting: deque[Delivery] = deque()
        self._settling = Background()
        self._brake = OutageBackoff(self._dispatch)
        self._gate = shared_gate()
        self._gate.on_open.add(self._dispatch)
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._draining = False

    def offer(self, delivery: Delivery) -> None:
        self._waiting.append(delivery)
        if self._limits.batch_size is None:
            self._dispatch()
        elif len(self._waiting) == 1:
            self._loop.call_soon(self._dispatch)  # after the others that came with it

    async def run_now(self, deliveries: list[Delivery]) -> None:
        """Run these whether or not the gate is open, and wait until they are settled."""
        queue = deque(deliveries)
        while any(delivery.held for delivery in deliveries):
            if self._draining:
                self._release(queue)
            while queue and len(self.calls) < self._limits.calls - self._runtime.slots_away:
                self._start_next(queue)
            await asyncio.sleep(0.002)

    def enforce_time_limits(self) -> None:
        now = monotonic()
        for call in [call for call in self.calls if call.deadline and call.deadline <= now]:
            self._cut_short(call, self._after_time_limit(call))

    def start_no_more(self) -> None:
        """From now on, whatever waits or is offered goes back to its queue."""
        self._draining = True
        self._dispatch()

    async def drain(self, hurry: asyncio.Event) -> None:
        """Let the calls in progress finish for a while, and give back the rest."""
        deadline = monotonic() + self._limits.shutdown_timeout
        while self.is_busy() and monotonic() < deadline and not hurry.is_set():
            await asyncio.sleep(0.005)
        for call in [call for call in self.calls if call.deadline]:
            self._cut_short(call, [Release()] * len(call.deliveries))
        await self._settling.finish(timeout=_TIME_TO_CLEAN_UP + 1)
        await self.settler.plugins.close()
        self._brake.release()
        self._gate.on_open.discard(self._dispatch)

    def is_busy(self) -> bool:
        return bool(self.calls or (self._settling and not self._transport.stalled))

    def _dispatch(self) -> None:
        waiting, brake = self._waiting, self._brake
        if self._draining:
            return self._release(waiting)
        if self._gate.shut or (brake.on and brake.pausing):
            return
        most_calls = 1 if brake.on else self._limits.calls - self._runtime.slots_away
        while waiting and len(self.calls) < most_calls:
            self._start_next(waiting)

    def _start_next(self, waiting: deque[Delivery]) -> None:
        first = waiting.popleft()
        if not first.held:
            return  # its connection was lost, and the broker has lent it to someone again
        deliveries = [first]
        time_limit = self._limits.time_limit
        if first.message.headers:
            time_limit = self._time_limit(first)
        if (batch_size := self._limits.batch_size) and not (self._brake.on or _goes_alone(first)):
            _fill_batch(deliveries, waiting, batch_size)
        run: Callable[[Call], Awaitable[list[Outcome]]] = Call.run
        for delivery in deliveries:
            if plugin := self.settler.plugins.find(delivery.message):
                run = plugin.run
        call = Call(self._worker, self._handler, deliveries)
        call.end_with = self._cut_short
        call.deadline = monotonic() + time_limit
        # A context of its own: what one handler binds must not reach the next.
        context = self._context.copy()
        call.running = self._loop.create_task(self._conduct(call, run), context=context)
        self.calls.add(call)
        self._gate.busy += 1

    async def _conduct(self, call: Call, run: Callable[[Call], Awaitable[list[Outcome]]]) -> None:
        began = monotonic()
        outcomes = await run(call)
        if call.cut_short:
            return
        call.deadline = None
        settler = self.settler
        settler.stats.time(monotonic() - began)
        try:
            outage = False
            for delivery, outcome in zip(call.deliveries, outcomes, strict=True):
                if type(outcome) is Done and settler.only_acks and not delivery.message.headers:
                    await settler.ack(delivery, outcome)
                else:
                    self._settling.start(settler.settle(delivery, outcome))
                    outage = outage or (type(outcome) is Retry and is_outage(outcome.error))
            if outage or self._brake.on:
                self._set_brake(outage)
        finally:
            self._end(call)

    def _end(self, call: Call) -> None:
        if call in self.calls:
            self.calls.remove(call)
            self._gate.busy -= 1
            if self._waiting:
                self._dispatch()

    def _cut_short(self, call: Call, outcomes: Sequence[Outcome]) -> None:
        call.deadline = None
        call.cut_short = True
        call.running.cancel()
        self._settling.start(self._settle_cut(call, outcomes))

    async def _settle_cut(self, call: Call, outcomes: Sequence[Outcome]) -> None:
        try:
            # A handler that swallows the cancellation is left behind; it cannot keep its slot.
            await asyncio.wait([call.running], timeout=_TIME_TO_CLEAN_UP)
        finally:
            self._end(call)
        await asyncio.gather(*map(self.settler.settle, call.deliveries, outcomes))

    def _after_time_limit(self, call: Call) -> list[Outcome]:
        messages = [delivery.message for delivery in call.deliveries]
        limit = self._time_limit(call.deliveries[0])
        self.settler.stats.time(limit)
        error: Exception = TimeLimitError(f"the handler passed its time limit of {limit:g} s")
        if self._transport.stalled:
            error = BrokerError("the broker did not confirm what the handler sent")
        elif len(messages) > 1:
            self._worker.logger.warning("a batch passed its time limit; its tasks will run singly")
            messages = [message.with_headers({ALONE: True}) for message in messages]
            error = Postponed(str(error))
        return [outcome_for(self._worker, message, error) for message in messages]

    def _time_limit(self, delivery: Delivery) -> float:
        return delivery.message.number(TIME_LIMIT) / 1000 or self._limits.time_limit

    def _set_brake(self, outage: bool) -> None:
        if outage != self._brake.on:
            news = "a store is down; slowing intake" if outage else "the store is back"
            self._worker.logger.warning(news)
        if outage:
            self._brake.apply()
        else:
            self._brake.release()

    def _release(self, deliveries: deque[Delivery]) -> None:
        while deliveries:
            self._settling.start(self.settler.settle(deliveries.popleft(), Release()))


def _fill_batch(batch: list[Delivery], waiting: deque[Delivery], size: int) -> None:
    room = _BATCH_BYTES - len(batch[0].message.body)
    while waiting and len(batch) < size and room > 0 and not _goes_alone(waiting[0]):
        if (delivery := waiting.popleft()).held:
            batch.append(delivery)
            room -= len(delivery.message.body)


def _goes_alone(delivery: Delivery) -> bool:
    headers = delivery.message.headers
    return ALONE in headers or TIME_LIMIT in headers
