"""What a workflow and the worker that does one of its steps have agreed on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from warrener.protocol.message import REASON, Message, new_id
from warrener.protocol.outcome import Done, Stash
from warrener.workflows.blobs import Blobs, Packed, pack

if TYPE_CHECKING:
    from warrener.db import Mongo

# Queued tasks carry these names, so they never change. On a step:
STEP_OF = "warrener-step-of"  # the run's id
SENT = "warrener-sent"  # Unix milliseconds; absent if it may have been sent before
BLOB = "warrener-blob"  # the payload is this blob, and not the body
# On news for a run:
RUN = "warrener-run"  # its id
TOKEN = "warrener-run-token"  # tells it from an expired run that had the same id

JOURNAL = "workflowJournal"


class Completed(msgspec.Struct, frozen=True, tag="completed", tag_field="is"):
    step: int
    value: Packed = Packed()


class Failed(msgspec.Struct, frozen=True, tag="failed", tag_field="is"):
    step: int
    error: str
    error_type: str = ""


def step_id(token: str, step: int) -> str:
    return f"{token}-{step}"


def is_step(message: Message) -> bool:
    return STEP_OF in message.headers and (message.id or "").rpartition("-")[2].isdecimal()


async def report(step: Message, outcome: Done | Stash, db: Callable[[], Mongo]) -> Message:
    """The reply to a step. Only a large or binary value needs the database."""
    run = step.headers[STEP_OF]
    token, _, number = (step.id or "").rpartition("-")
    news: Completed | Failed
    if isinstance(outcome, Done):
        contents: dict[str, bytes] = {}
        news = Completed(int(number), pack(outcome.value, contents))
        for key, content in contents.items():
            await Blobs(db()).put(run, key, content)
    else:
        news = Failed(int(number), outcome.message.headers[REASON], type(outcome.error).__name__)
    return Message(msgspec.json.encode(news), new_id(), {RUN: run, TOKEN: token})


async def settled_among(db: Mongo, ids: list[str]) -> set[str]:
    """The steps whose outcome is in the journal, or that were cancelled."""
    entries = await db[JOURNAL].find({"settled": {"$in": ids}}, {"settled": True}).to_list(None)
    return {id for entry in entries for id in entry["settled"]}
