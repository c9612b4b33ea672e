"""Resumes the runs that other code has paused, once this process has code that matches them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from warrener.transports import Transport
from warrener.workflows import events
from warrener.workflows.definition import BaseWorkflow
from warrener.workflows.engine import messages
from warrener.workflows.engine.dry_run import find_mismatch
from warrener.workflows.engine.journal import Journal
from warrener.workflows.engine.status import read_statuses
from warrener.workflows.errors import MismatchError
from warrener.workflows.info import RunInfo

_OVERLAP = timedelta(seconds=60)  # for slow writes, and clocks that differ


class PausedRuns:
    def __init__(self, workflow: BaseWorkflow[Any], journal: Journal, transport: Transport) -> None:
        self._workflow = workflow
        self._journal = journal
        self._transport = transport
        self._since = datetime.fromtimestamp(0, UTC)
        self._seen: set[str] = set()  # the entries that the last check found
        self._matching: set[str] = set()

    async def check(self) -> None:
        began, type = datetime.now(UTC), self._workflow.type
        query = {"state": "paused", "since": {"$gt": self._since}, "type": type}
        pauses = await self._journal.entries.find(query, ["run"]).to_list(None)
        ids = self._matching | {each["run"] for each in pauses if each["_id"] not in self._seen}
        statuses = await read_statuses(self._journal, list(ids), results=False) if ids else {}
        matching = {id for id, status in statuses.items() if await self._matches(status.info)}
        self._since, self._seen = began - _OVERLAP, {each["_id"] for each in pauses}
        self._matching = matching
        # A replica with other code may get the message, so it is sent until the run goes on.
        for id in matching:
            resume = events.Resumed(is_automatic=True)
            await self._transport.publish(*messages.for_run(type, id, resume, statuses[id].token))

    async def _matches(self, run: RunInfo) -> bool:
        if run.state != "paused" or MismatchError.PREFIX not in (run.error or ""):
            return False
        if run.id in self._matching:
            return True
        return not await find_mismatch(self._workflow, self._journal, run.id)
