"""A consumer that resubscribes after a lost connection, a closed channel or a broker's cancel."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiormq.exceptions import ChannelAccessRefused

from warrener.errors import BrokerError, RefusedError, SettingError
from warrener.log import get_logger
from warrener.retry import RECONNECT, retry_forever
from warrener.transports.base import Consumer, Deliver, is_any
from warrener.transports.rabbitmq.connection import Connection
from warrener.transports.rabbitmq.consumer_channel import ConsumerChannel, GiveBack
from warrener.transports.rabbitmq.lock import ConsumerLock
from warrener.transports.rabbitmq.prefetch import Prefetch

Prepare = Callable[[], Awaitable[None]]


class Subscription(Consumer):
    def __init__(
        self,
        connection: Connection,
        queue: str,
        prepare: Prepare,
        deliver: Deliver,
        prefetch: Prefetch,
        *,
        give_back: GiveBack | None = None,
        lock: ConsumerLock | None = None,
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._prepare = prepare
        self._deliver = deliver
        self._prefetch = prefetch
        self._give_back = give_back
        self._lock = lock
        self._log = get_logger(queue=queue)
        self._channel: ConsumerChannel | None = None
        self._lost = asyncio.Event()
        self._supervisor: asyncio.Task[None] | None = None

    @property
    def consuming(self) -> bool:
        return self._supervisor is not None and not self._lost.is_set()

    async def start(self) -> None:
        await self._subscribe_with_retries()
        self._supervisor = asyncio.create_task(self._keep_subscribed())

    async def flush(self) -> None:
        if self._channel is not None:
            await self._channel.flush()

    async def cancel(self) -> None:
        if self._supervisor is None:
            return
        supervisor, self._supervisor = self._supervisor, None
        supervisor.cancel()
        await asyncio.wait([supervisor])
        if self._channel is not None:
            await self._channel.cancel()

    async def close(self) -> None:
        await self.cancel()
        await self._close_channel()

    async def _keep_subscribed(self) -> None:
        while True:
            await self._lost.wait()
            self._log.warning("stopped consuming", reason=self._loss_reason())
            await self._close_channel()
            await asyncio.sleep(RECONNECT.delay)
            await self._subscribe_with_retries()
            self.reconnects += 1
            self._log.info("consuming again")

    async def _subscribe_with_retries(self) -> None:
        is_transient = is_any(BrokerError, RefusedError)
        await retry_forever("reach the broker", self._subscribe, is_transient, queue=self._queue)

    async def _subscribe(self) -> None:
        try:
            await self._prepare()
            if self._lock is not None:
                await self._lock.acquire(on_lost=self._on_lock_lost)
            channel, socket = await self._connection.channel_and_socket()
            self._channel = ConsumerChannel(
                channel, socket, self._prefetch, self._deliver, self._give_back
            )
            if self._lock is not None and not self._lock.held:
                raise BrokerError("the queue's lock was lost")
            self._lost = await self._channel.consume(self._queue)
        except (BrokerError, RefusedError) as error:
            await self._close_channel()
            # A refusal at startup is a wrong setting. Later it is retried like an outage.
            if self._supervisor is None and isinstance(error.__cause__, ChannelAccessRefused):
                raise SettingError(f"cannot consume {self._queue!r}: {error}") from None
            if self._supervisor is None and isinstance(error, RefusedError):
                raise SettingError(str(error)) from None
            raise

    async def _on_lock_lost(self) -> None:
        if self._channel is not None:
            await self._channel.close()

    def _loss_reason(self) -> str:
        if self._channel is not None and self._channel.spool_error:
            return "waiting tasks could not be kept on disk"
        if self._lock is not None and not self._lock.held:
            return "the queue's lock was lost"
        if self._channel is None or not self._channel.amqp.is_closed:
            return "the broker cancelled the consumer; the queue was deleted or moved"
        with suppress(asyncio.CancelledError):
            if why := str(self._channel.amqp.closing.exception() or ""):
                return why
        return "the connection was lost"

    async def _close_channel(self) -> None:
        if self._channel is not None:
            channel, self._channel = self._channel, None
            await channel.close()
        if self._lock is not None:  # Only now is all that we held back in the queue.
            await self._lock.release()
