"""Finds the task that crashes its process.

A classic queue says that a message was delivered before, but not how often. So a redelivered
message is replaced by a copy with a crash count. Most such tasks were only bystanders, and the
first two counts change nothing. From the third, a task is a suspect: it waits in
`suspects/<queue>` and runs in a small group, and from the fourth it runs alone. It is stashed
when the process has crashed twice more.
"""

import asyncio
from contextlib import ExitStack, suppress
from math import inf
from time import monotonic
from typing import NamedTuple

from warrener._util.background import Background
from warrener.errors import CrashError, WarrenerError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import CRASHES, TURN
from warrener.protocol.outcome import Outcome
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.failures import stash
from warrener.runtime.isolation import isolation_lock
from warrener.runtime.stages.base import Stage
from warrener.transports import Delivery, Reader, Transport

# The crash counts at which a task's treatment changes.
RUN_IN_GROUP = 3
RUN_ALONE = 4
STASH = 6

_GROUP_SIZE = 16
_ROUND = 0.5  # seconds for which suspects keep other tasks from starting
_CHECK_EVERY = 20  # seconds; finds suspects that another process left
_CHECK_SOON = 1  # seconds; finds our own, which a lost connection may have sent back
_SHORTEST_BROKER_TIMEOUT = 300  # seconds

_CURE = "raise the broker's consumer_timeout, or split the task"
_TIMED_OUT = f"it runs for so long that the broker keeps taking it back; {_CURE}"
_CRASHED = (
    f"its worker died or stalled {STASH} times while holding it, the last two with no other "
    f"suspect running. If it is only slow, {_CURE}"
)


class _GroupRun(NamedTuple):
    ids: set[str | None]
    began: float
    ended: float
    timed_out: bool = False
    """Whether the broker's timeout is why its tasks would come back."""


