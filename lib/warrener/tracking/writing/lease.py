"""A lease lets one grouper at a time write to a project. It is a document in `grouperTurns`.

Counts do not depend on clocks, or on the holder staying alive. Each acquisition writes a new
`holder` token, and a plan can be committed only with the token under which its data was read.
"""

import asyncio
import contextlib
import os
import time
from functools import partial
from typing import NamedTuple, Self

from pymongo import UpdateOne, WriteConcern
from pymongo.errors import DuplicateKeyError, PyMongoError

from warrener._util.coalescing import Coalescer
from warrener.db import Collection, Document
from warrener.tracking.writing.plan import WritePlan, decode_plan, encode_plan
from warrener.tracking.writing.queries import find_all

HEARTBEAT_INTERVAL = 0.5  # seconds
LEASE_TIMEOUT = 3.0  # seconds without a heartbeat, after which another grouper takes over
MIN_POLL_INTERVAL = 0.002
MAX_POLL_INTERVAL = 0.025


class LeaseChange(NamedTuple):
    token: str
    condition: Document
    update: Document


class LeaseStore:
    """The collection of leases. Concurrent requests for many projects share one round trip."""

    def __init__(self, collection: Collection) -> None:
        # Only commits must be durable. Losing another write causes just a wait or a repeat.
        self.collection = collection.with_options(write_concern=WriteConcern(w=1, j=False))
        self.updates = Coalescer(partial(_apply, self.collection))
        self.acquisitions = Coalescer(self._try_acquire)
        self.commits = Coalescer(partial(self._commit, collection))

    async def close(self) -> None:
        await asyncio.gather(self.updates.close(), self.acquisitions.close(), self.commits.close())

    async def _try_acquire(self, changes: list[LeaseChange]) -> dict[str, Document]:
        if await _apply(self.collection, changes):
            return await self._held(changes, "plan", "sequence", "deleted")
        return {}

    async def _commit(self, durably: Collection, changes: list[LeaseChange]) -> set[str]:
        """Return the tokens that committed. One taken over just afterwards may be left out.

        That is harmless, because the new holder finishes the plan.
        """
        if await _apply(durably, changes) == len(changes):
            return {change.token for change in changes}
        return set(await self._held(changes))

    async def _held(self, changes: list[LeaseChange], *fields: str) -> dict[str, Document]:
        ours = {
            "_id": {"$in": [change.condition["_id"] for change in changes]},
            "holder": {"$in": [change.token for change in changes]},
        }
        documents = await find_all(self.collection, ours, "holder", *fields)
        return {document["holder"]: document for document in documents}


class ProjectLease:
    """`async with` acquires the lease. Without `finish`, its plan is left to the next holder."""

    unfinished_plan: WritePlan | None
    next_sequence: int
    was_deleted: bool
    """Whether the project was deleted. It may have been restored since."""

    def __init__(self, store: LeaseStore, project_id: str) -> None:
        self._store = store
        self._token = os.urandom(12).hex()
        self._project = {"_id": project_id}
        self._ours = {"_id": project_id, "holder": self._token}
        self._finished = False

    async def __aenter__(self) -> Self:
        document = await self._acquire()
        self.unfinished_plan = decode_plan(document["plan"]) if document.get("plan") else None
        self.was_deleted = bool(document.get("deleted"))
        # Using the clock keeps the sequence rising even if this document has been deleted.
        self.next_sequence = max(document.get("sequence", 0) + 1, time.time_ns() // 1000)
        self._heartbeat = asyncio.create_task(self._keep_renewing())
        return self

    async def __aexit__(self, *_error: object) -> None:
        self._heartbeat.cancel()
        if not self._finished:
            with contextlib.suppress(PyMongoError, TimeoutError):
                async with asyncio.timeout(HEARTBEAT_INTERVAL):
                    await self._update(self._ours, {"$set": {"holder": None}})

    async def commit(self, plan: WritePlan) -> bool:
        """Store a plan, which some grouper will then finish. False if the lease has been lost."""
        update = {"$set": {"plan": encode_plan(plan), "sequence": plan.sequence}}
        committed = await self._store.commits.ask(LeaseChange(self._token, self._ours, update))
        return self._token in committed

    async def finish(self) -> None:
        """Delete the plan and release the lease."""
        await self._update(self._ours, {"$set": {"holder": None, "plan": None}})
        self._finished = True

    async def _acquire(self) -> Document:
        free = {**self._project, "holder": None, "next": {"$in": [None, self._token]}}
        condition: Document = free
        last_seen, since, pause = None, time.monotonic(), MIN_POLL_INTERVAL
        while (document := await self._try_acquire(condition)) is None:
            seen = await self._store.collection.find_one(self._project, ["holder", "next", "beats"])
            if seen is None:
                await self._create()
                continue
            if seen != last_seen:
                last_seen, since = seen, time.monotonic()
            condition = seen if time.monotonic() - since > LEASE_TIMEOUT else free
            if seen["next"] is None:  # reserve it, or a busy holder would take it again
                await self._update({**self._project, "next": None}, {"$set": {"next": self._token}})
            # The holder is another process, and a standalone MongoDB has no change streams.
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_POLL_INTERVAL)
        return document

    async def _try_acquire(self, condition: Document) -> Document | None:
        update = {"$set": {"holder": self._token, "next": None}}
        documents = await self._store.acquisitions.ask(LeaseChange(self._token, condition, update))
        return documents.get(self._token)

    async def _update(self, condition: Document, update: Document) -> None:
        await self._store.updates.ask(LeaseChange(self._token, condition, update))

    async def _create(self) -> None:
        free = {**self._project, "holder": None, "next": None, "beats": 0}
        with contextlib.suppress(DuplicateKeyError):
            await self._store.collection.insert_one(free)

    async def _keep_renewing(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL)
            with contextlib.suppress(PyMongoError):
                await self._update(self._ours, {"$inc": {"beats": 1}})


async def _apply(collection: Collection, changes: list[LeaseChange]) -> int:
    """Return how many of the updates matched a document."""
    updates = [UpdateOne(change.condition, change.update) for change in changes]
    return (await collection.bulk_write(updates, ordered=False)).matched_count
