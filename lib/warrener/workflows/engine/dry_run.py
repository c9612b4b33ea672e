"""Replays a stored run against the code at hand. Nothing is written or sent."""

from functools import partial
from typing import Any

from warrener.workflows.definition import BaseWorkflow
from warrener.workflows.engine.journal import Journal
from warrener.workflows.errors import MismatchError
from warrener.workflows.replay.replayer import Replayer


async def find_mismatch(workflow: BaseWorkflow[Any], journal: Journal, id: str) -> str | None:
    """Why this code would pause the run, or None if it would not."""
    if (first := (await journal.first_entries([id])).get(id)) is None:
        return None
    history = await journal.history_of(first)
    count = len(history.transitions) if history.state == "running" else 0
    if history.state in ("paused", "failed"):
        count = history.restart_point()
    replayer = Replayer(id, partial(workflow._new_execution, id, first["token"]), journal.blobs.get)
    try:
        await replayer.replay(history, count)
    except MismatchError as error:
        return str(error)
    finally:
        replayer.close()
    return None
