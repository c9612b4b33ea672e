"""The RabbitMQ transport."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from warrener.env import Env
from warrener.protocol import queues
from warrener.protocol.message import DUE, Message
from warrener.transports.base import Consumer, Deliver, Reader, Transport, prefetch_bytes
from warrener.transports.rabbitmq.addresses import parse_addresses
from warrener.transports.rabbitmq.broadcast import Broadcast
from warrener.transports.rabbitmq.connection import Connection
from warrener.transports.rabbitmq.delays import DelayCounter, WorkConsumer, route_delayed
from warrener.transports.rabbitmq.lock import ConsumerLock
from warrener.transports.rabbitmq.prefetch import Prefetch
from warrener.transports.rabbitmq.publisher import Publisher
from warrener.transports.rabbitmq.reader import QueueReader
from warrener.transports.rabbitmq.subscription import Subscription
from warrener.transports.rabbitmq.topology import Topology


class RabbitMQ(Transport):
    system = "rabbitmq"

    def __init__(self, url: str, env: Env) -> None:
        addresses = parse_addresses(url)
        quorum = env.choice("QUEUE_TYPE", ("classic", "quorum"), "classic") == "quorum"
        self._quorum = quorum
        self._prefetch_bytes = prefetch_bytes(env)
        self._consuming, self._publishing = Connection(addresses), Connection(addresses)
        self._topology = Topology(self._consuming, quorum)
        self._publisher = Publisher(self._publishing, Topology(self._publishing, quorum))
        self._broadcast = Broadcast(self._consuming, addresses)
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
            queue, message = route_delayed(queue, message, delay)
        elif DUE in message.headers:
            message = message.with_headers({DUE: None})
        await self._publisher.publish(queue, message)

    async def consume(
        self,
        type: str,
        deliver: Deliver,
        prefetch: int,
        exchange: str | None = None,
        exclusive: bool = False,
    ) -> Consumer:
        prepare = partial(self.declare, type, exchange)
        limits = Prefetch(prefetch, self._prefetch_bytes, adapts=not exclusive)
        if type.startswith(queues.REPLY_PREFIX):
            consumer = Subscription(self._consuming, type, prepare, deliver, limits)
        else:
            lock = None
            if exclusive:  # quorum queues ignore AMQP's own exclusive flag
                lock = ConsumerLock(self._consuming, self._topology, self._publisher, type)
            consumer = WorkConsumer(self, self._consuming, type, prepare, deliver, limits, lock)
        try:
            await consumer.start()
        except BaseException:
            await consumer.close()
            raise
        return consumer

    @asynccontextmanager
    async def read(self, queue: str) -> AsyncIterator[Reader]:
        await self._topology.declare(queue)
        channel, socket = await self._consuming.channel_and_socket()
        reader = QueueReader(
            channel, socket, self, queue, quorum=self._quorum, max_bytes=self._prefetch_bytes
        )
        try:
            yield reader
        finally:
            await reader.close()

    async def set_flag(self, name: str, value: bool) -> None:
        await self._topology.set_flag(name, value)

    async def has_flag(self, name: str) -> bool:
        return await self._topology.has_flag(name)

    async def count(self, queue: str) -> int:
        ready, _ = await self._topology.inspect(queue) or (0, 0)
        return ready

    async def exists(self, queue: str) -> bool:
        return await self._topology.inspect(queue) is not None

    async def connect(self) -> None:
        async with self._consuming.temporary_channel():
            pass

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        return await self._topology.inspect(queue)

    async def count_delayed(self, queue: str) -> int:
        return await self._delays.count(queue)

    async def broadcast(self, body: bytes) -> None:
        await self._broadcast.send("commands", body)

    async def listen(self, on_message: Callable[[bytes], None]) -> None:
        await self._broadcast.listen("commands", on_message)

    async def answer(self, body: bytes) -> None:
        await self._broadcast.send("answers", body)

    def answers(self, on_message: Callable[[bytes], None]) -> AbstractAsyncContextManager[object]:
        return self._broadcast.subscribe("answers", on_message)

    async def close(self) -> None:
        await self._publisher.close()
        connections = self._consuming, self._publishing, self._broadcast
        await asyncio.gather(*(each.close() for each in connections))
