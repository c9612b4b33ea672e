"""For platforms that are polled for tasks, and lock each one to its taker for a while."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from warrener._util.background import Background
from warrener.errors import BrokerError, SettingError, WarrenerError
from warrener.log import get_logger, without_known_secrets
from warrener.masking import mask_text
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome
from warrener.retry import retry_forever
from warrener.transports.base import Consumer, Delivery, Source

PASSING = (BrokerError, SettingError)
"""Failures that say nothing about the request. Credentials too can be mended from outside."""

RENEWALS_PER_LOCK = 3  # so that one may fail
_LEAST_PATIENCE = 5  # seconds for a renewal's answer, however short the lock


class LockedTask(Delivery):
    """Its lock is renewed from when it is fetched until it is settled."""

    def __init__(self, key: str, message: Message, lock_time: float) -> None:
        self.key = key
        self.message = message
        self.redelivered = False
        self._lock_time = lock_time
        self._held = True
        self._over = asyncio.Event()
        self._speaking = asyncio.Lock()  # a renewal that came after the report would undo it

    @abstractmethod
    async def renew(self) -> None:
        """Extend the lock. An error that is not `PASSING` means that the task is lost."""

    @abstractmethod
    async def report(self, outcome: Outcome) -> None:
        """Tell the platform. It is called again after a `PASSING` error."""

    @property
    def held(self) -> bool:
        return self._held

    async def ack(self) -> None:
        await self.settle(Done())

    async def settle(self, outcome: Outcome) -> None:
        """A report is sent however late: only the platform knows whether it still counts."""
        async with self._speaking:
            if not self._held:
                return
            self._held = False
        try:
            await retry_forever("report a task", lambda: self.report(outcome), _may_pass)
        except WarrenerError as error:
            self._warn("the platform did not take a task's outcome", error)
        finally:
            self._over.set()

    async def keep(self) -> None:
        """Returns once the task is settled or lost."""
        while True:
            try:
                async with asyncio.timeout(self._lock_time / RENEWALS_PER_LOCK):
                    await self._over.wait()
                    return
            except TimeoutError:
                await self._renew_if_held()

    async def _renew_if_held(self) -> None:
        # One that hangs must leave time for the next.
        patience = max(self._lock_time / RENEWALS_PER_LOCK / 2, _LEAST_PATIENCE)
        async with self._speaking:
            try:
                if self._held:
                    await asyncio.wait_for(self.renew(), patience)
            except TimeoutError:
                self._warn("cannot extend a task's lock yet", BrokerError("no answer came"))
            except PASSING as error:
                self._warn("cannot extend a task's lock yet", error)
            except WarrenerError as error:
                self._warn("the platform took a task back; its outcome will not count", error)
                self._held = False
                self._over.set()

    def _warn(self, news: str, error: Exception) -> None:
        get_logger().warning(news, id=self.message.id, reason=str(error))


class LockingSource(Source):
    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        assert isinstance(delivery, LockedTask)
        await delivery.settle(outcome)


Fetch = Callable[[int], Awaitable[Sequence[LockedTask]]]
"""Waits a while for tasks, and locks at most that many."""


class Poller(Consumer):
    """Fetches only as many tasks as there is room for, so none is kept from another worker."""

    def __init__(self, fetch: Fetch, deliver: Callable[[Delivery], None], room: int) -> None:
        self._fetch = fetch
        self._deliver = deliver
        self._room = room
        self._tasks: dict[str, LockedTask] = {}
        self._freed = asyncio.Event()
        self._reachable = True
        self._keeping = Background()
        self._polling = Background()
        self._polling.start(self._poll())

    @property
    def consuming(self) -> bool:
        return self._reachable and bool(self._polling)

    async def flush(self) -> None:
        """Each outcome is confirmed as it is settled."""

    async def cancel(self) -> None:
        await self._polling.finish()

    async def close(self) -> None:
        await self.cancel()
        await self._keeping.finish()

    async def _poll(self) -> None:
        while True:
            while self._room <= 0:
                self._freed.clear()
                await self._freed.wait()
            for task in await retry_forever("fetch tasks", self._fetch_once, lambda _: True):
                # During an outage a lock may lapse, and the task come to us again while it runs.
                if not ((running := self._tasks.get(task.key)) and running.held):
                    self._tasks[task.key] = task
                    self._room -= 1
                    self._keeping.start(self._keep(task))
                    self._deliver(task)

    async def _fetch_once(self) -> Sequence[LockedTask]:
        self.reconnects += not self._reachable
        self._reachable = True  # a long poll that is waiting is consuming
        try:
            return await self._fetch(self._room)
        except Exception:
            self._reachable = False
            raise

    async def _keep(self, task: LockedTask) -> None:
        try:
            await task.keep()
        finally:
            if self._tasks.get(task.key) is task:
                del self._tasks[task.key]
            self._room += 1
            self._freed.set()


def reportable(text: str, longest: int) -> str:
    """For a platform's history: no secret, and nothing that PostgreSQL refuses in a text column."""
    text = mask_text(without_known_secrets(text)[: 2 * longest])
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")[:longest]


def _may_pass(error: Exception) -> bool:
    return isinstance(error, PASSING)
