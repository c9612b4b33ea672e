"""The SQS transport. It uses standard queues, not FIFO ones."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from warrener.env import Env
from warrener.errors import BrokerError, RefusedError, SettingError, TooLargeError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.retry import retry_forever
from warrener.transports.aws.client import Aws, AwsError, AwsUrl, unless
from warrener.transports.aws.sqs.batcher import BATCH_SIZE
from warrener.transports.aws.sqs.consumer import ReplyConsumer, SqsConsumer
from warrener.transports.aws.sqs.leases import Leases, QueueReader, SqsDelivery
from warrener.transports.aws.sqs.names import aws_name
from warrener.transports.aws.sqs.queue import MISSING, Queue
from warrener.transports.aws.sqs.wire import MAX_SQS_DELAY, to_entry
from warrener.transports.base import Consumer, Deliver, Delivery, Reader, Transport, prefetch_bytes

_MAX_CACHED_QUEUES = 1000  # each client that awaits results has a queue of its own


class SQS(Transport):
    system = "aws_sqs"

    def __init__(self, url: str, env: Env, more_options: Collection[str] = ()) -> None:
        self.address = AwsUrl(url, ("lease", "wait", *more_options))
        self.lease = self.address.options.integer("lease", 60, minimum=1)
        self.wait = self.address.options.integer("wait", 5, minimum=1)
        if self.lease > 3600 or self.wait > 20:
            raise SettingError("in an SQS URL, lease is at most 3600 seconds and wait at most 20")
        self._prefetch_bytes = prefetch_bytes(env)
        self._aws = Aws("sqs", env, self.address.region)
        self._queues: dict[str, Queue] = {}

    def queue(self, name: str) -> Queue:
        if name.endswith(".fifo"):
            raise RefusedError(f"{name} would be a FIFO queue; Warrener uses standard queues only")
        if name not in self._queues:
            queue = Queue(self._aws, aws_name(name, self.address.path), not _is_reply(name))
            if _is_reply(name) and len(self._queues) >= _MAX_CACHED_QUEUES:
                return queue
            self._queues[name] = queue
        return self._queues[name]

    async def declare(self, type: str, exchange: str | None = None) -> None:
        """SQS has no exchanges: producers send to the queue itself."""
        await self.queue(type).url(create=True)

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        try:
            await self.queue(queue).send(message, delay)
        except AwsError as error:
            if error.code not in MISSING:
                raise
            if not _is_reply(queue):  # a missing reply queue means that its client has gone
                raise BrokerError(f"the queue {queue} is not there yet: {error}") from None

    async def publish_until_confirmed(
        self, delivery: Delivery, queue: str, copy: Message, delay: float = 0
    ) -> bool:
        """A copy that is too large will never fit, so the original stays where it is."""
        try:
            to_entry(copy, delay)
        except TooLargeError as error:
            assert isinstance(delivery, SqsDelivery)
            get_logger().error(
                "cannot move a task; it stays in its queue",
                queue=delivery.leases.queue.name,
                id=copy.id,
                reason=str(error),
            )
            await delivery.requeue(MAX_SQS_DELAY)
            return False
        return await super().publish_until_confirmed(delivery, queue, copy, delay)

    async def consume(
        self,
        type: str,
        deliver: Deliver,
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        if exclusive or type.startswith(queues.turns("")):
            raise SettingError("SQS keeps no order, so a worker with order_by cannot run on it")
        await retry_forever("reach SQS", lambda: self.declare(type))
        consumer = ReplyConsumer if _is_reply(type) else SqsConsumer
        return consumer(
            self.queue(type),
            deliver,
            prefetch,
            lease=self.lease,
            wait=self.wait,
            max_bytes=self._prefetch_bytes,
        )

    @asynccontextmanager
    async def read(self, queue: str) -> AsyncIterator[Reader]:
        leases = Leases(self.queue(queue), self.lease)
        try:
            # Suspects are read singly, since one that is received and not run counts as a crash.
            yield QueueReader(leases, 1 if queue.startswith(queues.suspects("")) else BATCH_SIZE)
        finally:
            await leases.close()

    async def count(self, queue: str) -> int:
        ready = "ApproximateNumberOfMessages"
        found = await unless(self.queue(queue).attributes(ready), *MISSING)
        return int(found[ready]) if found else 0

    async def close(self) -> None:
        for queue in list(self._queues.values()):
            await queue.close()
        await self._aws.close()


def _is_reply(queue: str) -> bool:
    return queue.startswith(queues.REPLY_PREFIX)
