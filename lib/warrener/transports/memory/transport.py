"""The memory transport."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import BrokerError, SettingError
from warrener.protocol.message import Message
from warrener.transports.base import Consumer, Delivery, Reader, Transport
from warrener.transports.memory.board import Board
from warrener.transports.memory.store import Loan, Store

_POLL_INTERVAL = 0.02  # seconds; finds delayed tasks, and those from other processes


class Memory(Transport):
    system = "memory"

    def __init__(self, url: str, env: Env) -> None:
        self.store = _store_at(url.partition("://")[2])
        self._board = Board(self.store)

    async def declare(self, type: str, exchange: str | None = None) -> None:
        """Every queue exists."""

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        self.store.put(queue, message, delay)

    async def consume(
        self,
        type: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        return _Consumer(self.store, type, deliver, prefetch, exclusive)

    @asynccontextmanager
    async def read(self, queue: str) -> AsyncIterator[Reader]:
        self.store.take_back_from_the_dead()
        reader = _Reader(self.store, queue)
        try:
            yield reader
        finally:
            reader.give_back()

    async def count(self, queue: str) -> int:
        self.store.take_back_from_the_dead()
        return self.store.count(queue)

    async def connect(self) -> None:
        """The store is always at hand."""

    async def inspect(self, queue: str) -> tuple[int, int]:
        return await self.count(queue), self.store.count_consumers(queue)

    async def count_delayed(self, queue: str) -> int:
        return self.store.count_delayed(queue)

    async def broadcast(self, body: bytes) -> None:
        self._board.post("commands", body)

    async def listen(self, hear: Callable[[bytes], None]) -> None:
        async with self._board.watched("commands", hear):
            await asyncio.Event().wait()

    async def answer(self, body: bytes) -> None:
        self._board.post("answers", body)

    def answers(self, hear: Callable[[bytes], None]) -> AbstractAsyncContextManager[object]:
        return self._board.watched("answers", hear)

    async def close(self) -> None:
        """The store stays, for the next transport with this URL."""


@cache
def _store_at(name: str) -> Store:
    try:
        return Store(Path(name) if name.startswith("/") else None)
    except (OSError, sqlite3.Error) as error:
        raise SettingError(f"cannot open the queue file {name} (REGISTRY_URL): {error}") from None


class _Reader(Reader):
    def __init__(self, store: Store, queue: str, exclusive: bool = False) -> None:
        self._exclusive = exclusive
        self.held: set[int] = set()
        self._store = store
        self._queue = queue
        self._cleanup = ExitStack()
        self._name = store.enrol(self._cleanup)

    async def take(self) -> Delivery | None:
        await asyncio.sleep(0)
        return next(iter(self._borrow(1)), None)

    async def flush(self) -> None:
        """An acknowledgement takes effect at once."""

    def acknowledge(self, number: int) -> None:
        self._store.remove(number)
        self.held.remove(number)

    def give_back(self) -> None:
        self.held.clear()
        self._cleanup.close()

    def _borrow(self, most: int) -> list[Delivery]:
        loans = self._store.lend(self._queue, self._name, most, self._exclusive)
        self.held.update(loan.number for loan in loans)
        return [_Delivery(self, loan) for loan in loans]


class _Consumer(_Reader, Consumer):
    def __init__(
        self,
        store: Store,
        queue: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exclusive: bool,
    ) -> None:
        super().__init__(store, queue, exclusive)
        store.add_consumer(self._name, queue)
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._polling = Background()
        self._polling.start(self._poll(deliver, prefetch))
        store.on_put.add(self._on_put)

    @property
    def consuming(self) -> bool:
        return bool(self._polling)

    def acknowledge(self, number: int) -> None:
        super().acknowledge(number)
        self._changed.set()

    async def cancel(self) -> None:
        self._store.on_put.discard(self._on_put)
        await self._polling.finish()
        self._store.remove_consumer(self._name)

    async def close(self) -> None:
        await self.cancel()
        self.give_back()

    def _on_put(self, queue: str) -> None:
        if queue == self._queue:
            self._loop.call_soon_threadsafe(self._changed.set)

    async def _poll(self, deliver: Callable[[Delivery], None], prefetch: int) -> None:
        while True:
            self._changed.clear()
            with suppress(BrokerError):
                for delivery in self._borrow(prefetch - len(self.held)):
                    deliver(delivery)
            try:
                async with asyncio.timeout(_POLL_INTERVAL):
                    await self._changed.wait()
            except TimeoutError:
                with suppress(BrokerError):
                    self._store.take_back_from_the_dead()


class _Delivery(Delivery):
    __slots__ = ("_number", "_reader")

    def __init__(self, reader: _Reader, loan: Loan) -> None:
        self.message = loan.message
        self.redelivered = loan.redelivered
        self._reader = reader
        self._number = loan.number

    @property
    def held(self) -> bool:
        return self._number in self._reader.held

    async def ack(self) -> None:
        if self.held:
            self._reader.acknowledge(self._number)
