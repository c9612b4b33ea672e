"""The stage that runs stored lines. A turn may be sent twice, so its row is claimed first."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from warrener._util.background import Background
from warrener.protocol import queues
from warrener.protocol.message import TURN, Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.stages.base import Stage
from warrener.runtime.stages.ordering.membership import Membership
from warrener.runtime.stages.ordering.store import OrderStore, Turn
from warrener.transports import Delivery

T = TypeVar("T")

OVERDUE = 30  # seconds after which a turn that is in no queue counts as lost
_SENT_AT_ONCE = 8  # Each holds a body in memory.


class Turns(Stage):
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
        self._claiming, self._sweeping = Background(), Background()

    def offer(self, delivery: Delivery) -> None:
        if turn := Turn.of(delivery.message):
            self._claiming.start(self._forward_if_claimed(delivery, turn))
        else:
            self.forward(delivery)

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        if turn := Turn.of(delivery.message):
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

    def adopt(self, row: str, key: str) -> Turn:
        """Return the turn of a task that began to run here before its row was stored."""
        self._owned.add(row)
        return Turn(row, key)

    async def end(self, turn: Turn, delivery: Delivery, outcome: Outcome) -> None:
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
                retry = turn._replace(number=turn.number + 1)
                await self._publish(self._queue, retry.attach_to(copy), delay)
                await self.retry(self.store.record_retry, retry, copy, delay)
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
            if not (message := await self.retry(self.store.first_turn, key, again)):
                return
            await self._publish(self._queue, message)
            turn = Turn.of(message)
            del message
        await self.retry(self.store.mark_called, turn)

    async def retry(self, action: Callable[..., Awaitable[T]], *args: object) -> T:
        """No task is at fault when this bookkeeping fails, so it is tried until it works."""
        return await self._context.retry_forever("keep tasks in order", partial(action, *args))

    async def _publish(self, queue: str, message: Message, delay: float = 0) -> None:
        await self.retry(self._transport.publish, queue, message, delay)

    async def _forward_if_claimed(self, delivery: Delivery, turn: Turn) -> None:
        claimed: bool | None = False
        if turn.row not in self._owned:
            self._owned.add(turn.row)
            claimed = await self.retry(self._claim, turn)
            if claimed:
                return self.forward(delivery)
            self._owned.discard(turn.row)
        if claimed is None:  # Whoever ended it may have died before sending the next turn.
            await self.send_next(turn.key)
            await delivery.ack()
        else:  # It is running. This copy comes back, in case its owner dies.
            await self._transport.move(delivery, self._queue, delivery.message, delay=1)
        await self.settle_upstream(delivery, Release())

    async def _claim(self, turn: Turn) -> bool | None:
        """Return whether this replica now owns the row, or None if the turn is void."""
        await self.membership.join()
        while not await self.store.claim(turn, self.membership.id):
            if (row := await self.store.find_current(turn)) is None:
                return None
            if owner := row.get("owner"):
                if await self.membership.is_alive(owner):
                    return False
                await self.store.disown(turn, owner)
        return True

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
