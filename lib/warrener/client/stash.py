"""Looking into a stash, and the ways out of it."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any, Self

import msgspec

from warrener.errors import InvalidTaskError, WarrenerError
from warrener.masking import FILTERED, mask, mask_text
from warrener.protocol import message as headers
from warrener.protocol import payloads, queues
from warrener.protocol.message import Message
from warrener.transports import Delivery, Transport

Progress = Callable[[], None]
"""Called for each task that is looked at."""

_AT_ONCE = 128
_LARGEST_LISTED = 100_000  # bytes
_YEAR_9999 = 253_402_300_799_000
_BASE64 = re.compile(r"[A-Za-z0-9+/]{100,}={0,2}")
_SECRET_LINKS = ("endpoint", "inviteLink", "webhook", "webhook_url", "webhookUrl")
_AFRESH = dict.fromkeys(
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
_decode: payloads.Decoder[Any] = payloads.Decoder()


class Entry(msgspec.Struct, frozen=True):
    """A stashed task as it may be shown: with its secrets masked."""

    id: str | None
    stashed_at: datetime | None
    attempts: int
    reason: str
    traceback: str | None
    size: int
    body: Any

    @classmethod
    def of(cls, message: Message) -> Self:
        when = min(message.number(headers.STASHED_AT), _YEAR_9999)
        trace = message.headers.get(headers.TRACEBACK)
        return cls(
            message.id,
            datetime.fromtimestamp(when / 1000, UTC) if when else None,
            message.attempt,
            _reason(message),
            mask_text(str(trace)) if trace else None,
            len(message.body),
            _masked(message.body),
        )

    @classmethod
    def glance(cls, message: Message) -> Self:
        """For a list, which should not wait while a large body is masked."""
        if len(message.body) <= _LARGEST_LISTED:
            return cls.of(message)
        return msgspec.structs.replace(
            cls.of(msgspec.structs.replace(message, body=b"null")),
            size=len(message.body),
            body="Too large to show here. See it with: warrener stash show",
        )


class Selection(msgspec.Struct, frozen=True):
    """The oldest `limit` tasks that have one of `ids`, and `reason` within their reason."""

    ids: Collection[str] = ()
    reason: str | None = None
    limit: int | None = None
    fingerprints: Collection[str] = ()
    """For tasks that have no id, or share one."""

    def includes(self, message: Message) -> bool:
        if self.ids and message.id not in self.ids:
            return False
        if self.fingerprints and fingerprint(message) not in self.fingerprints:
            return False
        return self.reason is None or self.reason.casefold() in _reason(message).casefold()


class Stash:
    def __init__(self, transport: Transport, type: str, queue: str | None = None) -> None:
        """`queue` is for a stash that another system filled, such as Hawk's `stash/default`."""
        self.type = queues.check_type(type)
        self.queue = queue or queues.stash(type)
        self._transport = transport
        if self.queue == type:
            raise WarrenerError(f"{type!r} is the work queue itself, not a stash")

    async def count(self) -> int:
        return await self._transport.count(self.queue)

    async def look(
        self, selection: Selection, see: Callable[[Message], None], progress: Progress
    ) -> int:
        """Show each selected task to `see`, and remove nothing."""

        async def look_at(delivery: Delivery) -> None:
            see(delivery.message)

        return await self._each(selection, look_at, progress)

    async def replay(self, selection: Selection, progress: Progress) -> int:
        """Send tasks back to work with their ids and all their attempts."""

        async def replay(delivery: Delivery) -> None:
            await self._transport.publish(self.type, delivery.message.with_headers(_AFRESH))
            await delivery.ack()  # only now, so that an interruption loses nothing

        return await self._each(selection, replay, progress)

    async def purge(self, selection: Selection, progress: Progress) -> int:
        return await self._each(selection, lambda delivery: delivery.ack(), progress)

    async def _each(
        self, selection: Selection, act: Callable[[Delivery], Awaitable[None]], progress: Progress
    ) -> int:
        done = 0
        async with aclosing(self._selected(selection, progress)) as groups:
            async for group in groups:
                acting = asyncio.gather(*map(act, group), return_exceptions=True)
                try:
                    await asyncio.shield(acting)
                finally:
                    # Interrupted between a copy and its ack, a task would be in both queues.
                    await asyncio.wait([acting], timeout=5)
                for failure in filter(None, acting.result()):
                    raise failure
                done += len(group)
        return done

    async def _selected(
        self, selection: Selection, progress: Progress
    ) -> AsyncGenerator[list[Delivery], None]:
        # No more than are there now: a replayed task may fail again and join the end.
        present = await self.count()
        if not present:
            return
        wanted = present if selection.limit is None else selection.limit
        group: list[Delivery] = []
        async with self._transport.read(self.queue) as reader:
            while present and wanted and (delivery := await reader.take()):
                present -= 1
                progress()
                if selection.includes(delivery.message):
                    wanted -= 1
                    group.append(delivery)
                    # A large body goes at once, so that memory holds few of them.
                    if len(group) == _AT_ONCE or len(delivery.message.body) > 2**20:
                        yield group
                        group = []
            yield group
            await reader.flush()


def fingerprint(message: Message) -> str:
    """Tells one stashed task from the others."""
    place = repr((message.id, message.number(headers.STASHED_AT))).encode()
    return blake2b(place + message.body, digest_size=12).hexdigest()


def _reason(message: Message) -> str:
    if reason := message.headers.get(headers.REASON):
        return mask_text(str(reason))
    if death := message.headers.get("x-first-death-reason"):
        return f"dead-lettered by the broker: {death}"
    return "no reason was recorded"


def _masked(body: bytes) -> Any:
    try:
        return _hide_more(mask(_decode(body)))
    except InvalidTaskError:
        return _hide_more(mask_text(body[:10_000].decode(errors="backslashreplace")))


def _hide_more(value: Any) -> Any:
    """Masking sees neither into base64 nor that some links are as good as passwords."""
    match value:
        case str():
            return _BASE64.sub(lambda found: f"[{len(found[0])} characters of base64]", value)
        case list():
            return [_hide_more(item) for item in value]
        case dict():
            return {k: FILTERED if k in _SECRET_LINKS else _hide_more(v) for k, v in value.items()}
    return value
