"""Notifies a client when a run ends or pauses, so that it need not poll the journal so often.

A notification is only an optimisation. It is sent after the journal is written, and may be lost.
"""

import asyncio
from contextlib import ExitStack, suppress

import msgspec

from warrener.client.replies import ReplyQueue
from warrener.errors import WarrenerError
from warrener.transports import Transport
from warrener.workflows.events import Finish

_MAX_EXPECTED = 16  # for more runs than this, one query is cheaper than a message each
_LISTEN_FOR = 60  # seconds
_OPEN_TIMEOUT = 5  # seconds
_read_finish = msgspec.json.Decoder(Finish | None).decode


class FinishListener:
    def __init__(self, transport: Transport) -> None:
        self.enabled = False
        """True once the client has waited for a result. Until then it needs no queue."""
        self._replies = ReplyQueue(transport)
        self._unavailable = False
        self._expected: dict[str, tuple[asyncio.Future[bytes], ExitStack]] = {}

    def __contains__(self, id: str) -> bool:
        return id in self._expected

    async def expect(self, id: str) -> str | None:
        """Listen for this run if possible, and return the queue that it should notify."""
        is_open = self.enabled and len(self._expected) < _MAX_EXPECTED and await self._open()
        self.forget(id)
        if not is_open or len(self._expected) >= _MAX_EXPECTED:
            return None
        cleanup = ExitStack()
        cleanup.callback(asyncio.get_running_loop().call_later(_LISTEN_FOR, self.forget, id).cancel)
        self._expected[id] = cleanup.enter_context(self._replies.expecting(id)), cleanup
        return self._replies.queue

    async def wait(self, id: str, timeout: float) -> Finish | None:
        """How the run ended, or None if it paused or no notification came in time."""
        notification, _ = self._expected[id]
        if not notification.done():
            await asyncio.wait([notification], timeout=timeout)
        if notification.done():
            self.forget(id)
            with suppress(msgspec.DecodeError):
                return _read_finish(notification.result())
        return None

    def forget(self, id: str) -> None:
        if id in self._expected:
            self._expected.pop(id)[1].close()

    async def close(self) -> None:
        for id in list(self._expected):
            self.forget(id)
        await self._replies.close()

    async def _open(self) -> bool:
        if not self._unavailable:
            try:
                async with asyncio.timeout(_OPEN_TIMEOUT):
                    await self._replies.open()
            except (WarrenerError, TimeoutError):
                self._unavailable = True
        return not self._unavailable
