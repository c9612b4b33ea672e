"""Messages for whoever is listening now, as rows that listeners poll for."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from warrener._util.background import Background
from warrener.errors import BrokerError
from warrener.transports.memory.store import Store

_POLL_INTERVAL = 0.1  # seconds
_KEPT = 10  # seconds


class Board:
    def __init__(self, store: Store) -> None:
        self._run = store.run

    def post(self, topic: str, body: bytes) -> None:
        now = time.time()
        self._run("DELETE FROM notices WHERE posted < ?", now - _KEPT)
        self._run("INSERT INTO notices (topic, posted, body) VALUES (?, ?, ?)", topic, now, body)

    @asynccontextmanager
    async def watched(self, topic: str, hear: Callable[[bytes], None]) -> AsyncIterator[None]:
        [(latest,)] = self._run("SELECT coalesce(max(number), 0) FROM notices")
        polling = Background()
        polling.start(self._poll(topic, hear, latest))
        try:
            yield
        finally:
            await polling.finish()

    async def _poll(self, topic: str, hear: Callable[[bytes], None], latest: int) -> None:
        newer = "SELECT number, body FROM notices WHERE number > ? AND topic = ? ORDER BY number"
        while True:
            await asyncio.sleep(_POLL_INTERVAL)
            with suppress(BrokerError):
                for number, body in self._run(newer, latest, topic):
                    latest = number
                    hear(body)
