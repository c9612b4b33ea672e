"""Broadcasts. Each current listener gets a copy, and nothing is stored."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import count

from aiormq.abc import AbstractChannel, DeliveredMessage
from aiormq.exceptions import ChannelAccessRefused
from yarl import URL

from warrener.errors import BrokerError, RefusedError
from warrener.protocol.message import new_id
from warrener.retry import RECONNECT
from warrener.transports.rabbitmq.connection import (
    Connection,
    Reopening,
    broker_errors,
    close_quietly,
    watch_for_loss,
)

_EXCHANGE = "amq.direct"  # every virtual host has it
_BACKLOG = {"x-max-length": 10_000, "x-message-ttl": 10_000}  # for a listener that has frozen


class Broadcast:
    def __init__(self, receiving: Connection, addresses: list[URL]) -> None:
        self._receiving = receiving
        # A broker alarm blocks any connection that publishes, so broadcasts have their own.
        self._sending = Connection(addresses)
        self._channel: Reopening[AbstractChannel] = Reopening(
            partial(self._sending.channel, confirms=True)
        )

    async def send(self, topic: str, body: bytes) -> None:
        channel = await self._channel.get()
        with broker_errors():
            await channel.basic_publish(body, exchange=_EXCHANGE, routing_key=f"warrener.{topic}")

    @asynccontextmanager
    async def subscribe(
        self, topic: str, on_message: Callable[[bytes], None]
    ) -> AsyncIterator[asyncio.Event]:
        """Pass each broadcast to `on_message`. The event is set if the subscription is lost."""

        async def callback(delivered: DeliveredMessage) -> None:
            on_message(delivered.body)

        queue = f"warrener.{topic}.{new_id()}"
        channel = await self._receiving.channel()
        lost = watch_for_loss(channel)
        try:
            with broker_errors():
                await channel.queue_declare(
                    queue, exclusive=True, auto_delete=True, arguments=dict(_BACKLOG)
                )
                await channel.queue_bind(queue, _EXCHANGE, routing_key=f"warrener.{topic}")
                await channel.basic_consume(queue, callback, no_ack=True)
            yield lost
        finally:
            await close_quietly(channel.close())

    async def listen(self, topic: str, on_message: Callable[[bytes], None]) -> None:
        failures = count(1)
        while True:
            try:
                async with self.subscribe(topic, on_message) as lost:
                    failures = count(1)
                    await lost.wait()
            except BrokerError as error:  # not logged, since the task consumer reports an outage
                if isinstance(error.__cause__, ChannelAccessRefused):
                    raise RefusedError(str(error.__cause__)) from error
            await asyncio.sleep(RECONNECT.delay_after(next(failures)))

    async def close(self) -> None:
        await self._sending.close()
