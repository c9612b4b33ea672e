"""Which replicas of an ordered worker are alive.

A replica shows that it is alive in two ways: it renews a document in MongoDB, and it consumes a
queue of its own. It counts as dead only when both have stopped, so an outage of one server never
lets a second replica run its task. A replica that has lost both ends its own tasks first.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from time import monotonic

from warrener._util.background import Background
from warrener.db import Document
from warrener.protocol.message import new_id
from warrener.protocol.queues import REPLY_PREFIX
from warrener.runtime.context import WorkerContext
from warrener.transports import Consumer, Observable

LEASE = 6  # seconds for which a dead replica holds up its work
_RENEW_EVERY = 1  # second
_GIVE_UP_AFTER = LEASE / 2  # The other half is for its tasks to end.
_BROKER_TIMEOUT = 20  # seconds; RabbitMQ takes 60 to give up on a silent connection
_FORGET_AFTER = 7 * 86400  # seconds


class Membership:
    def __init__(self, context: WorkerContext, queue: str) -> None:
        self.id = new_id()
        self.has_peers = False
        self.on_cut_off: list[Callable[[], None]] = []
        """Called repeatedly while other replicas may take this one for dead."""
        self._context = context
        self._queue = queue
        self._members = context.worker.db["warrener.line.members"]
        self._consumer: Consumer | None = None
        self._joining = asyncio.Lock()
        self._renewed = 0.0
        self._background = Background()

    async def join(self) -> None:
        """Call this before running any ordered task. Only the first call does anything."""
        async with self._joining:
            if self._background:
                return
            await self._members.create_index("expires", expireAfterSeconds=_FORGET_AFTER)
            await self._renew()
            self._consumer = await self._context.transport.consume(
                REPLY_PREFIX + self.id, lambda _: None, 1
            )
            self._background.start(self._renew_forever())
            self._background.start(self._watch_for_cut_off())

    async def leave(self) -> None:
        await self._background.finish()
        if self._consumer is not None:
            await self._consumer.close()
            with suppress(Exception):  # The document expires anyway.
                await asyncio.wait_for(self._members.delete_one({"_id": self.id}), 1)

    async def set_leading(self, leading: bool) -> None:
        """A leader may be running tasks that MongoDB has no record of."""
        await self._renew(leading=leading)

    async def has_other_leader(self) -> bool:
        others = {"queue": self._queue, "leading": True, "_id": {"$ne": self.id}}
        return any([await self._is_alive(each) async for each in self._members.find(others)])

    async def is_alive(self, id: str) -> bool:
        member = await self._members.find_one({"_id": id})
        return member is not None and await self._is_alive(member)

    async def _is_alive(self, member: Document) -> bool:
        if member["expires"].replace(tzinfo=UTC) > datetime.now(UTC):
            return True
        if not isinstance(transport := self._context.transport, Observable):
            return False
        _, consumers = await transport.inspect(REPLY_PREFIX + member["_id"]) or (0, 0)
        if not consumers:  # Should it return, its next renewal writes the document again.
            await self._members.delete_one({"_id": member["_id"], "expires": member["expires"]})
        return consumers > 0

    async def _renew(self, **more: bool) -> None:
        began, expires = monotonic(), datetime.now(UTC) + timedelta(seconds=LEASE)
        change = {"$set": {"queue": self._queue, **more}, "$max": {"expires": expires}}
        await self._members.update_one({"_id": self.id}, change, upsert=True)
        self._renewed = began

    async def _renew_forever(self) -> None:
        while True:
            with suppress(Exception):  # Whatever needs MongoDB for a task reports the outage.
                await self._renew()
                alive = {"queue": self._queue, "expires": {"$gt": datetime.now(UTC)}}
                self.has_peers = await self._members.count_documents(alive, limit=2) > 1
            await asyncio.sleep(_RENEW_EVERY)

    async def _watch_for_cut_off(self) -> None:
        was_cut_off = False
        while True:
            await asyncio.sleep(_RENEW_EVERY / 2)
            cut_off = self._is_overdue() and not await self._reaches_broker() and self._is_overdue()
            if cut_off and not was_cut_off:
                self._context.worker.logger.warning(
                    "cannot reach MongoDB or the broker; ending ordered tasks, "
                    "since another replica may take them over"
                )
            was_cut_off = cut_off
            for end_tasks in self.on_cut_off if cut_off else ():
                end_tasks()

    def _is_overdue(self) -> bool:
        return monotonic() - self._renewed > _GIVE_UP_AFTER

    async def _reaches_broker(self) -> bool:
        assert self._consumer is not None
        try:
            await asyncio.wait_for(asyncio.shield(self._consumer.flush()), _BROKER_TIMEOUT)
        except TimeoutError:
            return False
        return self._consumer.consuming
