"""Shared by platforms where a worker polls for tasks and holds a timed lock on each."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence

from warrener._util.background import Background
from warrener._util.condition import Condition
from warrener.errors import BrokerError, SettingError, WarrenerError
from warrener.log import get_logger, without_known_secrets
from warrener.masking import mask_text
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome
from warrener.retry import retry_forever
from warrener.transports.base import Consumer, Deliver, Delivery, Source, is_any

TRANSIENT = (BrokerError, SettingError)
"""Errors that are worth retrying. They include denied access, which an operator can grant."""

RENEWALS_PER_LOCK = 3  # the lock survives one failed renewal
_MIN_RENEWAL_TIMEOUT = 5  # seconds


class LockedTask(Delivery):
    """A task whose lock is renewed until it is settled."""

    def __init__(self, key: str, message: Message, lock_time: float) -> None:
        self.key = key
        self.message = message
        self.redelivered = False
        self._lock_time = lock_time
        self._held = True
        self._finished = asyncio.Event()
        self._request_lock = asyncio.Lock()  # a renewal sent after the report would undo it

    @abstractmethod
    async def renew(self) -> None:
        """Extend the lock. An error that is not transient means that the task is lost."""

    @abstractmethod
    async def report(self, outcome: Outcome) -> None:
        """Send the outcome to the platform. This is retried after a transient error."""

    @property
    def held(self) -> bool:
        return self._held

    async def ack(self) -> None:
        await self.settle(Done())

    async def settle(self, outcome: Outcome) -> None:
        """Report even if the lock may have expired, since only the platform can tell."""
        async with self._request_lock:
            if not self._held:
                return
            self._held = False
        try:
            await retry_forever("report a task", lambda: self.report(outcome), is_any(*TRANSIENT))
        except WarrenerError as error:
            self._warn("the platform did not take a task's outcome", error)
        finally:
            self._finished.set()

    async def keep_locked(self) -> None:
        """Renew the lock until the task is settled or lost."""
        while True:
            try:
                async with asyncio.timeout(self._lock_time / RENEWALS_PER_LOCK):
                    await self._finished.wait()
                    return
            except TimeoutError:
                await self._renew_if_held()

    async def _renew_if_held(self) -> None:
        # A renewal that hangs must time out before the next one is due.
        timeout = max(self._lock_time / RENEWALS_PER_LOCK / 2, _MIN_RENEWAL_TIMEOUT)
        async with self._request_lock:
            try:
                if self._held:
                    await asyncio.wait_for(self.renew(), timeout)
            except TimeoutError:
                self._warn("cannot extend a task's lock yet", BrokerError("no answer came"))
            except TRANSIENT as error:
                self._warn("cannot extend a task's lock yet", error)
            except WarrenerError as error:
                self._warn("the platform took a task back; its outcome will not count", error)
                self._held = False
                self._finished.set()

    def _warn(self, event: str, error: Exception) -> None:
        get_logger().warning(event, id=self.message.id, reason=str(error))


class LockingSource(Source):
    @abstractmethod
    async def start_polling(self, type: str, deliver: Deliver, prefetch: int) -> Consumer: ...

    async def consume(
        self,
        type: str,
        deliver: Deliver,
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        return await self.start_polling(type, deliver, prefetch)

    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        assert isinstance(delivery, LockedTask)
        await delivery.settle(outcome)


Fetch = Callable[[int], Awaitable[Sequence[LockedTask]]]
"""Long-polls for tasks, and locks at most the given number."""


class LockingConsumer(Consumer):
    """Fetches only as many tasks as it has free slots, leaving the rest to other workers."""

    def __init__(self, fetch: Fetch, deliver: Deliver, prefetch: int) -> None:
        self._fetch = fetch
        self._deliver = deliver
        self._free_slots = prefetch
        self._tasks: dict[str, LockedTask] = {}
        self._freed = Condition()
        self._reachable = True
        self._renewals = Background()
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
        await self._renewals.finish()

    async def _poll(self) -> None:
        while True:
            await self._freed.wait_for(lambda: self._free_slots > 0)
            for task in await retry_forever("fetch tasks", self._fetch_once, lambda _: True):
                # If a lock expires during an outage, we may fetch a task that is still running.
                if not ((running := self._tasks.get(task.key)) and running.held):
                    self._tasks[task.key] = task
                    self._free_slots -= 1
                    self._renewals.start(self._hold_slot(task))
                    self._deliver(task)

    async def _fetch_once(self) -> Sequence[LockedTask]:
        self.reconnects += not self._reachable
        self._reachable = True  # a long poll counts as consuming while it waits
        try:
            return await self._fetch(self._free_slots)
        except Exception:
            self._reachable = False
            raise

    async def _hold_slot(self, task: LockedTask) -> None:
        try:
            await task.keep_locked()
        finally:
            if self._tasks.get(task.key) is task:
                del self._tasks[task.key]
            self._free_slots += 1
            self._freed.notify()


def sanitize(text: str, limit: int, task: Message) -> str:
    """Mask secrets, and escape what a platform's PostgreSQL text column would refuse."""
    text = mask_text(without_known_secrets(text, task)[: 2 * limit])
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")[:limit]
