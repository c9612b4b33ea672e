"""Starts a handler call whenever a slot is free, and ends one that passes its time limit."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextvars import copy_context
from time import monotonic

from warrener._util.background import Background
from warrener.errors import BrokerError, Postponed, TimeLimitError
from warrener.protocol.message import ALONE, TIME_LIMIT
from warrener.protocol.outcome import Done, Outcome, Release, Retry
from warrener.runtime.backoff import OutageBackoff
from warrener.runtime.call import BatchCall, Call
from warrener.runtime.context import WorkerContext
from warrener.runtime.executors.base import Executor
from warrener.runtime.failures import outcome_for
from warrener.runtime.interruption.interrupter import CancelledWork
from warrener.runtime.isolation import isolation_lock
from warrener.runtime.middleware import Handler
from warrener.runtime.plugins import Plugin
from warrener.runtime.settler import Settler
from warrener.stores.outages import is_outage
from warrener.transports import Delivery

_BATCH_BYTES = 16 * 2**20  # Decoded, bodies take about ten times their size.


class Dispatcher:
    def __init__(
        self, context: WorkerContext, executor: Executor, handler: Handler, settler: Settler
    ) -> None:
        self.settler = settler
        self.calls: set[Call] = set()
        self._worker = context.worker
        self._config = context.config
        self._transport = context.transport
        self._executor = executor
        self._handler = handler
        self._waiting: deque[Delivery] = deque()
        self._suspects: deque[Delivery] = deque()
        self._cancelling = Background()
        self._interrupter = settler.interrupter
        self._interrupter.has_other_work = self._has_other_work
        self._changed = settler.changed
        self._backoff = OutageBackoff(self._worker.logger, self._dispatch)
        self._isolation = isolation_lock()
        self._isolation.on_release.add(self._dispatch)
        executor.on_available.add(self._dispatch)
        self._loop = asyncio.get_running_loop()
        self._contextvars = copy_context()
        self._slot_wanted = False
        self.is_stopped = self._has_cancelled_all = False

    @property
    def waits_only_for_stuck(self) -> bool:
        """Whether `drain` has nothing left to wait for but attempts that will not end."""
        return self._has_cancelled_all and all(each.is_stuck for each in self._interrupter.ending)

    @property
    def in_flight(self) -> int:
        """How many tasks are being handled. The metrics thread reads it too."""
        return sum(len(call.deliveries) for call in tuple(self.calls))

    @property
    def has_room(self) -> bool:
        """Whether the next call could take another task."""
        return len(self._waiting) < (self._config.batch_size or 1)

    def is_suspect(self, delivery: Delivery) -> bool:
        return delivery in self._isolation.suspects

    def offer(self, delivery: Delivery) -> None:
        suspects = self._isolation.suspects
        queue = self._suspects if suspects and delivery in suspects else self._waiting
        queue.append(delivery)
        if self._config.batch_size is None:
            self._dispatch()
        elif len(queue) == 1:
            self._loop.call_soon(self._dispatch)  # The rest of the batch may be arriving.

    def start(self) -> None:
        self.is_stopped = False

    def stop(self) -> None:
        """Until `start`, every task that waits or is offered goes back to its queue."""
        self.is_stopped = True
        self._dispatch()

    def release_all(self) -> None:
        """Cancel the running calls, and give back their tasks and those that are waiting."""
        for call in [call for call in self.calls if call.deadline]:
            self._cancel(call, [Release()] * len(call.deliveries))
        self._release_waiting()

    async def drain(self, force_stop: asyncio.Event) -> None:
        """Give running calls SHUTDOWN_TIMEOUT to finish, then cancel them and let them end."""
        interrupter = self._interrupter
        interrupter.is_stop_forced = force_stop.is_set

        def has_waited_enough() -> bool:
            all_are_stuck = len(interrupter.stuck) >= len(self.calls) + len(self.settler.pending)
            return self._is_idle() or all_are_stuck or force_stop.is_set()

        await self._changed.wait_for(has_waited_enough, self._config.shutdown_timeout)
        self.release_all()
        self._has_cancelled_all = True
        await self._changed.wait_for(lambda: not interrupter.ending)
        await self._cancelling.finish(timeout=1)
        self._backoff.reset()
        self._isolation.on_release.discard(self._dispatch)

    async def wait_until_idle(self, timeout: float) -> None:
        await self._changed.wait_for(self._is_idle, timeout)

    async def wait_for_current_calls(self) -> None:
        """Wait until the calls that are running now have ended and been settled."""
        calls = set(self.calls)
        await self._changed.wait_for(lambda: calls.isdisjoint(self.calls))
        settling = set(self.settler.pending)
        await self._changed.wait_for(lambda: settling.isdisjoint(self.settler.pending))

    async def wait_for_free_slot(self) -> None:
        """The slot is not given to a waiting task until the caller next awaits something."""
        self._slot_wanted = True
        try:
            await self._changed.wait_for(lambda: self.is_stopped or self._free_slots() > 0)
        finally:
            self._slot_wanted = False

    def tick(self) -> None:
        """Enforce time limits. The runner calls this ten times a second."""
        now = monotonic()
        for call in [call for call in self.calls if call.deadline and call.deadline <= now]:
            self._cancel(call, self._outcomes_at_time_limit(call))
        for call in [call for call in self.calls if call.deliveries[0].timed_out]:
            self._cancel(call, [Release()] * len(call.deliveries))  # It is being delivered again.
        self._changed.notify()  # The broker may have stalled, or the stop been forced.

    def _has_other_work(self) -> bool:
        """A restart would also cut short the calls of the process's other queues and workers."""
        return self._isolation.active > sum(call.cancelled for call in self.calls)

    def _is_idle(self) -> bool:
        is_settling = self.settler.pending and not self._transport.stalled
        return not (self.calls or is_settling)

    def _free_slots(self) -> int:
        return self._config.slots - self._executor.unavailable_slots - len(self.calls)

    def _dispatch(self) -> None:
        if self.is_stopped:
            return self._release_waiting()
        while self._suspects and self._free_slots() > 0:
            self._start_call(self._suspects)
        if self._isolation.blockers or self._slot_wanted:
            return
        backoff = self._backoff
        while self._waiting and self._free_slots() > 0:
            if backoff.active and (backoff.waiting or self.calls):
                return
            self._start_call(self._waiting)

    def _release_waiting(self) -> None:
        for queue in (self._suspects, self._waiting):
            while queue:
                self.settler.settle_soon(queue.popleft(), Release())

    def _start_call(self, queue: deque[Delivery]) -> None:
        first = queue.popleft()
        if not first.held:  # Its connection was lost, so the broker will deliver it again.
            return self.settler.abandon(first)
        deliveries = [first]
        if self._config.batch_size and not (self._backoff.active or _runs_alone(first)):
            self._fill_batch(deliveries, queue, self._config.batch_size)
        kind = BatchCall if self._config.batch_size else Call
        call = kind(self._worker, self._handler, deliveries, self._cancel)
        call.deadline = monotonic() + self._time_limit(first)
        plugin = None
        for delivery in deliveries:
            if delivery.message.headers:
                plugin = plugin or self.settler.plugins.find(delivery.message)
        # Each call has its own context variables, so what one handler binds reaches no other.
        variables = self._contextvars.copy()
        call.asyncio_task = self._loop.create_task(self._run(call, plugin), context=variables)
        self.calls.add(call)
        self._isolation.active += 1

    def _fill_batch(self, batch: list[Delivery], queue: deque[Delivery], size: int) -> None:
        room = _BATCH_BYTES - len(batch[0].message.body)
        while queue and len(batch) < size and room > 0 and not _runs_alone(queue[0]):
            if (delivery := queue.popleft()).held:
                batch.append(delivery)
                room -= len(delivery.message.body)
            else:
                self.settler.abandon(delivery)

    async def _run(self, call: Call, plugin: Plugin | None) -> None:
        began = monotonic()
        outcomes = await (plugin.run(call) if plugin else call.run())
        if call.cancelled:
            return  # `_cancel` has chosen other outcomes.
        call.deadline = None
        settler = self.settler
        settler.stats.observe(monotonic() - began)
        try:
            outage = False
            for delivery, outcome in zip(call.deliveries, outcomes, strict=True):
                if settler.can_ack(delivery, outcome):
                    settler.stats.outcomes[Done] += 1
                    await settler.settle_at_source(delivery, outcome)
                else:
                    settler.settle_soon(delivery, outcome)
                    outage = outage or (type(outcome) is Retry and is_outage(outcome.error))
            if outage or self._backoff.active:
                self._backoff.record(outage)
        finally:
            self._free_slot(call)

    def _free_slot(self, call: Call) -> None:
        self.calls.remove(call)
        self._isolation.active -= 1
        if self._isolation.blockers:
            self._isolation.changed.notify()
        self._changed.notify()
        if self._waiting or self._suspects:
            self._dispatch()

    def _cancel(self, call: Call, outcomes: Sequence[Outcome]) -> None:
        """Every way of cutting a call short comes here."""
        if call.deadline is None:
            return  # It has its outcomes already.
        call.deadline = None
        call.cancelled = True
        work = CancelledWork(call.deliveries[0].message.id, call.scope, call.asyncio_task)
        call.asyncio_task.cancel()
        self._interrupter.ending.add(work)
        self._cancelling.start(self._settle_cancelled(call, work, outcomes))

    async def _settle_cancelled(
        self, call: Call, work: CancelledWork, outcomes: Sequence[Outcome]
    ) -> None:
        try:
            await self._interrupter.end(work)
            for delivery, outcome in zip(call.deliveries, outcomes, strict=True):
                self.settler.settle_soon(delivery, outcome)
        finally:
            self._free_slot(call)

    def _outcomes_at_time_limit(self, call: Call) -> list[Outcome]:
        messages = [delivery.message for delivery in call.deliveries]
        limit = self._time_limit(call.deliveries[0])
        self.settler.stats.observe(limit)
        error: Exception = TimeLimitError(f"the handler passed its time limit of {limit:g} s")
        if self._transport.stalled:
            error = BrokerError("the broker did not confirm what the handler sent")
        elif len(messages) > 1:
            self._worker.logger.warning("a batch passed its time limit; its tasks will run singly")
            messages = [message.with_headers({ALONE: True}) for message in messages]
            error = Postponed(str(error))
        return [outcome_for(self._worker, message, error) for message in messages]

    def _time_limit(self, delivery: Delivery) -> float:
        if TIME_LIMIT not in delivery.message.headers:
            return self._config.time_limit
        return delivery.message.number(TIME_LIMIT) / 1000 or self._config.time_limit


def _runs_alone(delivery: Delivery) -> bool:
    headers = delivery.message.headers
    return ALONE in headers or TIME_LIMIT in headers
