"""Declaring queues. One that exists is used as it is, whatever its arguments."""

from typing import Any

from aiormq.exceptions import ChannelAccessRefused, ChannelNotFoundEntity

from warrener.errors import BrokerError, RefusedError
from warrener.protocol import queues
from warrener.transports.rabbitmq.connection import Connection

# RabbitMQ 4 discards a message after 20 deliveries. Version 3 has no setting for "unlimited", so we
# use the largest number on both.
_NO_DELIVERY_LIMIT = 2**31 - 1
_REPLY_QUEUE_TTL = 600_000  # milliseconds after its caller has gone


class Topology:
    def __init__(self, connection: Connection, quorum: bool) -> None:
        self._connection = connection
        self._quorum = quorum

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        """Return the numbers of ready messages and consumers, or None for a missing queue."""
        try:
            async with self._connection.temporary_channel() as channel:
                found = await channel.queue_declare(queue, passive=True)
                return found.message_count or 0, found.consumer_count or 0
        except BrokerError as error:
            if isinstance(error.__cause__, ChannelNotFoundEntity):
                return None
            if isinstance(error.__cause__, ChannelAccessRefused):
                raise RefusedError(f"cannot use {queue!r}: {error.__cause__}") from error
            raise

    async def declare(self, queue: str) -> None:
        try:
            if await self.inspect(queue) is None:
                arguments = self._arguments(queue)
                async with self._connection.temporary_channel() as channel:
                    await channel.queue_declare(queue, durable=True, arguments=arguments)
        except BrokerError as error:
            if isinstance(error.__cause__, ChannelAccessRefused):
                raise RefusedError(f"cannot declare {queue!r}: {error.__cause__}") from error
            raise

    async def set_flag(self, name: str, value: bool) -> None:
        """A flag is an exchange. Every node knows those, with no leader to ask."""
        async with self._connection.temporary_channel() as channel:
            if value:
                await channel.exchange_declare(name, exchange_type="direct", durable=True)
            else:
                await channel.exchange_delete(name)

    async def has_flag(self, name: str) -> bool:
        try:
            async with self._connection.temporary_channel() as channel:
                await channel.exchange_declare(name, passive=True)
        except BrokerError as error:
            if isinstance(error.__cause__, ChannelNotFoundEntity | ChannelAccessRefused):
                return False
            raise
        return True

    async def bind(self, queue: str, exchange: str) -> None:
        try:
            async with self._connection.temporary_channel() as channel:
                await channel.queue_bind(queue, exchange, routing_key=queue)
        except BrokerError as error:
            if not isinstance(error.__cause__, ChannelNotFoundEntity):
                raise
            async with self._connection.temporary_channel() as channel:
                await channel.exchange_declare(exchange, exchange_type="direct", durable=True)
                await channel.queue_bind(queue, exchange, routing_key=queue)

    def _arguments(self, queue: str) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        is_lock = queue.startswith(queues.LOCK_PREFIX)
        if self._quorum or is_lock:
            arguments = {"x-queue-type": "quorum", "x-delivery-limit": _NO_DELIVERY_LIMIT}
        elif queue.startswith(queues.OWN_PREFIXES):
            arguments = {"x-queue-type": "classic"}  # whatever the virtual host's default
        if is_lock:
            arguments["x-single-active-consumer"] = True
        if queue.startswith(queues.REPLY_PREFIX):
            arguments["x-expires"] = _REPLY_QUEUE_TTL
        if wait := queues.parse_delay(queue):
            type, seconds = wait
            arguments |= {
                "x-message-ttl": seconds * 1000,
                "x-dead-letter-exchange": "",
                "x-dead-letter-routing-key": queues.due(type),
            }
            if self._quorum:
                arguments["x-dead-letter-strategy"] = "at-least-once"
                arguments["x-overflow"] = "reject-publish"  # which that strategy requires
        return arguments
