"""The memory transport."""

import asyncio
import sqlite3
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import BrokerError, SettingError
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.transports.base import Consumer, Deliver, Delivery, Reader, Transport, prefetch_bytes
from warrener.transports.garbage import count_delivered
from warrener.transports.memory.store import Claim, Store, Watcher

# Seconds. Only a file is polled, since other processes can change it.
_QUEUE_POLL, _BROADCAST_POLL = 0.02, 0.1


class Memory(Transport):
    system = "memory"

    def __init__(self, url: str, env: Env) -> None:
        self.store = _store_at(url.partition("://")[2])
        self._prefetch_bytes = prefetch_bytes(env)

    async def declare(self, type: str, exchange: str | None = None) -> None:
        """Every queue exists."""

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        self.store.put(queue, message, delay)

    async def consume(
        self,
        type: str,
        deliver: Deliver,
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        return _Consumer(self.store, type, deliver, prefetch, self._prefetch_bytes, exclusive)

    @asynccontextmanager
    async def read(self, queue: str) -> AsyncIterator[Reader]:
        self.store.requeue_orphans()
        is_suspects = queue.startswith(queues.suspects(""))
        reader = _Reader(self.store, queue, self._prefetch_bytes if is_suspects else sys.maxsize)
        try:
            yield reader
        finally:
            reader.release()

    async def count(self, queue: str) -> int:
        self.store.requeue_orphans()
        return self.store.count(queue)

    async def exists(self, queue: str) -> bool:
        return any(name in (queue, queues.suspects(queue)) for name, _ in self.store.unfinished())

    async def connect(self) -> None:
        """There is nothing to connect to."""

    async def inspect(self, queue: str) -> tuple[int, int]:
        return await self.count(queue), self.store.count_consumers(queue)

    async def count_delayed(self, queue: str) -> int:
        return self.store.count_delayed(queue)

    async def broadcast(self, body: bytes) -> None:
        self.store.broadcast("commands", body)

    async def listen(self, on_message: Callable[[bytes], None]) -> None:
        async with _subscribe(self.store, "commands", on_message):
            await asyncio.Event().wait()

    async def answer(self, body: bytes) -> None:
        self.store.broadcast("answers", body)

    def answers(self, on_message: Callable[[bytes], None]) -> AbstractAsyncContextManager[object]:
        return _subscribe(self.store, "answers", on_message)

    async def close(self) -> None:
        """The store stays, for the next transport with this URL."""


@asynccontextmanager
async def _subscribe(
    store: Store, topic: str, on_message: Callable[[bytes], None]
) -> AsyncIterator[None]:
    async def receive(latest: int) -> None:
        newer = "SELECT number, body FROM notices WHERE number > ? AND topic = ? ORDER BY number"
        while True:
            with suppress(BrokerError):
                for number, body in store.run(newer, latest, topic):
                    latest = number
                    on_message(body)
            await watcher.wait(_BROADCAST_POLL if store.is_file else None)

    receiving, watcher = Background(), Watcher(topic)
    receiving.start(receive(store.run("SELECT coalesce(max(number), 0) FROM notices")[0][0]))
    store.watchers.add(watcher)
    try:
        yield
    finally:
        store.watchers.discard(watcher)
        await receiving.finish()


@cache
def _store_at(name: str) -> Store:
    try:
        return Store(Path(name) if name.startswith("/") else None)
    except (OSError, sqlite3.Error) as error:
        raise SettingError(f"cannot open the queue file {name} (REGISTRY_URL): {error}") from None


class _Reader(Reader):
    def __init__(self, store: Store, queue: str, max_bytes: int, exclusive: bool = False) -> None:
        self._max_bytes = max_bytes
        self._exclusive = exclusive
        self.held: dict[int, int] = {}  # sizes by number
        self._held_bytes = 0
        self._store = store
        self._queue = queue
        self._cleanup = ExitStack()
        self._id = store.add_reader(self._cleanup)

    async def take(self) -> Delivery | None:
        await asyncio.sleep(0)
        return next(iter(self._claim(1)), None)

    async def flush(self) -> None:
        """An acknowledgement takes effect at once."""

    def acknowledge(self, number: int) -> None:
        self._store.remove(number)
        self._held_bytes -= self.held.pop(number)
        if not self.held:  # an exclusive consumer may be waiting for this
            self._store.notify(self._queue)

    def release(self) -> None:
        self.held.clear()
        self._cleanup.close()
        self._store.notify(self._queue)

    def _claim(self, limit: int) -> list[Delivery]:
        room = self._max_bytes - self._held_bytes
        claims = self._store.claim(self._queue, self._id, limit, room, self._exclusive)
        for claim in claims:
            size = self.held[claim.number] = len(claim.message.body)
            self._held_bytes += size
            count_delivered(size)
        return [_Delivery(self, claim) for claim in claims]


class _Consumer(_Reader, Consumer):
    def __init__(
        self,
        store: Store,
        queue: str,
        deliver: Deliver,
        prefetch: int,
        max_bytes: int,
        exclusive: bool,
    ) -> None:
        super().__init__(store, queue, max_bytes, exclusive)
        store.add_consumer(self._id, queue)
        self._watcher = Watcher(queue)
        store.watchers.add(self._watcher)
        self._receiving = Background()
        self._receiving.start(self._receive(deliver, prefetch))

    @property
    def consuming(self) -> bool:
        return bool(self._receiving)

    def acknowledge(self, number: int) -> None:
        super().acknowledge(number)
        self._watcher.changed.set()

    async def cancel(self) -> None:
        self._store.watchers.discard(self._watcher)
        await self._receiving.finish()
        self._store.remove_consumer(self._id)

    async def close(self) -> None:
        await self.cancel()
        self.release()

    async def _receive(self, deliver: Deliver, prefetch: int) -> None:
        while True:
            now = time.time()
            timeout: float | None = _QUEUE_POLL
            with suppress(BrokerError):
                for delivery in self._claim(prefetch - len(self.held)):
                    deliver(delivery)
                if not self._store.is_file:
                    timeout = self._store.next_due(self._queue, after=now)
            if not await self._watcher.wait(timeout):
                with suppress(BrokerError):
                    self._store.requeue_orphans()


class _Delivery(Delivery):
    __slots__ = ("_number", "_reader")

    def __init__(self, reader: _Reader, claim: Claim) -> None:
        self.message = claim.message
        self.redelivered = claim.redelivered
        self._reader = reader
        self._number = claim.number

    @property
    def held(self) -> bool:
        return self._number in self._reader.held

    async def ack(self) -> None:
        if self.held:
            self._reader.acknowledge(self._number)
