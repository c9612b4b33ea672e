"""Asking every running process for its report."""

import asyncio
from collections import Counter
from contextlib import suppress

import msgspec

from warrener.errors import WarrenerError
from warrener.protocol import queues
from warrener.runtime.monitoring.control import Command, Report
from warrener.status.pausing import observable
from warrener.transports import Transport

_QUIET = 0.5  # seconds without an answer that end it


class RollCall:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.reports: dict[str, Report] = {}
        self.is_sent = False
        self.is_over = False
        self.news = asyncio.Event()
        """Set whenever one of the above changes."""

    async def run(self) -> None:
        try:
            async with observable(self._transport).answers(self._hear):
                await self._transport.broadcast(msgspec.json.encode(Command("report")))
                self.is_sent = True
                self.news.set()
                heard = -1
                while heard < (heard := len(self.reports)):
                    await asyncio.sleep(_QUIET)
        finally:
            self.is_over = True
            self.news.set()

    def answers(self) -> Counter[str]:
        """How many processes have answered, by type."""
        return Counter(report.type for report in self.reports.values())

    def _hear(self, body: bytes) -> None:
        with suppress(msgspec.DecodeError, WarrenerError):
            report = msgspec.json.decode(body, type=Report)
            queues.check_type(report.type)
            self.reports[report.id] = report
            self.news.set()
