"""The stage that runs stored lines. A turn may be sent twice, so its row is claimed first."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from warrener._util.background import Background
from warrener._util.budget import ByteBudget, Share
from warrener.protocol import queues
from warrener.protocol.message import CRASHES, TURN, Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.stages.base import Stage
from warrener.runtime.stages.ordering.membership import Membership
from warrener.runtime.stages.ordering.store import (
    LARGEST_BODY,
    OrderStore,
    TurnId,
    crashes_of,
    digest,
)
from warrener.transports import Delivery
from warrener.transports.base import prefetch_bytes

T = TypeVar("T")

OVERDUE = 30  # seconds after which a turn that is in no queue counts as lost
_SENT_AT_ONCE = 8


class TurnStage(Stage):
    def __init__(self, context: WorkerContext, type: str, dispatcher: Dispatcher) -> None:
        self.store = OrderStore(context.worker.db, type)
        self.membership = Membership(context, type)
        self.membership.on_cut_off.append(dispatcher.release_all)
        self._context = context
        self._transport = context.transport
        self._type = type
        self._queue = queues.turns(type)
        self._owned: set[str] = set()
        self._sending = asyncio.Semaphore(_SENT_AT_ONCE)
        # A body is copied several times on its way, and its size is known only once it is read.
        self._sending_bytes = ByteBudget(prefetch_bytes(context.worker.env) // 4 + 1)
        self._expected_size = LARGEST_BODY
        self._claiming, self._sweeping = Background(), Background()

    def offer(self, delivery: Delivery) -> None:
        if turn := TurnId.of(delivery.message):
            self._claiming.start(self._forward_if_claimed(delivery, turn))
        elif CRASHES in delivery.message.headers and self._context.worker.order_by is None:
            self._claiming.start(self._forward_unless_stored(delivery))
        else:
            self.forward(delivery)

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        if turn := TurnId.of(delivery.message):
            await self.end(turn, delivery, outcome)
            outcome = Release()  # It is no longer held, so this only informs earlier stages.
        await self.settle_upstream(delivery, outcome)

    async def start(self) -> None:
        if not self._sweeping:
            self._sweeping.start(self._resend_lost_turns())

    async def close(self) -> None:
        await asyncio.gather(self._sweeping.finish(), self._claiming.finish(timeout=1))
        await self.store.close()
        await self.membership.leave()

    def adopt(self, row: str, key: str) -> TurnId:
        """Return the turn of a task that began to run here before its row was stored."""
        self._owned.add(row)
        return TurnId(row, key)

    async def end(self, turn: TurnId, delivery: Delivery, outcome: Outcome) -> None:
        """Apply an outcome. We own the row, so it counts even if the delivery has been lost."""
        match outcome:
            case Done():
                await self.retry(self.store.mark_done, turn)
                await self.send_next(turn.key)
            case Stash(copy):
                await self._publish(queues.stash(self._type), copy.with_headers({TURN: None}))
                await self.retry(self.store.remove, turn)
                await self.send_next(turn.key)
            case Retry(copy, delay):
                await self._replace(turn, self.membership.id, copy, delay)
            case Release():
                await self.retry(self.store.disown, turn, self.membership.id)
        self._owned.discard(turn.row)
        if isinstance(outcome, Release):
            await self._transport.move(delivery, self._queue, turn.attach_to(delivery.message))
        else:
            await delivery.ack()

    async def send_next(self, key: str, again: bool = False) -> None:
        """Send the turn of the key's first stored task, if it has one."""
        async with self._sending:
            with Share(self._sending_bytes) as share:
                await share.take(self._expected_size)
                turn = await self._send_first(key, again)
        if turn is not None:
            await self.retry(self.store.mark_called, turn)

    async def retry(self, action: Callable[..., Awaitable[T]], *args: object) -> T:
        """No task is at fault when this bookkeeping fails, so it is tried until it works."""
        return await self._context.retry_forever("keep tasks in order", partial(action, *args))

    async def _send_first(self, key: str, again: bool) -> TurnId | None:
        if not (message := await self.retry(self.store.first_turn, key, again)):
            return None
        self._expected_size = max(len(message.body), self._expected_size // 2)
        await self._publish(self._queue, message)
        return TurnId.of(message)

    async def _publish(self, queue: str, message: Message, delay: float = 0) -> None:
        await self.retry(self._transport.publish, queue, message, delay)

    async def _replace(self, turn: TurnId, owner: str, copy: Message, delay: float = 0) -> None:
        """Send a new turn for the same row, which voids every copy of this one."""
        new = turn._replace(number=turn.number + 1)
        await self._publish(self._queue, new.attach_to(copy), delay)
        await self.retry(self.store.record_retry, new, owner, copy, delay)

    async def _forward_unless_stored(self, delivery: Delivery) -> None:
        """The last leader before `order_by` was removed may have stored it, and not acked it."""
        stored = {}
        with suppress(Exception):  # A worker that no longer has order_by may have no MongoDB.
            stored = await self.store.find_digests([digest(delivery.message)])
        if not stored:
            return self.forward(delivery)
        for key in filter(None, stored.values()):
            await self.send_next(key)
        await delivery.ack()
        await self.settle_upstream(delivery, Release())

    async def _forward_if_claimed(self, delivery: Delivery, turn: TurnId) -> None:
        if turn.row in self._owned:
            await self._put_off(delivery)
        else:
            self._owned.add(turn.row)
            if await self.retry(self._claim, turn):
                return self.forward(delivery)
            self._owned.discard(turn.row)
            await self._settle_unclaimed(delivery, turn)
        await self.settle_upstream(delivery, Release())

    async def _claim(self, turn: TurnId) -> bool:
        await self.membership.join()
        return await self.store.claim(turn, self.membership.id)

    async def _settle_unclaimed(self, delivery: Delivery, turn: TurnId) -> None:
        if (row := await self.retry(self.store.find_current, turn)) is None:
            await self.send_next(turn.key)  # Whoever ended it may have died before doing this.
        elif "owner" not in row or await self.retry(self.membership.is_alive, row["owner"]):
            return await self._put_off(delivery)
        else:  # The row counts the crash too, or each copy of its turn would have its own count.
            message = delivery.message
            crashes = max(message.number(CRASHES), crashes_of(row) + 1)
            copy = message.with_headers({CRASHES: crashes, TURN: None})
            await self._replace(turn, row["owner"], copy)
        await delivery.ack()

    async def _put_off(self, delivery: Delivery) -> None:
        """Its task is running. This copy comes back, in case the owner dies."""
        await self._transport.move(delivery, self._queue, delivery.message, delay=1)

    async def _resend_lost_turns(self) -> None:
        """Someone may purge the queue of turns, or the broker may lose its data."""
        while True:
            await asyncio.sleep(OVERDUE / 2)
            with suppress(Exception):  # A worker that no longer has order_by may have no MongoDB.
                await self._resend_overdue()

    async def _resend_overdue(self) -> None:
        for queue in (self._queue, queues.due(self._queue), queues.suspects(self._queue)):
            if await self._transport.count(queue):
                return  # They may only be waiting.
        for row in await self.store.overdue(OVERDUE):
            if not ("owner" in row and await self.membership.is_alive(row["owner"])):
                await self.send_next(row["key"], again=True)