class CrashDetector(Stage):
    def __init__(
        self, context: WorkerContext, type: str, has_turns: bool, dispatcher: Dispatcher
    ) -> None:
        assert isinstance(context.source, Transport)
        self._context = context
        self._transport = context.source
        self._queues = [type, queues.turns(type)] if has_turns else [type]
        self._dispatcher = dispatcher
        self._isolation = isolation_lock()
        self._redelivered: list[Delivery] = []
        self._last_run = _GroupRun(set(), -inf, -inf)
        self._has_suspects = asyncio.Event()
        self._moving, self._checking = Background(), Background()
        self._stopped = self._closed = False

    def offer(self, delivery: Delivery) -> None:
        if delivery.redelivered:
            self._count_soon(delivery)
        elif CRASHES in delivery.message.headers:
            self._offer_counted(delivery)
        else:
            self.forward(delivery)

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        try:
            await self.settle_upstream(delivery, outcome)
        finally:
            if CRASHES in delivery.message.headers:
                self._isolation.crashed_before.discard(delivery)
                self._isolation.suspects.discard(delivery)
                self._isolation.changed.notify()

    async def start(self) -> None:
        self._stopped = False
        self._has_suspects.set()
        if not self._checking:
            self._checking.start(self._check_for_suspects())

    async def stop(self) -> None:
        self._stopped = True

    async def close(self) -> None:
        self._closed = True
        self._has_suspects.set()
        await asyncio.gather(self._moving.finish(timeout=0.5), self._checking.finish(timeout=0.5))

    # Counting crashes

    def _count_soon(self, delivery: Delivery) -> None:
        self._redelivered.append(delivery)
        if len(self._redelivered) == 1:
            # No task starts until the counts are stored. A crash before that would go uncounted.
            blocking = ExitStack()
            blocking.enter_context(self._isolation.block_starts(active=1))
            self._moving.start(self._count_redelivered(blocking))

    async def _count_redelivered(self, blocking: ExitStack) -> None:
        with blocking:
            deliveries, self._redelivered = self._redelivered, []
            counting = asyncio.gather(*map(self._count_in_work_queue, deliveries))
            try:
                while not (counting.done() or self._transport.stalled):
                    await asyncio.wait([counting], timeout=0.1)
            finally:
                counting.cancel()
            await deliveries[-1].flush()
            # A broker under an alarm takes no copies, and may recover only if we consume.
            for delivery in deliveries:
                if delivery.held:
                    self.forward(delivery)

    async def _count_in_work_queue(self, delivery: Delivery) -> None:
        """A suspect never runs from the work queue, so a crash there says nothing about it."""
        crashes = delivery.message.number(CRASHES)
        await self._requeue(delivery, crashes + (crashes < RUN_IN_GROUP))

    async def _requeue(self, delivery: Delivery, crashes: int, delay: float = 0) -> None:
        copy = delivery.message.with_headers({CRASHES: crashes})
        queue = self._queues[-1 if TURN in copy.headers else 0]
        queue = queues.suspects(queue) if crashes >= RUN_IN_GROUP else queue
        await self._transport.move(delivery, queue, copy, delay)
        if crashes >= RUN_IN_GROUP:
            self._has_suspects.set()

    def _offer_counted(self, delivery: Delivery) -> None:
        crashes = delivery.message.number(CRASHES)
        if crashes >= RUN_IN_GROUP:  # It was given back, or put off by a later stage.
            self._moving.start(self._requeue(delivery, crashes))
        elif self._isolation.locked:  # It could crash the process and get a suspect blamed.
            self._moving.start(self._requeue(delivery, crashes, delay=1))
        else:
            self._isolation.crashed_before.add(delivery)
            self.forward(delivery)

    # Running suspects

    async def _check_for_suspects(self) -> None:
        suspect_queues = [queues.suspects(queue) for queue in self._queues]
        for queue in suspect_queues:
            with suppress(WarrenerError):
                await self._transport.declare(queue)
        while not self._closed:
            self._has_suspects.clear()
            for queue in suspect_queues:
                with suppress(WarrenerError):  # The consumer reports an outage.
                    while not self._stopped and await self._transport.count(queue):
                        began = monotonic()
                        await self._run_round(queue)
                        await asyncio.sleep(min(monotonic() - began, 2 * _ROUND))  # for other work
            ran_lately = monotonic() - self._last_run.ended < _CHECK_EVERY
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SOON if ran_lately else _CHECK_EVERY):
                    await self._has_suspects.wait()

    async def _run_round(self, queue: str) -> None:
        # A suspect is taken only when it can start, since any crash while it is held counts.
        async with self._isolation.acquire():
            await self._dispatcher.wait_for_free_slot()
            async with self._isolation.exclusive(_ROUND):
                ends = monotonic() + _ROUND
                async with self._transport.read(queue) as reader:
                    get_logger(queue=queue).warning(
                        "running suspect tasks apart; their workers died while holding them"
                    )
                    while not self._stopped and await self._run_group(reader):
                        if monotonic() > ends:
                            break
                    await reader.flush()

    async def _run_group(self, reader: Reader) -> bool:
        """Returns False if there was no suspect to run."""
        group = await self._take_group(reader)
        await reader.flush()
        if not group:
            return False
        isolation, began = self._isolation, monotonic()
        isolation.suspects.update(group)
        try:
            for delivery in group:
                self.forward(delivery)
            await isolation.changed.wait_for(lambda: not isolation.suspects)
        finally:
            isolation.suspects.clear()
        await reader.flush()
        # Some brokers take a task back and leave the channel open.
        was_slow = monotonic() - began > _ROUND
        timed_out = any(each.timed_out or (was_slow and each.uninterrupted) for each in group)
        self._last_run = _GroupRun({d.message.id for d in group}, began, monotonic(), timed_out)
        return True

    async def _take_group(self, reader: Reader) -> list[Delivery]:
        group: list[Delivery] = []
        while len(group) < _GROUP_SIZE and (delivery := await reader.take()):
            crashes = max(delivery.message.number(CRASHES), RUN_IN_GROUP)
            delivery.message = delivery.message.with_headers({CRASHES: crashes})
            if delivery.redelivered and not self._only_lost_connection(delivery):
                await self._count_suspect(delivery, crashes + 1)
            elif crashes >= STASH and TURN in delivery.message.headers:  # Its row counted them.
                await self._count_suspect(delivery, crashes)
            elif crashes < RUN_ALONE:
                group.append(delivery)
            elif not group:
                return [delivery]
            else:  # It must not be held while others run.
                await self._requeue(delivery, crashes)
                break
        return group

    async def _count_suspect(self, delivery: Delivery, crashes: int) -> None:
        if crashes < STASH:
            return await self._requeue(delivery, crashes)
        timed_out = self._last_run.timed_out and delivery.message.id in self._last_run.ids
        error = CrashError(_TIMED_OUT if timed_out else _CRASHED)
        await self._dispatcher.settler.settle(delivery, stash(delivery.message, error))

    def _only_lost_connection(self, delivery: Delivery) -> bool:
        """A suspect that returns to the process that ran it has not crashed that process.

        It is still to blame if it lost the connection itself, by blocking the event loop or by
        passing the broker's timeout.
        """
        ids, began, ended, timed_out = self._last_run
        return (
            delivery.message.id in ids
            and not timed_out
            and self._context.last_stall < began
            and ended - began < _SHORTEST_BROKER_TIMEOUT
        )
