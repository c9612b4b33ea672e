"""The headers, ids and replies that pass between a workflow and the workers of its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from warrener.protocol.message import REASON, RETRY, TIME_LIMIT, Message, new_id
from warrener.protocol.outcome import Done, Stash
from warrener.workflows.blobs import Blobs, pack
from warrener.workflows.events import Completed, Failed, RunTask

if TYPE_CHECKING:
    from warrener.db import Mongo

# Queued tasks carry these names, so they never change. On a step:
STEP_OF = "warrener-step-of"  # the run's id
SENT = "warrener-sent"  # Unix milliseconds; absent if it may have been sent before
BLOB = "warrener-blob"  # the key of the blob that holds the payload, in place of the body
# On an event for a run:
RUN = "warrener-run"  # the run's id
TOKEN = "warrener-run-token"  # distinguishes the run from an expired one with the same id

JOURNAL = "workflowJournal"


def step_id(token: str, step: int) -> str:
    return f"{token}-{step}"


def option_headers(task: RunTask) -> dict[str, Any]:
    """The headers by which a step overrides its worker's time limit and retry policy."""
    headers: dict[str, Any] = {}
    if task.time_limit:
        headers[TIME_LIMIT] = max(1, round(task.time_limit * 1000))
    if task.retry:
        headers[RETRY] = msgspec.json.encode(task.retry).decode()
    return headers


def is_step(message: Message) -> bool:
    return STEP_OF in message.headers and (message.id or "").rpartition("-")[2].isdecimal()


async def report(step: Message, outcome: Done | Stash, db: Callable[[], Mongo]) -> Message:
    """Make the message that reports a step's outcome. It uses `db` only to store a blob."""
    run = step.headers[STEP_OF]
    token, _, number = (step.id or "").rpartition("-")
    event: Completed | Failed
    if isinstance(outcome, Done):
        contents: dict[str, bytes] = {}
        event = Completed(int(number), pack(outcome.value, contents))
        for key, content in contents.items():
            await Blobs(db()).put(run, key, content)
    else:
        event = Failed(int(number), outcome.message.headers[REASON], type(outcome.error).__name__)
    return Message(msgspec.json.encode(event), new_id(), {RUN: run, TOKEN: token})


async def settled_among(db: Mongo, ids: list[str]) -> set[str]:
    """The ids of the steps that were cancelled, or whose outcome is in the journal."""
    entries = await db[JOURNAL].find({"settled": {"$in": ids}}, {"settled": True}).to_list(None)
    return {id for entry in entries for id in entry["settled"]}
