"""Groups the entries of one SQS operation into as few calls as SQS allows."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from warrener._util.background import Background
from warrener.errors import BrokerError, WarrenerError
from warrener.retry import RECONNECT
from warrener.transports.aws.client import AwsRefusedError, error_for
from warrener.transports.aws.sqs.wire import MAX_SIZE

BATCH_SIZE = 10
_MAX_CALLS = 8
_ATTEMPTS = 3  # for an entry that fails with a transient error

Result = asyncio.Future[WarrenerError | None]


@dataclass
class _Entry:
    fields: dict[str, Any]
    size: int
    result: Result = field(default_factory=asyncio.Future)

    def end(self, error: WarrenerError | None) -> None:
        if not self.result.done():
            self.result.set_result(error)


class Batcher:
    def __init__(self, call: Callable[..., Awaitable[dict[str, Any]]]) -> None:
        self._call = call
        self._waiting: deque[_Entry] = deque()
        self._pending: set[Result] = set()
        self._senders = Background()
        self._sending = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, fields: dict[str, Any], size: int = 0, linger: float = 0) -> Result:
        """Queue an entry for up to `linger` seconds. The future gives its error, or None."""
        entry = _Entry(fields, size)
        self._waiting.append(entry)
        self._pending.add(entry.result)
        entry.result.add_done_callback(self._pending.discard)
        if not linger or len(self._waiting) >= BATCH_SIZE:
            self._send_now()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(linger, self._send_now)
        return entry.result

    async def flush(self) -> None:
        if self._pending:
            self._send_now()
            await asyncio.wait(self._pending)

    async def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._waiting.clear()
        await self._senders.finish()
        for result in [each for each in self._pending if not each.done()]:
            result.set_result(BrokerError("the transport was closed before SQS answered"))

    def _send_now(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._sending < _MAX_CALLS:
            self._sending += 1
            self._senders.start(self._send_waiting())

    async def _send_waiting(self) -> None:
        try:
            # While the timer runs, the waiting entries are lingering for a fuller batch.
            while self._timer is None and (batch := self._next_batch()):
                await self._send(batch)
        finally:
            self._sending -= 1

    def _next_batch(self) -> list[_Entry]:
        batch: list[_Entry] = []
        room = MAX_SIZE
        while self._waiting and len(batch) < BATCH_SIZE and self._waiting[0].size <= room:
            if not (entry := self._waiting.popleft()).result.cancelled():
                batch.append(entry)
                room -= entry.size
        return batch

    async def _send(self, batch: list[_Entry], attempt: int = 1) -> None:
        try:
            reply = await self._call(
                Entries=[{"Id": str(n), **entry.fields} for n, entry in enumerate(batch)]
            )
        except WarrenerError as error:
            for entry in batch:
                if isinstance(error, AwsRefusedError) and len(batch) > 1:
                    await self._send([entry])  # one bad entry can fail the whole batch
                else:
                    entry.end(error)
            return
        errors = {int(each["Id"]): _error(each) for each in reply.get("Failed", ())}
        again = []
        for n, entry in enumerate(batch):
            if isinstance(errors.get(n), BrokerError) and attempt < _ATTEMPTS:
                again.append(entry)
            else:
                entry.end(errors.get(n))
        if again:
            await asyncio.sleep(RECONNECT.delay_after(attempt))
            await self._send(again, attempt + 1)


def _error(failure: dict[str, Any]) -> WarrenerError:
    message = f"SQS did not take it: {failure['Code']}: {failure.get('Message', '')[:500]}"
    return error_for(failure["Code"], message, server_fault=not failure["SenderFault"])
