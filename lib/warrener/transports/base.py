"""The interfaces that a transport implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import ClassVar, Protocol, runtime_checkable

from warrener.bpmn import BpmnError
from warrener.env import Env
from warrener.errors import QueueFullError, WarrenerError
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.retry import retry_forever


class Delivery(ABC):
    """A received message. It returns to its queue unless it is acknowledged."""

    __slots__ = ("message", "redelivered")

    message: Message
    redelivered: bool
    """True if the message was delivered before and never settled."""

    @property
    @abstractmethod
    def held(self) -> bool:
        """True until it is acknowledged, or the broker takes it back."""

    @property
    def uninterrupted(self) -> bool:
        """True if its consumer is known to have been subscribed ever since it was delivered."""
        return self.held

    @property
    def timed_out(self) -> bool:
        """True if the broker took it back because it, or one held with it, took too long."""
        return False

    @abstractmethod
    async def ack(self) -> None:
        """Remove the message from its queue, if it is still held. The ack may be buffered."""

    async def flush(self) -> None:
        """Flush the consumer or reader that this delivery came from."""
        return


Deliver = Callable[[Delivery], None]


class Reader(ABC):
    """Takes messages from a queue one by one."""

    @abstractmethod
    async def take(self) -> Delivery | None:
        """Return the next message, or None if the queue is empty.

        Suspects are run in groups, so their reader also gives None while it holds PREFETCH_BYTES.
        """

    @abstractmethod
    async def flush(self) -> None:
        """Wait until the broker has every ack so far, or the connection is lost."""


class Consumer(ABC):
    """Delivers a queue's messages as they arrive, and reconnects after an outage."""

    reconnects = 0

    @property
    @abstractmethod
    def consuming(self) -> bool: ...

    @abstractmethod
    async def flush(self) -> None:
        """Wait until the broker has every ack so far, or the connection is lost."""

    @abstractmethod
    async def cancel(self) -> None:
        """Stop receiving. Messages that were already delivered can still be settled."""

    @abstractmethod
    async def close(self) -> None:
        """Send the buffered acks, and requeue every unsettled message."""


class Source(ABC):
    """Where a worker gets its tasks. The constructor takes `(url, env)`."""

    system: ClassVar[str]
    """The platform's name in traces."""

    @abstractmethod
    async def consume(
        self,
        type: str,
        deliver: Deliver,
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        """Wait until the broker is reachable, then pass each message to `deliver`.

        At most `prefetch` deliveries are unsettled at once. Among a queue's `exclusive` consumers,
        only one holds messages at a time. The others may wait here until it closes or dies.
        """

    @abstractmethod
    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        """Apply the outcome, retrying for as long as the delivery is held."""

    @abstractmethod
    async def close(self) -> None: ...

    def is_business_error(self, error: BaseException) -> bool:
        """Whether the platform takes this error as an expected outcome, and not as a failure."""
        return isinstance(error, BpmnError) and not isinstance(self, Transport)


class Transport(Source):
    """A source with queues. It raises `BrokerError`, `RefusedError` or `SettingError`."""

    @abstractmethod
    async def declare(self, type: str, exchange: str | None = None) -> None:
        """Create the type's queue if it is missing, and bind it to `exchange`."""

    @abstractmethod
    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        """Return once the broker has stored the message. A missing queue is created."""

    @abstractmethod
    def read(self, queue: str) -> AbstractAsyncContextManager[Reader]:
        """Open a reader. When it closes, unacknowledged messages are requeued in order."""

    @abstractmethod
    async def count(self, queue: str) -> int:
        """Return the number of ready messages, which is 0 for a missing queue."""

    async def exists(self, queue: str) -> bool:
        """Whether the queue has been used. If that is not known, whether it has ready messages."""
        return await self.count(queue) > 0

    async def broadcast(self, body: bytes) -> None:
        """Send a command to every current listener. It is not stored."""
        raise WarrenerError(f"{self.system} cannot carry commands to running workers")

    async def listen(self, on_message: Callable[[bytes], None]) -> None:
        """Pass on each broadcast until cancelled. Without broadcasts, this returns at once."""
        return

    async def set_flag(self, name: str, value: bool) -> None:
        """Store a fact that stays readable while a queue fails over, and its count reads 0.

        A transport whose counts are always true need not store it.
        """
        return

    async def has_flag(self, name: str) -> bool:
        return False

    @property
    def stalled(self) -> bool:
        """True if publishes are pending and the broker has confirmed none for a while."""
        return False

    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        match outcome:
            case Done():
                await delivery.ack()
            case Retry(message, delay):
                await self.move(delivery, type, message, delay)
            case Stash(message):
                await self.move(delivery, queues.stash(type), message)
            case Release():
                # A plain requeue would mark it as redelivered, which counts as a crash.
                await self.move(delivery, type, delivery.message.with_headers({}))

    async def move(self, delivery: Delivery, queue: str, copy: Message, delay: float = 0) -> None:
        """Publish `copy` to `queue`, then acknowledge the delivery."""
        if await self.publish_until_confirmed(delivery, queue, copy, delay):
            await delivery.ack()

    async def publish_until_confirmed(
        self, delivery: Delivery, queue: str, copy: Message, delay: float = 0
    ) -> bool:
        """Publish, retrying while `delivery` is held. Return whether it was published."""

        async def attempt() -> bool:
            nonlocal delay
            if not delivery.held:
                return False
            try:
                await self.publish(queue, copy, delay)
            except QueueFullError:
                if delay or queue.startswith(queues.OWN_PREFIXES):
                    raise
                delay = 1  # waiting in a delay queue frees the worker's slot
                return await attempt()
            return True

        is_transient = is_any(WarrenerError)
        return await retry_forever("move a task", attempt, is_transient, queue=queue, id=copy.id)


@runtime_checkable
class Observable(Protocol):
    """A transport that supports inspecting queues and pausing workers."""

    async def connect(self) -> None:
        """Raises `BrokerError` while the broker is out of reach."""

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        """Return the numbers of ready messages and consumers, or None for a missing queue."""

    async def count_delayed(self, queue: str) -> int: ...

    async def answer(self, body: bytes) -> None:
        """Send a worker's reply to a broadcast. Only `answers` receives it."""

    def answers(
        self, on_message: Callable[[bytes], None]
    ) -> AbstractAsyncContextManager[object]: ...


def prefetch_bytes(env: Env) -> int:
    """A consumer hands over no more messages while its unacknowledged ones have this many bytes."""
    return env.integer("PREFETCH_BYTES", 32 * 2**20, minimum=1)


def is_any(*kinds: type[Exception]) -> Callable[[Exception], bool]:
    return lambda error: isinstance(error, kinds)
