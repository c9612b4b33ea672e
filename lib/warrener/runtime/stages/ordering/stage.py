"""Runs the tasks of one key in the order they were queued, across retries and replicas.

One replica at a time empties the work queue into a line per key. The head of each line is sent
to `turns/<type>`, where any replica handles it, and retries it, like any other task. When it is
done or stashed, the next is sent. A turn may be sent twice, so it is run under a lease.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any, TypeVar

from warrener._util.background import Background
from warrener.errors import InvalidTaskError, SettingError
from warrener.protocol import payloads, queues
from warrener.protocol.message import TURN, Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.failures import is_critical, stash
from warrener.runtime.stages.base import Stage
from warrener.runtime.stages.ordering.store import LEASE, OVERDUE, OrderStore, turn_of
from warrener.transports import Consumer, Delivery
from warrener.worker import Worker

T = TypeVar("T")

_TAKEN_AT_ONCE = 256
_LARGEST_BODY = 15 * 2**20  # a row is one MongoDB document


class Ordering(Stage):
    def __init__(self, context: WorkerContext, type: str, dispatcher: Dispatcher) -> None:
        if context.source is not context.transport:
            raise SettingError("a worker with order_by takes its tasks from REGISTRY_URL alone")
        self._context = context
        self._transport = context.transport
        self._type = type
        self._dispatcher = dispatcher
        self._turns = queues.turns(type)
        self._order_by = _key_reader(context.worker)
        self._store = OrderStore(context.worker.db, type)
        self._arrived: asyncio.Queue[Delivery] = asyncio.Queue()
        self._intake: Consumer | None = None
        self._leases: dict[str, Delivery] = {}
        self._taking_in, self._claiming, self._renewing = Background(), Background(), Background()

    async def start(self) -> None:
        await self._context.retry_forever(
            "prepare the order of tasks", self._store.prepare, is_critical
        )
        self._taking_in.start(self._take_in())
        if not self._renewing:
            self._renewing.start(self._renew_leases())

    def offer(self, delivery: Delivery) -> None:
        self._claiming.start(self._offer_if_claimed(delivery))

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        await self._settle_turn(delivery, outcome)
        await self.settle_upstream(delivery, Release())

    async def _settle_turn(self, delivery: Delivery, outcome: Outcome) -> None:
        turn = turn_of(delivery.message)
        if isinstance(outcome, Stash):
            copy = outcome.message.with_headers({TURN: None})
            if await self._transport.publish_until_confirmed(
                delivery, queues.stash(self._type), copy
            ):
                # Only now that it is safe in the stash may it leave its line.
                return await self._end_turn(delivery, turn, self._store.remove)
        elif isinstance(outcome, Done):
            return await self._end_turn(delivery, turn, self._store.mark_done)
        if turn is not None and self._leases.pop(turn[0], None) is not None:
            back_in = outcome.delay if isinstance(outcome, Retry) else 0
            await self._retry_forever(partial(self._store.let_go, turn[0], back_in))
        await self._transport.settle(self._turns, delivery, outcome)

    async def stop(self) -> None:
        await self._taking_in.finish()
        if self._intake is not None:
            await self._intake.close()
        await self._claiming.finish(timeout=1)

    async def close(self) -> None:
        await self._renewing.finish()
        await self._store.close()

    async def _take_in(self) -> None:
        exchange = self._context.worker.exchange
        self._intake = await self._transport.consume(
            self._type, self._arrived.put_nowait, _TAKEN_AT_ONCE, exchange, exclusive=True
        )
        self._taking_in.start(self._replace_lost_turns())
        while True:
            batch = [await self._arrived.get()]
            batch += (self._arrived.get_nowait() for _ in range(self._arrived.qsize()))
            rows = {each: row for each in batch if (row := await self._row_for(each))}
            again = {row["digest"] for delivery, row in rows.items() if delivery.redelivered}
            await self._retry_forever(partial(self._line_up, rows, again))

    async def _replace_lost_turns(self) -> None:
        """Someone may purge the queue of turns, or the broker may lose its data."""

        async def replace() -> None:
            for queue in (self._turns, queues.due(self._turns), queues.suspects(self._turns)):
                if await self._transport.count(queue):
                    return  # they may only be waiting
            for key in await self._store.overdue_keys():
                await self._call_next(key)

        while True:
            await asyncio.sleep(OVERDUE / 2)
            await self._retry_forever(replace)

    async def _row_for(self, delivery: Delivery) -> dict[str, Any] | None:
        """None for a task that stands in no line, and has been sent on."""
        message = delivery.message
        try:
            if len(message.body) > _LARGEST_BODY:
                raise InvalidTaskError(f"an ordered task has at most {_LARGEST_BODY:,} bytes")
            message = self._context.worker.identify(message)
            if (key := self._key_of(message)) is not None:
                return self._store.row_for(key, message)
        except Exception as error:
            await self._dispatcher.settler.settle(delivery, stash(message, error))
        else:
            await self._transport.move(delivery, self._turns, message.with_headers({TURN: None}))
        return None

    def _key_of(self, message: Message) -> str | None:
        key = self._order_by(self._context.worker.decode(message.body))
        return None if key is None else blake2b(payloads.encode(key), digest_size=16).hexdigest()

    async def _line_up(self, rows: dict[Delivery, dict[str, Any]], again: set[str]) -> None:
        held = [row for delivery, row in rows.items() if delivery.held]
        perhaps_again = set(again)
        again.update(row["digest"] for row in held)  # should this fail halfway, and be repeated
        await self._store.join(held, perhaps_again)
        await asyncio.gather(*map(self._call_next, {row["key"] for row in held}))
        for delivery in rows:
            await delivery.ack()

    async def _call_next(self, key: str) -> None:
        if (message := await self._store.first_uncalled(key)) and (turn := turn_of(message)):
            await self._transport.publish(self._turns, message)
            await self._store.mark_called(turn[0])

    async def _offer_if_claimed(self, delivery: Delivery) -> None:
        turn = turn_of(delivery.message)
        if turn is None or await self._retry_forever(partial(self._claim, delivery, *turn)):
            self.forward(delivery)
        else:
            await self.settle_upstream(delivery, Release())

    async def _claim(self, delivery: Delivery, row: str, key: str) -> bool:
        if await self._store.claim(row):
            self._leases[row] = delivery
            return True
        if await self._store.is_standing(row):  # another has it, or died with it
            await self._transport.move(delivery, self._turns, delivery.message, delay=1)
        else:  # it is over, but whoever ended it may have died before calling the next
            await self._call_next(key)
            await delivery.ack()
        return False

    async def _end_turn(
        self,
        delivery: Delivery,
        turn: tuple[str, str] | None,
        leave: Callable[[str], Awaitable[None]],
    ) -> None:
        if turn is not None:
            row, key = turn
            await self._retry_forever(partial(leave, row))
            self._leases.pop(row, None)
            await self._retry_forever(partial(self._call_next, key))
        await delivery.ack()

    async def _renew_leases(self) -> None:
        while True:
            await asyncio.sleep(LEASE / 4)
            running = {each for call in self._dispatcher.calls for each in call.deliveries}
            self._leases = {r: d for r, d in self._leases.items() if d.held or d in running}
            if self._leases:
                await self._retry_forever(lambda: self._store.renew(list(self._leases)))

    async def _retry_forever(self, action: Callable[[], Awaitable[T]]) -> T:
        """No task is at fault when this bookkeeping fails, so it is tried until it works."""
        return await self._context.retry_forever("keep tasks in order", action)


def _key_reader(worker: Worker[Any]) -> Callable[[Any], Any]:
    name = worker.order_by
    if isinstance(name, str):
        return lambda task: task[name] if isinstance(task, Mapping) else getattr(task, name)
    function: Any = type(worker).order_by
    takes_self = inspect.isfunction(function) and function.__code__.co_argcount > 1
    return partial(function, worker) if takes_self else partial(function)
