"""Lets a client hear that a run has stopped, where it would otherwise keep asking the journal.

A notice is only a short cut: it is sent after the ending is recorded, and it may be lost.
"""

import asyncio
from contextlib import ExitStack, suppress

import msgspec

from warrener.client.replies import ReplyQueue
from warrener.errors import WarrenerError
from warrener.transports import Transport
from warrener.workflows.events import Finish

_MOST_EXPECTED = 16  # for more runs than that, one query is cheaper than a message each
_KEPT_FOR = 60  # seconds
_TIME_TO_OPEN = 5  # seconds
_read_finish = msgspec.json.Decoder(Finish | None).decode


class Notices:
    def __init__(self, transport: Transport) -> None:
        self.wanted = False
        """The client has waited for a run. One that never does needs no queue."""
        self._results = ReplyQueue(transport)
        self._unavailable = False
        self._expected: dict[str, tuple[asyncio.Future[bytes], ExitStack]] = {}

    def __contains__(self, id: str) -> bool:
        return id in self._expected

    async def expect(self, id: str) -> str | None:
        """The queue that the run should tell, if any."""
        is_open = self.wanted and len(self._expected) < _MOST_EXPECTED and await self._open()
        self.forget(id)
        if not is_open or len(self._expected) >= _MOST_EXPECTED:
            return None
        undo = ExitStack()
        undo.callback(asyncio.get_running_loop().call_later(_KEPT_FOR, self.forget, id).cancel)
        self._expected[id] = undo.enter_context(self._results.expecting(id)), undo
        return self._results.queue

    async def hear(self, id: str, timeout: float) -> Finish | None:
        """How the run ended, if word of that comes in time."""
        notice, _ = self._expected[id]
        if not notice.done():
            await asyncio.wait([notice], timeout=timeout)
        if notice.done():
            self.forget(id)
            with suppress(msgspec.DecodeError):
                return _read_finish(notice.result())
        return None

    def forget(self, id: str) -> None:
        if id in self._expected:
            self._expected.pop(id)[1].close()

    async def close(self) -> None:
        for id in list(self._expected):
            self.forget(id)
        await self._results.close()

    async def _open(self) -> bool:
        if not self._unavailable:
            try:
                async with asyncio.timeout(_TIME_TO_OPEN):
                    await self._results.open()
            except (WarrenerError, TimeoutError):
                self._unavailable = True
        return not self._unavailable
