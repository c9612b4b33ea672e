"""The headers, ids and replies that pass between a workflow and the workers of its steps."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from warrener.protocol.message import REASON, RETRY, TIME_LIMIT, Message, new_id
from warrener.protocol.outcome import Done, Stash
from warrener.workflows.blobs import Blobs, collection, pack
from warrener.workflows.events import (
    Completed,
    Ended,
    Event,
    Failed,
    RunTask,
    arrival_in,
    read_transitions,
)

if TYPE_CHECKING:
    from warrener.db import Mongo

# Queued tasks carry these names, so they never change. On a step:
STEP_OF = "warrener-step-of"  # the run's id
SENT = "warrener-sent"  # Unix milliseconds; absent if it may have been sent before
BLOB = "warrener-blob"  # the key of the blob that holds the payload, in place of the body
# On an event for a run:
RUN = "warrener-run"  # the run's id
TOKEN = "warrener-run-token"  # distinguishes the run from an expired one with the same id
AT = "warrener-at"  # when the event happened, in Unix microseconds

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
    at, number = time.time(), _number_of(step)
    event: Completed | Failed
    if isinstance(outcome, Done):
        contents: dict[str, bytes] = {}
        event = Completed(number, pack(outcome.value, contents))
        for key, content in contents.items():
            await Blobs(db()).put(run, key, content)
    else:
        event = Failed(number, outcome.message.headers[REASON], type(outcome.error).__name__)
    return _message_about(step, event, at)


def report_end(step: Message) -> Message:
    """Make the message that says that a withdrawn step can no longer act."""
    return _message_about(step, Ended((_number_of(step),)), time.time())


def stamp(at: float) -> dict[str, int]:
    return {AT: int(at * 1e6)}


async def settled_among(db: Mongo, ids: list[str]) -> dict[str, bool]:
    """The steps that were cancelled or whose outcome is in the journal, and whether each failed."""
    query, settled = {"settled": {"$in": ids}}, dict[str, bool]()
    for entry in await collection(db, JOURNAL).find(query, ["settled", "moves"]).to_list(None):
        results = map(arrival_in, read_transitions(entry.get("moves", "[]")))
        failed = {str(each.step) for each in results if isinstance(each, Failed)}
        settled |= {id: id.rpartition("-")[2] in failed for id in entry["settled"]}
    return settled


async def has_run_of(db: Mongo, step: Message) -> bool:
    """Whether this database has the journal of the step's run."""
    first = {"_id": f"run:{step.headers[STEP_OF]}"}
    return bool(await collection(db, JOURNAL).find_one(first, ["token"]))


def _number_of(step: Message) -> int:
    return int((step.id or "").rpartition("-")[2])


def _message_about(step: Message, event: Event, at: float) -> Message:
    headers = {RUN: step.headers[STEP_OF], TOKEN: (step.id or "").rpartition("-")[0], **stamp(at)}
    return Message(msgspec.json.encode(event), new_id(), headers)
