"""Confirmed publishing, on a connection of its own, so that an alarm cannot hold up acks."""

import asyncio
import time

from aiormq.exceptions import ChannelAccessRefused, ChannelPreconditionFailed

from warrener._util.background import Background
from warrener.errors import BrokerError, QueueFullError, RefusedError, TooLargeError
from warrener.protocol import queues
from warrener.protocol.message import Message
from warrener.transports.rabbitmq.link import Link, Reopening, close_quietly
from warrener.transports.rabbitmq.outbox import Answer, Outbox
from warrener.transports.rabbitmq.topology import Topology

_MOST_IN_FLIGHT = 1000
_MOST_REMEMBERED = 10_000
_TRIES = 4
_REFUSALS = (ChannelPreconditionFailed, ChannelAccessRefused)
_STALLED_AFTER = 5  # seconds
_LAST_CONFIRMS = 2  # seconds


class Publisher:
    def __init__(self, link: Link, topology: Topology) -> None:
        self._topology = topology
        self._link = link
        self._shared: Reopening[Outbox] = Reopening(self._open_outbox)
        self._single: Reopening[Outbox] = Reopening(self._open_outbox)
        self._room = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._single_turn = asyncio.Lock()
        self._declared: set[str] = set()
        self._declaring: dict[str, asyncio.Task[None]] = {}
        self._retiring = Background()
        self._in_flight = 0
        self._last_progress = 0.0
        self._gave_up = False

    @property
    def stalled(self) -> bool:
        return self._in_flight > 0 and time.monotonic() - self._last_progress > _STALLED_AFTER

    async def publish(self, queue: str, message: Message) -> None:
        if not (self._in_flight or self._gave_up):
            self._last_progress = time.monotonic()
        self._in_flight += 1
        try:
            async with self._room:
                await self._publish(queue, message)
            self._last_progress, self._gave_up = time.monotonic(), False
        except asyncio.CancelledError:
            self._gave_up |= self.stalled  # a caller's patience ran out, but the stall goes on
            raise
        finally:
            self._in_flight -= 1

    async def close(self) -> None:
        await self._retiring.finish()

    async def _publish(self, queue: str, message: Message) -> None:
        singly = False
        for _ in range(_TRIES):
            try:
                if queue not in self._declared:
                    await self._declare_once(queue)
                if singly:
                    async with self._single_turn:
                        outbox = await self._single.get()
                        answer = await outbox.publish(queue, message)
                else:
                    outbox = await self._shared.get()
                    if outbox.is_crowded:
                        await outbox.wait_for_room()
                    answer = await outbox.publish(queue, message)
            except BrokerError as error:
                if error.__cause__ is None:  # no broker could be reached
                    raise
                failure = error
                continue
            if answer is Answer.STORED:
                return
            if answer is Answer.REFUSED:
                self._change_channels()
                raise QueueFullError(f"{queue!r} is full or has no leader")
            if answer is Answer.RETURNED:  # the queue has been deleted
                self._declared.clear()
            elif isinstance(why := outbox.why_closed, _REFUSALS):
                if singly:
                    kind = TooLargeError if "message size" in str(why) else RefusedError
                    raise kind(f"the broker refused a task: {why}")
                singly = True  # a refusal fails all in flight; it may be another's
            failure = BrokerError(f"the broker did not confirm a task for {queue!r}")
        raise failure

    async def _open_outbox(self) -> Outbox:
        channel = await self._link.channel(confirms=True)
        return Outbox(channel, self._link.socket_of(channel))

    def _change_channels(self) -> None:
        """A channel that once found a quorum queue leaderless refuses its messages for good."""
        if not self._retiring:
            self._retiring.start(_close_later([self._shared.retire(), self._single.retire()]))

    async def _declare_once(self, queue: str) -> None:
        if queue not in self._declaring:
            self._declaring[queue] = asyncio.create_task(self._declare(queue))
        await asyncio.shield(self._declaring[queue])

    async def _declare(self, queue: str) -> None:
        try:
            if wait := queues.parse_delay(queue):
                # A delay queue drops what expires while there is nowhere to put it.
                await self._topology.declare(queues.due(wait[0]))
            await self._topology.declare(queue)
            if len(self._declared) > _MOST_REMEMBERED:  # each caller has a reply queue
                self._declared.clear()
            self._declared.add(queue)
        finally:
            del self._declaring[queue]


async def _close_later(channels: list[Outbox | None]) -> None:
    await asyncio.sleep(_LAST_CONFIRMS)  # any that come later are published again
    for channel in filter(None, channels):
        await close_quietly(channel.close())
