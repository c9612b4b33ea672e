"""Browsing, replaying and purging stashed tasks."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Self

import msgspec

from warrener.errors import WarrenerError
from warrener.masking import Secrets, mask_text
from warrener.protocol import message as headers
from warrener.protocol import queues
from warrener.protocol.display import masked_body, secrets_of
from warrener.protocol.message import Message
from warrener.transports import Delivery, Transport

Progress = Callable[[], None]
"""Called for each task that is read, whether or not it is selected."""

_BATCH_SIZE = 128
_BATCH_BYTES = 8 * 2**20
_LARGEST_LISTED = 100_000  # bytes
_YEAR_9999 = 253_402_300_799_000
_RESET_HEADERS = dict.fromkeys(
    (
        headers.ATTEMPT,
        headers.FAILURES,
        headers.CRASHES,
        headers.ALONE,
        headers.REASON,
        headers.TRACEBACK,
        headers.STASHED_AT,
    )
)


class StashedTask(msgspec.Struct, frozen=True):
    """A stashed task for display, with its secrets masked."""

    id: str | None
    stashed_at: datetime | None
    attempts: int
    reason: str
    traceback: str | None
    size: int
    body: Any

    @classmethod
    def from_message(cls, message: Message) -> Self:
        return cls._with_body(message, masked_body(message.body))

    @classmethod
    def _with_body(cls, message: Message, body: Any) -> Self:
        secrets = secrets_of([message])  # An earlier release stashed them in clear.
        when = min(message.number(headers.STASHED_AT), _YEAR_9999)
        trace = message.headers.get(headers.TRACEBACK)
        return cls(
            message.id,
            datetime.fromtimestamp(when / 1000, UTC) if when else None,
            message.attempt,
            _reason(message, secrets),
            mask_text(secrets.hide(str(trace))) if trace else None,
            len(message.body),
            body,
        )

    @classmethod
    def preview(cls, message: Message) -> Self:
        """Like `from_message`, but leave out a large body, which is slow to mask."""
        if len(message.body) <= _LARGEST_LISTED:
            return cls.from_message(message)
        return cls._with_body(message, "Too large to show here. See it with: warrener stash show")


class Selection(msgspec.Struct, frozen=True):
    """The oldest `limit` tasks that have one of `ids`, and whose reason contains `reason`."""

    ids: Collection[str] = ()
    reason: str | None = None
    limit: int | None = None
    fingerprints: Collection[str] = ()
    """These identify tasks that have no id, or that share one."""

    def includes(self, message: Message) -> bool:
        if self.ids and message.id not in self.ids:
            return False
        if self.fingerprints and fingerprint(message) not in self.fingerprints:
            return False
        if self.reason is None:
            return True
        return self.reason.casefold() in _reason(message, secrets_of([message])).casefold()


class StashQueue:
    def __init__(self, transport: Transport, type: str, queue: str | None = None) -> None:
        """`queue` is for a stash that another system filled, such as Hawk's `stash/default`."""
        self.type = queues.check_type(type)
        self.queue = queue or queues.stash(type)
        self._transport = transport
        if self.queue == type:
            raise WarrenerError(f"{type!r} is the work queue itself, not a stash")

    async def count(self) -> int:
        return await self._transport.count(self.queue)

    async def browse(
        self,
        selection: Selection,
        visit: Callable[[Message], None],
        progress: Progress = lambda: None,
    ) -> int:
        """Call `visit` with each selected task, and remove nothing."""

        async def visit_delivery(delivery: Delivery) -> None:
            visit(delivery.message)

        return await self._for_each(selection, visit_delivery, progress)

    async def replay(self, selection: Selection, progress: Progress = lambda: None) -> int:
        """Send tasks back to the work queue. They keep their ids, and their attempts are reset."""

        async def replay(delivery: Delivery) -> None:
            await self._transport.publish(self.type, delivery.message.with_headers(_RESET_HEADERS))
            await delivery.ack()  # This comes last, so that an interruption loses nothing.

        return await self._for_each(selection, replay, progress)

    async def purge(self, selection: Selection, progress: Progress = lambda: None) -> int:
        return await self._for_each(selection, lambda delivery: delivery.ack(), progress)

    async def _for_each(
        self, selection: Selection, act: Callable[[Delivery], Awaitable[None]], progress: Progress
    ) -> int:
        done = 0
        async with aclosing(self._selected(selection, progress)) as batches:
            async for batch in batches:
                acting = asyncio.gather(*map(act, batch), return_exceptions=True)
                try:
                    await asyncio.shield(acting)
                finally:
                    # Stopping between a publish and its ack would leave a task in both queues.
                    await asyncio.wait([acting], timeout=5)
                for failure in filter(None, acting.result()):
                    raise failure
                done += len(batch)
        return done

    async def _selected(
        self, selection: Selection, progress: Progress
    ) -> AsyncGenerator[list[Delivery], None]:
        # Read only the tasks that are there now, since a replayed one may be stashed again.
        remaining = await self.count()
        if not remaining:
            return
        wanted = remaining if selection.limit is None else selection.limit
        batch: list[Delivery] = []
        size = 0
        async with self._transport.read(self.queue) as reader:
            while remaining and wanted and (delivery := await reader.take()):
                remaining -= 1
                progress()
                if selection.includes(delivery.message):
                    wanted -= 1
                    batch.append(delivery)
                    size += len(delivery.message.body)
                    if len(batch) == _BATCH_SIZE or size >= _BATCH_BYTES:
                        yield batch
                        batch, size = [], 0
            yield batch
            await reader.flush()


def fingerprint(message: Message) -> str:
    """Return a hash that identifies a stashed task, even one without an id."""
    place = repr((message.id, message.number(headers.STASHED_AT))).encode()
    return blake2b(place + message.body, digest_size=12).hexdigest()


def _reason(message: Message, secrets: Secrets) -> str:
    reason = headers.stash_reason(message)
    return mask_text(secrets.hide(reason)) if reason else "no reason was recorded"
