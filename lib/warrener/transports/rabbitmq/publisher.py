"""Confirmed publishing. It has its own connection, so a broker alarm cannot block acks."""

import asyncio
import time

from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed

from warrener._util.background import Background
from warrener.errors import BrokerError, QueueFullError, RefusedError, TooLargeError
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.transports.rabbitmq.confirm_channel import Confirm, ConfirmChannel
from warrener.transports.rabbitmq.connection import Connection, Reopening, close_quietly
from warrener.transports.rabbitmq.topology import Topology

_MAX_IN_FLIGHT = 1000
_MAX_DECLARED = 10_000
_ATTEMPTS = 4
_REFUSALS = (ChannelPreconditionFailed, ChannelAccessRefused)
_STALLED_AFTER = 5  # seconds
_CONFIRM_GRACE = 2  # seconds


class Publisher:
    def __init__(self, connection: Connection, topology: Topology) -> None:
        self._topology = topology
        self._connection = connection
        self._shared: Reopening[ConfirmChannel] = Reopening(self._open_channel)
        self._single: Reopening[ConfirmChannel] = Reopening(self._open_channel)
        self._slots = asyncio.Semaphore(_MAX_IN_FLIGHT)
        self._single_lock = asyncio.Lock()
        self._declared: set[str] = set()
        self._declaring: dict[str, asyncio.Task[None]] = {}
        self._retiring = Background()
        self._in_flight = 0
        self._last_progress = 0.0
        self._stall_abandoned = False

    @property
    def stalled(self) -> bool:
        return self._in_flight > 0 and time.monotonic() - self._last_progress > _STALLED_AFTER

    async def publish(self, queue: str, message: Message) -> None:
        if not (self._in_flight or self._stall_abandoned):
            self._last_progress = time.monotonic()
        self._in_flight += 1
        try:
            async with self._slots:
                await self._publish(queue, message)
            self._last_progress, self._stall_abandoned = time.monotonic(), False
        except asyncio.CancelledError:
            self._stall_abandoned |= self.stalled  # the caller timed out, but the stall goes on
            raise
        finally:
            self._in_flight -= 1

    async def close(self) -> None:
        await self._retiring.finish()

    async def _publish(self, queue: str, message: Message) -> None:
        alone = False
        for _ in range(_ATTEMPTS):
            try:
                if queue not in self._declared:
                    await self._declare_once(queue)
                if alone:
                    async with self._single_lock:
                        channel = await self._single.get()
                        confirm = await channel.publish(queue, message)
                else:
                    channel = await self._shared.get()
                    if channel.needs_drain:
                        await channel.drain()
                    confirm = await channel.publish(queue, message)
            except BrokerError as error:
                if error.__cause__ is None:  # no broker could be reached
                    raise
                failure = error
                continue
            if confirm is Confirm.STORED:
                return
            if confirm is Confirm.REFUSED:
                self._replace_channels()
                raise QueueFullError(f"{queue!r} is full or has no leader")
            if confirm is Confirm.RETURNED:  # the queue has been deleted
                self._declared.clear()
            elif isinstance(why := channel.close_reason, _REFUSALS):
                if alone:
                    kind = TooLargeError if "message size" in str(why) else RefusedError
                    raise kind(f"the broker refused a task: {why}")
                alone = True  # a refusal fails all publishes in flight, so find out whose it is
            failure = BrokerError(f"the broker did not confirm a task for {queue!r}")
        raise failure

    async def _open_channel(self) -> ConfirmChannel:
        return ConfirmChannel(*await self._connection.channel_and_socket(confirms=True))

    def _replace_channels(self) -> None:
        """A channel that once found a quorum queue leaderless nacks its messages from then on."""
        if not self._retiring:
            self._retiring.start(_close_later([self._shared.retire(), self._single.retire()]))

    async def _declare_once(self, queue: str) -> None:
        if queue not in self._declaring:
            self._declaring[queue] = asyncio.create_task(self._declare(queue))
        await asyncio.shield(self._declaring[queue])

    async def _declare(self, queue: str) -> None:
        try:
            if wait := queues.parse_delay(queue):
                # A delay queue drops expired messages if its dead-letter queue is missing.
                await self._topology.declare(queues.due(wait[0]))
            await self._topology.declare(queue)
            if len(self._declared) > _MAX_DECLARED:  # each caller has a reply queue
                self._declared.clear()
            self._declared.add(queue)
        finally:
            del self._declaring[queue]


async def _close_later(channels: list[ConfirmChannel | None]) -> None:
    await asyncio.sleep(_CONFIRM_GRACE)  # a message that is not confirmed by then is republished
    for channel in filter(None, channels):
        await close_quietly(channel.close())
