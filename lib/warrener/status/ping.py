"""Asking every running process for its report."""

import asyncio
from collections import Counter
from contextlib import suppress

import msgspec

from warrener.errors import WarrenerError
from warrener.protocol import queues
from warrener.runtime.monitoring.control import Command, Report
from warrener.status.pausing import require_observable
from warrener.transports import Transport

_QUIET_PERIOD = 0.5  # seconds without a reply, after which a ping ends


class Ping:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.reports: dict[str, Report] = {}
        self.is_sent = False
        self.is_over = False
        self.changed = asyncio.Event()
        """Set whenever `reports`, `is_sent` or `is_over` changes."""

    async def run(self) -> None:
        try:
            async with require_observable(self._transport).answers(self._on_reply):
                await self._transport.broadcast(msgspec.json.encode(Command("report")))
                self.is_sent = True
                self.changed.set()
                received = -1
                while received < (received := len(self.reports)):
                    await asyncio.sleep(_QUIET_PERIOD)
        finally:
            self.is_over = True
            self.changed.set()

    def replies(self) -> Counter[str]:
        """Count the processes that have replied, by type."""
        return Counter(report.type for report in self.reports.values())

    def _on_reply(self, body: bytes) -> None:
        with suppress(msgspec.DecodeError, WarrenerError):
            report = msgspec.json.decode(body, type=Report)
            queues.check_type(report.type)
            self.reports[report.id] = report
            self.changed.set()
