"""Messages for whoever is listening now. None is stored, and each listener has its own copy."""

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
from warrener.transports.rabbitmq.link import Link, Reopening, close_quietly, link_errors, loss_of

_EXCHANGE = "amq.direct"  # every virtual host has it
_BACKLOG = {"x-max-length": 10_000, "x-message-ttl": 10_000}  # for a listener that has frozen


class Radio:
    def __init__(self, receiving: Link, addresses: list[URL]) -> None:
        self._receiving = receiving
        # A broker under an alarm blocks a connection that publishes. No task goes by this one.
        self._sending = Link(addresses)
        self._channel: Reopening[AbstractChannel] = Reopening(
            partial(self._sending.channel, confirms=True)
        )

    async def send(self, topic: str, body: bytes) -> None:
        channel = await self._channel.get()
        with link_errors():
            await channel.basic_publish(body, exchange=_EXCHANGE, routing_key=f"warrener.{topic}")

    @asynccontextmanager
    async def tuned(
        self, topic: str, hear: Callable[[bytes], None]
    ) -> AsyncIterator[asyncio.Event]:
        """Pass what is sent to `hear`. The event is set if the link is lost."""

        async def hand_over(delivered: DeliveredMessage) -> None:
            hear(delivered.body)

        queue = f"warrener.{topic}.{new_id()}"
        channel = await self._receiving.channel()
        lost = loss_of(channel)
        try:
            with link_errors():
                await channel.queue_declare(
                    queue, exclusive=True, auto_delete=True, arguments=dict(_BACKLOG)
                )
                await channel.queue_bind(queue, _EXCHANGE, routing_key=f"warrener.{topic}")
                await channel.basic_consume(queue, hand_over, no_ack=True)
            yield lost
        finally:
            await close_quietly(channel.close())

    async def stay_tuned(self, topic: str, hear: Callable[[bytes], None]) -> None:
        failures = count(1)
        while True:
            try:
                async with self.tuned(topic, hear) as lost:
                    failures = count(1)
                    await lost.wait()
            except BrokerError as error:  # the consumer reports an outage
                if isinstance(error.__cause__, ChannelAccessRefused):
                    raise RefusedError(str(error.__cause__)) from error
            await asyncio.sleep(RECONNECT.delay_after(next(failures)))

    async def close(self) -> None:
        await self._sending.close()
