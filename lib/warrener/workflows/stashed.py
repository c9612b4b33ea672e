"""Finds runs' own messages in the stash, so that no run waits for one with nothing said.

The stash itself is read, as a message can get there in ways that the engine never sees.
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
from warrener.workflows import events, mail
from warrener.workflows.mail import News
from warrener.workflows.steps.protocol import RUN

_READ_EVERY = 10  # looks, even at the same count: one message may have replaced another


class StashWatch:
    def __init__(
        self, transport: Transport, type: str, retention: float, read: Callable[[Task[Any]], News]
    ) -> None:
        self._transport = transport
        self._type = type
        self._retention = retention
        self._read = read
        self._count = self._looks = 0
        self._told: set[str] = set()

    async def tell_runs(self) -> None:
        """The messages stay where they are."""
        stash = queues.stash(self._type)
        count = await self._transport.count(stash)
        self._looks += 1
        if count == self._count and (not count or self._looks % _READ_EVERY):
            return
        told = set()
        async with self._transport.read(stash) as reader:
            for _ in range(count):
                if not (delivery := await reader.take()):
                    break
                message = delivery.message
                # The same in every process, so that a run takes it once.
                place = f"{message.id} {message.number(STASHED_AT)}"
                told.add(id := blake2b(place.encode(), digest_size=16).hexdigest())
                if id not in self._told and RUN in message.headers:
                    with suppress(InvalidTaskError):
                        await self._tell(message, id)
        self._count, self._told = count, told

    async def _tell(self, message: Message, id: str) -> None:
        news = self._read(Task(None, message))
        # An older start may be that of a run which has ended and expired since.
        is_recent = time.time() - message.number(STASHED_AT) / 1000 < self._retention
        if is_recent and not isinstance(news.event, events.Stashed):
            stashed = events.Stashed(news.cause, news.event, str(message.headers.get(REASON)))
            letter = mail.tell(self._type, news.run, stashed, news.token, id=id)
            await self._transport.publish(*letter)
