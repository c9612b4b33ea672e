"""A consumer that long-polls a queue.

It borrows only as many tasks as the worker has room for, so that slow ones are not kept from
other workers. While tasks end briskly it reads ahead instead, in full batches.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic

from warrener._util.background import Background
from warrener.errors import WarrenerError
from warrener.log import get_logger
from warrener.retry import RECONNECT
from warrener.transports.aws.sqs.batches import FULL
from warrener.transports.aws.sqs.inbox import Inbox, Loan
from warrener.transports.aws.sqs.queue import Queue
from warrener.transports.base import Consumer

_MOST_POLLS = 8
_AHEAD = 2 * FULL
_BRISK = 2  # seconds; a worker that needs less for a full batch is read ahead for
_STUCK = 5  # seconds with no task started, after which others may have what was read ahead


class Poller(Consumer):
    def __init__(
        self,
        queue: Queue,
        deliver: Callable[[Loan], None],
        prefetch: int,
        *,
        lease: int,
        wait: int,
        reads_ahead: bool = True,
    ) -> None:
        self._inbox = Inbox(queue, lease, self._ended)
        self._deliver = deliver
        self._prefetch = prefetch
        self._wait = wait
        self._reads_ahead = reads_ahead
        self._ahead: deque[Loan] = deque()
        self._delivered: dict[Loan, float] = {}
        self._durations: deque[float] = deque(maxlen=FULL)
        self._last_delivery = monotonic()
        self._asked_for = 0
        self._changed = asyncio.Event()
        self._failing = self._cancelled = False
        self._polls, self._returns, self._watching = Background(), Background(), Background()
        self._watching.start(self._hoard_nothing())
        for _ in range(min(prefetch // FULL + 1, _MOST_POLLS)):
            self._polls.start(self._keep_polling())

    @property
    def consuming(self) -> bool:
        return not (self._failing or self._cancelled)

    async def flush(self) -> None:
        await self._inbox.flush()

    async def cancel(self) -> None:
        self._cancelled = True
        self._advance()

    async def close(self) -> None:
        await self.cancel()
        await self._watching.finish()
        await self._end_polls()
        await self._returns.finish(timeout=5)
        await self._inbox.close()

    async def _end_polls(self) -> None:
        # SQS may lend to a poll that was cut off, and those tasks would be gone for a lease.
        await self._polls.finish(timeout=0 if self._failing else self._wait + 5)

    @property
    def _brisk(self) -> bool:
        measured = self._reads_ahead and len(self._durations) == FULL
        return measured and sum(self._durations) < _BRISK * self._prefetch

    def _room(self) -> int:
        """How many to ask for now."""
        free = self._prefetch - len(self._delivered) - len(self._ahead) - self._asked_for
        if self._brisk:
            return FULL if free + _AHEAD >= FULL else 0
        return 0 if self._asked_for else max(min(free, FULL), 0)

    async def _keep_polling(self) -> None:
        while not self._cancelled:
            if room := self._room():
                self._asked_for += room
                await self._poll(room)
                self._asked_for -= room
                self._advance()
            else:
                self._changed.clear()
                await self._changed.wait()

    async def _poll(self, most: int) -> None:
        attempts = count(1)
        while not self._cancelled:
            try:
                loans = await self._inbox.receive(most, self._wait, make=True)
            except WarrenerError as error:
                self._failing = True
                queue = self._inbox.queue.name
                get_logger().warning("cannot consume", queue=queue, reason=str(error))
                await asyncio.sleep(RECONNECT.delay_after(next(attempts)))
                continue
            self.reconnects += self._failing
            self._failing = False
            self._inbox.linger = _BRISK if self._brisk and len(loans) > 1 else 0
            for loan in loans:
                if loan.early_by:
                    self._returns.start(self._send_again(loan))
                else:
                    self._ahead.append(loan)
            return

    def _ended(self, loan: Loan) -> None:
        if (began := self._delivered.pop(loan, None)) is not None:
            self._durations.append(monotonic() - began)
        asyncio.get_running_loop().call_soon(self._advance)

    def _advance(self) -> None:
        while self._ahead and (self._cancelled or len(self._delivered) < self._prefetch):
            loan = self._ahead.popleft()
            if self._cancelled:
                self._returns.start(self._send_again(loan))
            elif loan.held:
                self._delivered[loan] = self._last_delivery = monotonic()
                self._deliver(loan)
        self._changed.set()

    async def _hoard_nothing(self) -> None:
        while True:
            await asyncio.sleep(_STUCK / 5)
            if self._ahead and monotonic() - self._last_delivery > _STUCK:
                self._durations.clear()
                while self._ahead:
                    self._returns.start(self._send_again(self._ahead.popleft()))

    async def _send_again(self, loan: Loan) -> None:
        """Merely given back, it would look as if its worker had died."""
        with suppress(WarrenerError):
            await self._inbox.queue.send(loan.message, loan.early_by)
            await loan.ack()
        await loan.give_back(self._inbox.lease)


class ReplyPoller(Poller):
    """A client's queue of results ends with the client, as SQS has no queues that expire."""

    async def _end_polls(self) -> None:
        await self._polls.finish()

    async def close(self) -> None:
        await super().close()
        with suppress(WarrenerError):
            await self._inbox.queue.call("delete_queue")
