"""A source that invocations feed, and the two kinds of task that they bring."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from warrener.errors import WarrenerError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Retry, Stash
from warrener.transports import Consumer, Delivery, Source, Transport
from warrener.transports.aws.sqs.wire import from_text


class Fed(Delivery):
    redelivered = False  # Lambda and the queue's redrive policy count the deaths

    def __init__(self, type: str, message: Message) -> None:
        self.type = type
        self.message = message
        self.ended = asyncio.Event()

    @property
    def held(self) -> bool:
        return not self.ended.is_set()

    async def ack(self) -> None:
        self.ended.set()

    @abstractmethod
    async def settle(self, outcome: Outcome) -> None: ...


class Step(Fed):
    """The event of a direct invocation. Its caller gets the outcome, and owns the retries."""

    outcome: Outcome | None = None

    async def settle(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Record(Fed):
    """One message of an SQS event. Lambda deletes it unless it is reported as failed.

    With `transport`, it is from a queue of ours, and is retried and stashed as on any other.
    """

    def __init__(self, type: str, record: Mapping[str, Any], transport: Transport | None) -> None:
        attributes = (record.get("messageAttributes") or {}).items()
        texts = {name: v["stringValue"] for name, v in attributes if v.get("stringValue")}
        message, early_by = from_text(record["body"], texts)
        super().__init__(type, message)
        self.early_by = early_by if transport else 0
        self.identifier: str = record["messageId"]
        self.failed = True
        self._transport = transport

    async def settle(self, outcome: Outcome) -> None:
        match outcome:
            case Done():
                self.failed = False
            case Retry(copy, delay):
                await self.replace(self.type, copy, delay)
            case Stash(copy):
                await self.replace(queues.stash(self.type), copy)

    async def replace(self, queue: str, copy: Message, delay: float = 0) -> None:
        if self._transport is None:
            return
        try:
            await self._transport.publish(queue, copy, delay)
            self.failed = False
        except WarrenerError as error:
            get_logger().warning("cannot move a task", queue=queue, id=copy.id, reason=str(error))


class Feed(Source, Consumer):
    system = "aws_lambda"

    def __init__(self) -> None:
        self._lanes: dict[str, Callable[[Delivery], None]] = {}

    async def run(self, tasks: list[Fed], seconds: float) -> bool:
        """Whether they all ended in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*map(self._run, tasks))
        return not any(task.held for task in tasks)

    async def _run(self, task: Fed) -> None:
        if isinstance(task, Record) and task.early_by:
            await task.replace(task.type, task.message, task.early_by)
            return await task.ack()
        self._lanes[task.type](task)
        await task.ended.wait()

    async def consume(
        self,
        type: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        self._lanes[type] = deliver
        return self

    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        assert isinstance(delivery, Fed)
        await delivery.settle(outcome)
        await delivery.ack()

    # An invocation borrows its tasks and gives them back, so nothing is left to do here.

    @property
    def consuming(self) -> bool:
        return True

    async def flush(self) -> None: ...

    async def cancel(self) -> None: ...

    async def close(self) -> None: ...
