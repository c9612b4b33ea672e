"""What the runtime asks of a transport."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from itertools import count
from typing import ClassVar, Protocol, runtime_checkable

from warrener.bpmn import BpmnError
from warrener.errors import QueueFullError, WarrenerError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.retry import RECONNECT


class Delivery(ABC):
    """A message lent to this process. It goes back to its queue unless it is acknowledged."""

    __slots__ = ("message", "redelivered")

    message: Message
    redelivered: bool
    """It was lent before, and came back unsettled."""

    @property
    @abstractmethod
    def held(self) -> bool:
        """It is still ours to settle: not acknowledged, and not taken back by the broker."""

    @abstractmethod
    async def ack(self) -> None:
        """Remove it from its queue, soon. Does nothing once it is no longer held."""

    async def flush(self) -> None:
        """As `flush` on the consumer or reader that it came from."""
        return


class Borrower(ABC):
    @abstractmethod
    async def flush(self) -> None:
        """Wait until the broker has every acknowledgement so far, or the link is lost."""


class Reader(Borrower):
    """Takes messages from a queue one by one."""

    @abstractmethod
    async def take(self) -> Delivery | None:
        """The next message, or None if there is none."""


class Consumer(Borrower):
    """Hands over a queue's messages as they come, and comes back from any outage by itself."""

    reconnects = 0

    @property
    @abstractmethod
    def consuming(self) -> bool: ...

    @abstractmethod
    async def cancel(self) -> None:
        """Take no more. What was delivered can still be settled."""

    @abstractmethod
    async def close(self) -> None:
        """Send the last acknowledgements, and give back the rest."""


class Source(ABC):
    """Where a worker takes tasks from. Made with `(url, env)`."""

    system: ClassVar[str]
    """Its name in traces."""

    @abstractmethod
    async def consume(
        self,
        type: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        """Wait for the broker, then call `deliver` with at most `prefetch` unsettled at once.

        Of the `exclusive` consumers of a queue only one holds messages at a time.
        """

    @abstractmethod
    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        """Make the outcome take effect, trying for as long as the delivery is held."""

    @abstractmethod
    async def close(self) -> None: ...

    def is_business_error(self, error: BaseException) -> bool:
        """Whether the platform takes this error as an expected outcome, and not as a failure."""
        return isinstance(error, BpmnError) and not isinstance(self, Transport)


class Transport(Source):
    """Queues of our own. Its failures are `BrokerError`, `RefusedError` or `SettingError`."""

    @abstractmethod
    async def declare(self, type: str, exchange: str | None = None) -> None:
        """Make the type's queue unless it exists, and route `exchange` to it."""

    @abstractmethod
    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        """Return once the broker has stored the message. A missing queue is made."""

    @abstractmethod
    def read(self, queue: str) -> AbstractAsyncContextManager[Reader]:
        """What is taken and not acknowledged goes back at the end, in its order."""

    @abstractmethod
    async def count(self, queue: str) -> int:
        """How many messages are ready. A missing queue has none."""

    async def broadcast(self, body: bytes) -> None:
        """Tell all who are listening now. Nothing is kept for others."""
        raise WarrenerError(f"{self.system} cannot carry commands to running workers")

    async def listen(self, hear: Callable[[bytes], None]) -> None:
        """Pass each broadcast to `hear`, until cancelled. Returns at once if there can be none."""
        return

    @property
    def stalled(self) -> bool:
        """Messages were published, and the broker has confirmed none for some time."""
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
                # Merely given back, it would look as if its worker had died.
                await self.move(delivery, type, delivery.message.with_headers({}))

    async def move(self, delivery: Delivery, queue: str, copy: Message, delay: float = 0) -> None:
        """Replace a delivery by its copy in `queue`."""
        if await self.publish_until_confirmed(delivery, queue, copy, delay):
            await delivery.ack()

    async def publish_until_confirmed(
        self, delivery: Delivery, queue: str, copy: Message, delay: float = 0
    ) -> bool:
        """Publish, trying for as long as `delivery` is held. Returns whether that succeeded."""
        attempts = count(1)
        while delivery.held:
            try:
                await self.publish(queue, copy, delay)
            except WarrenerError as error:
                if isinstance(error, QueueFullError) and not delay and _is_work_queue(queue):
                    delay = 1  # wait in the broker, where it takes no worker's slot
                    continue
                get_logger().warning(
                    "cannot move a task yet", queue=queue, id=copy.id, reason=str(error)
                )
                await asyncio.sleep(RECONNECT.delay_after(next(attempts)))
            else:
                return True
        return False


@runtime_checkable
class Observable(Protocol):
    """A transport whose workers can be seen and paused."""

    async def connect(self) -> None:
        """Raises `BrokerError` while the broker is out of reach."""

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        """How many messages are ready and how many consume them. None if there is no such queue."""

    async def count_delayed(self, queue: str) -> int: ...

    async def answer(self, body: bytes) -> None:
        """Tell those who are taking `answers` now. Other workers do not hear it."""

    def answers(self, hear: Callable[[bytes], None]) -> AbstractAsyncContextManager[object]: ...


def _is_work_queue(queue: str) -> bool:
    return not queue.startswith(queues.OWN_PREFIXES)
