"""A worker's running steps. A run that withdraws one waits until it can no longer act."""

import asyncio
import time
from contextlib import suppress

from warrener._util.background import Background
from warrener.errors import WarrenerError
from warrener.protocol.message import REPLY_TO, new_id
from warrener.protocol.outcome import CANCELLED
from warrener.runtime.call import Call
from warrener.runtime.context import WorkerContext
from warrener.workflows.steps.leases import LEASE, Leases
from warrener.workflows.steps.protocol import is_step, report_end

_POLL_INTERVAL = 0.05  # seconds


class RunningSteps:
    def __init__(self, context: WorkerContext) -> None:
        self.calls: set[Call] = set()
        self._context = context
        self._id = new_id()
        self._ending = Background()
        self._listed: list[str] | None = []
        self._renew_at = 0.0

    def remove(self, call: Call) -> None:
        """The handler has returned. If it was cut short, its thread or process may still act."""
        if call.cancelled:
            self._ending.start(self._remove_when_settled(call))
        else:
            self.calls.discard(call)

    def withdraw(self, call: Call) -> None:
        call.cancel([CANCELLED] * len(call.deliveries))
        self._ending.start(self._report_when_settled(call))

    async def renew(self) -> None:
        """Write down which steps are running, if they have changed or the lease is half over."""
        ids = sorted(each.message.id or "" for call in self.calls for each in call.deliveries)
        if ids != self._listed or (ids and time.monotonic() > self._renew_at):
            self._listed = None  # A write that is cut short may still take effect.
            await Leases(self._context.worker.db).renew(self._id, ids)
            self._listed, self._renew_at = ids, time.monotonic() + LEASE / 2

    async def close(self) -> None:
        await self._ending.finish()
        self.calls.clear()
        with suppress(Exception):  # The lease runs out anyway.
            await asyncio.wait_for(self.renew(), 1)

    async def _remove_when_settled(self, call: Call) -> None:
        await _until_settled(call)
        self.calls.discard(call)

    async def _report_when_settled(self, call: Call) -> None:
        await _until_settled(call)
        for step in (each.message for each in call.deliveries if is_step(each.message)):
            with suppress(WarrenerError):  # The run also looks at the leases.
                await self._context.transport.publish(step.headers[REPLY_TO], report_end(step))


async def _until_settled(call: Call) -> None:
    """The runtime settles a cancelled call only once it has really ended."""
    while not call.asyncio_task.done() or any(delivery.held for delivery in call.deliveries):
        await asyncio.sleep(_POLL_INTERVAL)
