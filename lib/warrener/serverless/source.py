"""The source of tasks on Lambda, where they arrive in an invocation's event."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from warrener.errors import WarrenerError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Retry, Stash
from warrener.transports.aws.sqs.wire import decode_message
from warrener.transports.base import Consumer, Deliver, Delivery, Source, Transport


class LambdaDelivery(Delivery):
    redelivered = False  # Lambda and the queue's redrive policy count the crashes

    def __init__(self, type: str, message: Message) -> None:
        self.type = type
        self.message = message
        self.settled = asyncio.Event()

    @property
    def held(self) -> bool:
        return not self.settled.is_set()

    async def ack(self) -> None:
        self.settled.set()

    @abstractmethod
    async def settle(self, outcome: Outcome) -> None: ...


class DirectInvocation(LambdaDelivery):
    """The event of a direct invocation. The caller gets the outcome, and decides on retries."""

    outcome: Outcome | None = None

    async def settle(self, outcome: Outcome) -> None:
        self.outcome = outcome


class SqsRecord(LambdaDelivery):
    """One message of an SQS event. Lambda deletes it unless it is reported as failed.

    `transport` is given if the queue is one of the worker's own. The task is then retried and
    stashed as usual.
    """

    def __init__(self, type: str, record: Mapping[str, Any], transport: Transport | None) -> None:
        attributes = (record.get("messageAttributes") or {}).items()
        texts = {name: v["stringValue"] for name, v in attributes if v.get("stringValue")}
        message, remaining_delay = decode_message(record["body"], texts)
        super().__init__(type, message)
        self.remaining_delay = remaining_delay if transport else 0
        self.identifier: str = record["messageId"]
        self.failed = True
        self._transport = transport

    async def settle(self, outcome: Outcome) -> None:
        match outcome:
            case Done():
                self.failed = False
            case Retry(copy, delay):
                await self.move(self.type, copy, delay)
            case Stash(copy):
                await self.move(queues.stash(self.type), copy)

    async def move(self, queue: str, copy: Message, delay: float = 0) -> None:
        if self._transport is None:
            return
        try:
            await self._transport.publish(queue, copy, delay)
            self.failed = False
        except WarrenerError as error:
            get_logger().warning("cannot move a task", queue=queue, id=copy.id, reason=str(error))


class LambdaSource(Source, Consumer):
    system = "aws_lambda"

    def __init__(self) -> None:
        self._deliver: dict[str, Deliver] = {}

    async def run(self, tasks: Sequence[LambdaDelivery], seconds: float) -> bool:
        """Run the tasks, and return whether they all finished in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*map(self._run, tasks))
        return not any(task.held for task in tasks)

    async def _run(self, task: LambdaDelivery) -> None:
        if isinstance(task, SqsRecord) and task.remaining_delay:
            await task.move(task.type, task.message, task.remaining_delay)
            return await task.ack()
        self._deliver[task.type](task)
        await task.settled.wait()

    async def consume(
        self,
        type: str,
        deliver: Deliver,
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        self._deliver[type] = deliver
        return self

    async def settle(self, type: str, delivery: Delivery, outcome: Outcome) -> None:
        assert isinstance(delivery, LambdaDelivery)
        await delivery.settle(outcome)
        await delivery.ack()

    # Lambda itself receives and deletes the messages, so the consumer has nothing to do.

    @property
    def consuming(self) -> bool:
        return True

    async def flush(self) -> None: ...

    async def cancel(self) -> None: ...

    async def close(self) -> None: ...
