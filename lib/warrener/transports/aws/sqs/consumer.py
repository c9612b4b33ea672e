"""A consumer that long-polls an SQS queue.

It receives only as many tasks as the worker has free slots, leaving the rest to other workers.
While tasks finish quickly, it reads ahead in full batches instead.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic

from warrener._util.background import Background
from warrener.errors import WarrenerError
from warrener.retry import retry_forever
from warrener.transports.aws.sqs.batcher import BATCH_SIZE
from warrener.transports.aws.sqs.leases import Leases, SqsDelivery
from warrener.transports.aws.sqs.queue import Queue
from warrener.transports.base import Consumer, is_any
from warrener.transports.garbage import count_delivered

_MAX_POLLS = 8
_READ_AHEAD = 2 * BATCH_SIZE
_FAST = 2  # seconds; we read ahead for a worker that finishes a full batch in less
_STUCK = 5  # seconds with no task started, after which the read-ahead buffer is requeued


class SqsConsumer(Consumer):
    def __init__(
        self,
        queue: Queue,
        deliver: Callable[[SqsDelivery], None],
        prefetch: int,
        *,
        lease: int,
        wait: int,
        max_bytes: float = inf,
        reads_ahead: bool = True,
    ) -> None:
        self._leases = Leases(queue, lease, self._ended)
        self._deliver = deliver
        self._prefetch = prefetch
        self._max_bytes = max_bytes
        self._sizes: dict[SqsDelivery, int] = {}  # of what is buffered or delivered
        self._bytes = 0
        self._wait = wait
        self._reads_ahead = reads_ahead
        self._buffer: deque[SqsDelivery] = deque()
        self._delivered: dict[SqsDelivery, float] = {}
        self._durations: deque[float] = deque(maxlen=BATCH_SIZE)
        self._last_delivery = monotonic()
        self._requested = 0
        self._changed = asyncio.Event()
        self._failing = self._cancelled = False
        self._polls, self._requeues, self._watchdog = Background(), Background(), Background()
        self._watchdog.start(self._requeue_when_stuck())
        for _ in range(min(prefetch // BATCH_SIZE + 1, _MAX_POLLS)):
            self._polls.start(self._keep_polling())

    @property
    def consuming(self) -> bool:
        return not (self._failing or self._cancelled)

    async def flush(self) -> None:
        await self._leases.flush()

    async def cancel(self) -> None:
        self._cancelled = True
        self._dispatch()

    async def close(self) -> None:
        await self.cancel()
        await self._watchdog.finish()
        await self._end_polls()
        await self._requeues.finish(timeout=5)
        await self._leases.close()

    async def _end_polls(self) -> None:
        # SQS may deliver to a poll that was cut off, which would hide those tasks for a lease.
        await self._polls.finish(timeout=0 if self._failing else self._wait + 5)

    @property
    def _is_fast(self) -> bool:
        measured = self._reads_ahead and len(self._durations) == BATCH_SIZE
        return measured and sum(self._durations) < _FAST * self._prefetch

    def _request_size(self) -> int:
        """Return how many messages to ask for now."""
        if self._bytes >= self._max_bytes:
            return 0
        free = self._prefetch - len(self._delivered) - len(self._buffer) - self._requested
        if self._is_fast:
            return BATCH_SIZE if free + _READ_AHEAD >= BATCH_SIZE else 0
        return 0 if self._requested else max(min(free, BATCH_SIZE), 0)

    async def _keep_polling(self) -> None:
        while not self._cancelled:
            if size := self._request_size():
                self._requested += size
                await self._poll(size)
                self._requested -= size
                self._dispatch()
            else:
                self._changed.clear()
                await self._changed.wait()

    async def _poll(self, limit: int) -> None:
        receive, queue = partial(self._receive, limit), self._leases.queue.name
        deliveries = await retry_forever("consume", receive, is_any(WarrenerError), queue=queue)
        self._leases.linger = _FAST if self._is_fast and len(deliveries) > 1 else 0
        for delivery in deliveries:
            if delivery.remaining_delay:
                self._requeues.start(self._republish(delivery))
            else:
                self._buffer.append(delivery)
                self._sizes[delivery] = len(delivery.message.body)
                self._bytes += self._sizes[delivery]

    async def _receive(self, limit: int) -> list[SqsDelivery]:
        if self._cancelled:
            return []
        try:
            deliveries = await self._leases.receive(limit, self._wait, create=True)
        except WarrenerError:
            self._failing = True
            raise
        self.reconnects += self._failing
        self._failing = False
        return deliveries

    def _ended(self, delivery: SqsDelivery) -> None:
        self._bytes -= self._sizes.pop(delivery, 0)
        if (started := self._delivered.pop(delivery, None)) is not None:
            self._durations.append(monotonic() - started)
        asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        while self._buffer and (self._cancelled or len(self._delivered) < self._prefetch):
            delivery = self._buffer.popleft()
            if self._cancelled:
                self._requeues.start(self._republish(delivery))
            elif delivery.held:
                self._delivered[delivery] = self._last_delivery = monotonic()
                count_delivered(len(delivery.message.body))
                self._deliver(delivery)
        self._changed.set()

    async def _requeue_when_stuck(self) -> None:
        while True:
            await asyncio.sleep(_STUCK / 5)
            if self._buffer and monotonic() - self._last_delivery > _STUCK:
                self._durations.clear()
                while self._buffer:
                    self._requeues.start(self._republish(self._buffer.popleft()))

    async def _republish(self, delivery: SqsDelivery) -> None:
        """Publish a copy. A plain requeue would mark it as redelivered, which counts as a crash."""
        with suppress(WarrenerError):
            await self._leases.queue.send(delivery.message, delivery.remaining_delay)
            await delivery.ack()
        await delivery.requeue(self._leases.lease)


class ReplyConsumer(SqsConsumer):
    """Deletes the reply queue when the client closes, since SQS queues never expire."""

    async def _end_polls(self) -> None:
        await self._polls.finish()

    async def close(self) -> None:
        await super().close()
        with suppress(WarrenerError):
            await self._leases.queue.call("delete_queue")
