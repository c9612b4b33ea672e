"""Tells a run when one of its messages is in the stash, so that it pauses instead of hanging.

The stash itself is read, because a message can get there without the engine ever seeing it.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from warrener.errors import InvalidTaskError
from warrener.protocol import queues
from warrener.protocol.message import REASON, STASHED_AT, Message
from warrener.task import Task
from warrener.transports import Transport
from warrener.workflows import events
from warrener.workflows.engine import messages
from warrener.workflows.engine.messages import IncomingEvent
from warrener.workflows.steps.protocol import RUN

# Every tenth check reads the stash even if its size is unchanged: messages may have been swapped.
_READ_EVERY = 10


class StashWatcher:
    def __init__(
        self,
        transport: Transport,
        type: str,
        retention: float,
        decode: Callable[[Task[Any]], IncomingEvent],
    ) -> None:
        self._transport = transport
        self._type = type
        self._retention = retention
        self._decode = decode
        self._count = self._checks = 0
        self._reported: set[str] = set()

    async def check(self) -> None:
        """Send a `Stashed` event for each new message. The messages stay in the stash."""
        stash = queues.stash(self._type)
        count = await self._transport.count(stash)
        self._checks += 1
        if count == self._count and (not count or self._checks % _READ_EVERY):
            return
        reported = set()
        async with self._transport.read(stash) as reader:
            for _ in range(count):
                if not (delivery := await reader.take()):
                    break
                message = delivery.message
                # Every process derives the same id, so that the run applies the event once.
                identity = f"{message.id} {message.number(STASHED_AT)}"
                reported.add(id := blake2b(identity.encode(), digest_size=16).hexdigest())
                if id not in self._reported and RUN in message.headers:
                    with suppress(InvalidTaskError):
                        await self._report(message, id)
        self._count, self._reported = count, reported

    async def _report(self, message: Message, id: str) -> None:
        incoming = self._decode(Task(None, message))
        # An older message may be the start of a run that has since ended and expired.
        is_recent = time.time() - message.number(STASHED_AT) / 1000 < self._retention
        if is_recent and not isinstance(incoming.event, events.Stashed):
            reason = str(message.headers.get(REASON))
            stashed = events.Stashed(incoming.cause, incoming.event, reason, incoming.at)
            outgoing = messages.for_run(self._type, incoming.run, stashed, incoming.token, id=id)
            await self._transport.publish(*outgoing)
