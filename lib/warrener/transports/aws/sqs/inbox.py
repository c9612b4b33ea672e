"""The messages that one consumer or reader has borrowed, kept invisible while it holds them."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from warrener._util.background import Background
from warrener.log import get_logger
from warrener.transports.aws.client import unless
from warrener.transports.aws.sqs.batches import Result
from warrener.transports.aws.sqs.queue import MISSING, Queue
from warrener.transports.aws.sqs.wire import from_text
from warrener.transports.base import Delivery, Reader

_LONGEST_HIDING = 6 * 3600  # half of what SQS allows since the receipt
_TIME_TO_CLOSE = 10


class Loan(Delivery):
    __slots__ = ("early_by", "expires", "inbox", "receipt")

    def __init__(self, inbox: "Inbox", received: dict[str, Any]) -> None:
        attributes = received.get("MessageAttributes", {})
        texts = {name: v["StringValue"] for name, v in attributes.items() if "StringValue" in v}
        self.message, self.early_by = from_text(received["Body"], texts)
        self.redelivered = int(received["Attributes"]["ApproximateReceiveCount"]) > 1
        self.receipt = received["ReceiptHandle"]
        self.expires = monotonic() + inbox.lease
        self.inbox = inbox

    @property
    def held(self) -> bool:
        return self in self.inbox.loans and monotonic() < self.expires

    async def ack(self) -> None:
        if self.held:
            self.inbox.delete(self)

    async def flush(self) -> None:
        await self.inbox.flush()

    async def give_back(self, delay: float = 0) -> None:
        """As it is, so it will arrive as redelivered."""
        if self.held:
            self.inbox.forget(self)
            await self.inbox.hide(self, min(math.ceil(delay), _LONGEST_HIDING))


class Inbox:
    def __init__(
        self, queue: Queue, lease: int, on_end: Callable[[Loan], None] = lambda _: None
    ) -> None:
        self.queue = queue
        self.lease = lease
        self.loans: set[Loan] = set()
        self.linger = 0.0
        """Seconds that a deletion waits for others to fill its batch."""
        self._on_end = on_end
        self._chores = Background()
        self._chores.start(self._keep_renewing())

    async def receive(self, most: int, wait: int, make: bool = False) -> list[Loan]:
        reply = await self.queue.call(
            "receive_message",
            make,
            MaxNumberOfMessages=most,
            WaitTimeSeconds=wait,
            VisibilityTimeout=self.lease,
            MessageAttributeNames=["All"],
            MessageSystemAttributeNames=["ApproximateReceiveCount"],
        )
        loans = [Loan(self, each) for each in reply.get("Messages", ())]
        self.loans.update(loans)
        return loans

    def delete(self, loan: Loan) -> None:
        linger = min(self.linger, self.lease / 8)
        result = self.queue.deletions.add({"ReceiptHandle": loan.receipt}, linger=linger)
        result.add_done_callback(self._deleted)
        self.forget(loan)

    def hide(self, loan: Loan, seconds: int) -> Result:
        fields = {"ReceiptHandle": loan.receipt, "VisibilityTimeout": seconds}
        return self.queue.visibility.add(fields)

    def forget(self, loan: Loan) -> None:
        self.loans.discard(loan)
        self._on_end(loan)

    async def flush(self) -> None:
        await self.queue.deletions.flush()

    async def close(self) -> None:
        """If SQS cannot be told, what we hold comes back when its lease ends."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_CLOSE):
                giving_back, self.loans = [loan for loan in self.loans if loan.held], set()
                await self.queue.visibility.flush()  # a late renewal would hide them again
                await asyncio.gather(self.flush(), *(self.hide(each, 0) for each in giving_back))
        await self._chores.finish()

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(self.lease / 8)
            for loan in list(self.loans):
                if not loan.held:
                    self._warn("a task's lease ran out, so it will run again", id=loan.message.id)
                    self.forget(loan)
                elif loan.expires - monotonic() < self.lease * 2 / 3:
                    self._chores.start(self._renew(loan))

    async def _renew(self, loan: Loan) -> None:
        expires = monotonic() + self.lease
        if loan.held and await self.hide(loan, self.lease) is None:
            loan.expires = max(loan.expires, expires)

    def _deleted(self, result: Result) -> None:
        if error := result.result():
            self._warn("cannot delete a task, so it will run again", reason=str(error))

    def _warn(self, news: str, **facts: object) -> None:
        get_logger().warning(news, queue=self.queue.name, **facts)


class QueueReader(Reader):
    def __init__(self, inbox: Inbox, at_once: int) -> None:
        self._inbox = inbox
        self._at_once = at_once
        self._received: deque[Loan] = deque()

    async def take(self) -> Delivery | None:
        if not self._received:
            # A poll that does not wait asks only some of SQS's servers.
            poll = self._inbox.receive(self._at_once, wait=1)
            self._received += await unless(poll, *MISSING) or ()
        return self._received.popleft() if self._received else None

    async def flush(self) -> None:
        await self._inbox.flush()
