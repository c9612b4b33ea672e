"""Replays the stored open runs against the code at hand, to see which a deploy would pause."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from warrener.db import Mongo
from warrener.workflows.definition import BaseWorkflow
from warrener.workflows.engine.dry_run import find_mismatch
from warrener.workflows.engine.journal import Journal
from warrener.workflows.engine.status import read_statuses

_PAGE = 500


class Mismatch(msgspec.Struct, frozen=True):
    id: str
    type: str
    reason: str


class Report(msgspec.Struct):
    checked: int = 0
    mismatches: list[Mismatch] = []


async def check_runs(*workflows: BaseWorkflow[Any]) -> Report:
    """Nothing is written or sent."""
    report = Report()
    for workflow in workflows:
        async with Mongo(workflow.env) as db, _set_up(workflow):
            journal = Journal(db)
            async for id in _open_runs(journal, workflow.type):
                report.checked += 1
                if reason := await find_mismatch(workflow, journal, id):
                    report.mismatches.append(Mismatch(id, workflow.type, reason))
    return report


@asynccontextmanager
async def _set_up(workflow: BaseWorkflow[Any]) -> AsyncIterator[None]:
    """Call the workflow's `setup`, because `run` may read what it leaves on `self`."""
    try:
        await _call(workflow.setup)
        yield
        await _call(workflow.teardown)
    finally:
        await workflow._resources.close()


async def _call(hook: Callable[[], Any]) -> None:
    if inspect.isawaitable(result := hook()):
        await result


async def _open_runs(journal: Journal, type: str) -> AsyncIterator[str]:
    # A first entry keeps the state that it was written with, and a failed run may be resumed.
    query = {"state": {"$in": ["running", "paused", "failed"]}, "type": type, "n": 0}
    ids = [entry["run"] async for entry in journal.entries.find(query, ["run"])]
    for start in range(0, len(ids), _PAGE):
        statuses = await read_statuses(journal, ids[start : start + _PAGE], results=False)
        for id, status in statuses.items():
            if status.info.state in ("running", "paused"):
                yield id
