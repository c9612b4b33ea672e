"""The RabbitMQ transport."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from warrener.env import Env
from warrener.protocol import queues
from warrener.protocol.message import DUE, Message
from warrener.transports.base import Consumer, Delivery, Reader, Transport
from warrener.transports.rabbitmq import codec
from warrener.transports.rabbitmq.addresses import parse_addresses
from warrener.transports.rabbitmq.delays import DelayCounter, WorkConsumer, first_wait
from warrener.transports.rabbitmq.inbox import Inbox, QueueReader
from warrener.transports.rabbitmq.link import Link
from warrener.transports.rabbitmq.publisher import Publisher
from warrener.transports.rabbitmq.radio import Radio
from warrener.transports.rabbitmq.subscription import Subscription
from warrener.transports.rabbitmq.topology import Topology

_READER_WINDOW = 256

codec.register()


class RabbitMQ(Transport):
    system = "rabbitmq"

    def __init__(self, url: str, env: Env) -> None:
        addresses = parse_addresses(url)
        quorum = env.choice("QUEUE_TYPE", ("classic", "quorum"), "classic") == "quorum"
        self._consuming, self._publishing = Link(addresses), Link(addresses)
        self._topology = Topology(self._consuming, quorum)
        self._publisher = Publisher(self._publishing, Topology(self._publishing, quorum))
        self._radio = Radio(self._consuming, addresses)
        self._delays = DelayCounter(self._topology)

    @property
    def stalled(self) -> bool:
        return self._publisher.stalled

    async def declare(self, type: str, exchange: str | None = None) -> None:
        await self._topology.declare(type)
        if exchange is not None:
            await self._topology.bind(type, exchange)

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None:
        if delay > 0:
            queue, message = first_wait(queue, message, delay)
        elif DUE in message.headers:
            message = message.with_headers({DUE: None})
        await self._publisher.publish(queue, message)

    async def consume(
        self,
        type: str,
        deliver: Callable[[Delivery], None],
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        async def prepare() -> None:
            await self.declare(type, exchange)
            if exclusive:  # quorum queues ignore AMQP's own exclusive flag
                await self._topology.lock(queues.lock(type))

        if type.startswith(queues.REPLY_PREFIX):
            consumer = Subscription(self._consuming, type, prepare, deliver, prefetch)
        else:
            consumer = WorkConsumer(self, self._consuming, type, prepare, deliver, prefetch)
        try:
            await consumer.start()
        except BaseException:
            await consumer.close()
            raise
        return consumer

    @asynccontextmanager
    async def read(self, queue: str) -> AsyncIterator[Reader]:
        await self._topology.declare(queue)
        channel = await self._consuming.channel()
        inbox = Inbox(channel, self._consuming.socket_of(channel), _READER_WINDOW)
        try:
            yield QueueReader(inbox, queue)
        finally:
            await inbox.close()

    async def count(self, queue: str) -> int:
        return await self._topology.count(queue) or 0

    async def connect(self) -> None:
        async with self._consuming.throwaway_channel():
            pass

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        return await self._topology.inspect(queue)

    async def count_delayed(self, queue: str) -> int:
        return await self._delays.count(queue)

    async def broadcast(self, body: bytes) -> None:
        await self._radio.send("commands", body)

    async def listen(self, hear: Callable[[bytes], None]) -> None:
        await self._radio.stay_tuned("commands", hear)

    async def answer(self, body: bytes) -> None:
        await self._radio.send("answers", body)

    def answers(self, hear: Callable[[bytes], None]) -> AbstractAsyncContextManager[object]:
        return self._radio.tuned("answers", hear)

    async def close(self) -> None:
        await self._publisher.close()
        await asyncio.gather(self._consuming.close(), self._publishing.close(), self._radio.close())
