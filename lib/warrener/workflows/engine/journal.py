"""The journal in MongoDB. It is append-only, and one write serves many runs.

An entry is a document with the transitions that one run made in one batch. Its `_id` names the run
and the position, so MongoDB refuses a second writer of that position. No other lock is needed.

| Field | |
|---|---|
| `_id` | `run:<id>` for the first entry, then `<token>:<position>` |
| `v`, `n` | the format's version, and the position |
| `moves` | the transitions as JSON text; replaced by `blob` if too large for a document |
| `settled` | the ids of the steps that must not run any more |

An entry that changes the run's state also has `run`, `token`, `type`, `state` and `since`, and
where they apply `started`, `parent`, `error`, `result` and `expires`.

When a run continues as new, its first entry gets `base`, the position from which it is now read.
The entry there has `prune`, the time at which the earlier ones may be deleted, and `of`, the run.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

import msgspec
from pymongo.errors import BulkWriteError

from warrener.db import Collection, Document, Mongo
from warrener.protocol.message import new_id
from warrener.workflows import events
from warrener.workflows.blobs import Blobs, collection
from warrener.workflows.errors import LaterFormatError
from warrener.workflows.events import Transition, read_transitions
from warrener.workflows.replay.history import History
from warrener.workflows.replay.run import Run
from warrener.workflows.steps.leases import Leases
from warrener.workflows.steps.protocol import JOURNAL, step_id

FORMAT = 2
REQUESTS = "workflowRequests"
"""Clients' requests, by run. Each is written after the broker has confirmed its message."""

_MAX_INLINE_BYTES = 4 * 2**20  # a document holds 16 MiB, and `settled` may take 10
_MAX_IDS_PER_QUERY = 50_000
_DUPLICATE_KEY = 11000
# A process that has the run in memory must find its next position taken, not deleted.
_PRUNE_AFTER = timedelta(minutes=5)


class Journal:
    def __init__(self, db: Mongo) -> None:
        self.entries = collection(db, JOURNAL)
        self.requests = collection(db, REQUESTS)
        self.leases = Leases(db)
        self.blobs = Blobs(db)

    async def create_indexes(self) -> None:
        for field in ("settled", "run", "started", "expires", "prune"):
            await self.entries.create_index(field, sparse=True)
        await self.entries.create_index([("state", 1), ("since", -1)], sparse=True)
        await self.requests.create_index("started", sparse=True)
        await self.blobs.create_index()

    async def first_entries(self, ids: list[str]) -> dict[str, Document]:
        found = await self._find([f"run:{id}" for id in ids])
        return {entry["run"]: entry for entry in found.values()}

    async def entries_from(self, positions: Mapping[str, int]) -> dict[str, list[Document]]:
        """Read each run's entries from the given position on. Both mappings are keyed by token."""
        tails: dict[str, list[Document]] = {token: [] for token in positions}
        unread, page_size = dict(positions), 4
        while unread:
            wanted = {
                token: [f"{token}:{n}" for n in range(start, start + page_size)]
                for token, start in unread.items()
            }
            found = await self._find([id for ids in wanted.values() for id in ids])
            for token, ids in wanted.items():
                unread[token] += page_size
                for id in ids:
                    if id not in found:
                        del unread[token]
                        break
                    tails[token].append(found[id])
            page_size = max(4, min(page_size * 4, _MAX_IDS_PER_QUERY // (len(unread) or 1)))
        return tails

    async def history_of(self, first: Document) -> History:
        """Read a run, given its first entry."""
        history, token, base = History(), first["token"], first.get("base")
        for entry in [first] * (not base) + (await self.entries_from({token: base or 1}))[token]:
            for transition in await self.transitions_in(first["run"], entry):
                history.add(transition)
        return history

    async def set_base(self, id: str, token: str, position: int) -> None:
        first = {"_id": f"run:{id}", "token": token}
        await self.entries.update_one(first, {"$max": {"base": position}})

    async def transitions_in(self, run: str, entry: Document) -> list[Transition]:
        if entry["v"] > FORMAT:
            raise LaterFormatError(run)
        return read_transitions(entry.get("moves") or await self.blobs.get(run, entry["blob"]))

    async def append(self, type: str, runs: list[Run], retention: float) -> set[str]:
        """Write one entry per run. Returns the ids of the runs whose position was taken."""
        entries = [await self._entry(type, run, retention) for run in runs]
        return {runs[index].id for index in await insert_new(self.entries, entries)}

    async def _entry(self, type: str, run: Run, retention: float) -> Document:
        id = f"{run.token}:{run.position}" if run.position else f"run:{run.id}"
        entry: Document = {"_id": id, "v": FORMAT, "n": run.position}
        text = msgspec.json.encode(run.unsaved)
        run.size += len(text)
        if len(text) <= _MAX_INLINE_BYTES:
            entry["moves"] = text.decode()
        else:
            entry["blob"] = f"{new_id()}.moves"
            await self.blobs.put(run.id, entry["blob"], text)
        if settled := [step_id(run.token, step) for step in _settled_steps(run)]:
            entry["settled"] = settled
        if run.position and any(map(events.begins_again, run.unsaved)):
            entry |= {"of": run.id, "prune": datetime.now(UTC) + _PRUNE_AFTER}
        if run.changes_state():
            entry |= _status_fields(type, run, retention)
        return entry

    async def _find(self, ids: list[str]) -> dict[str, Document]:
        if not ids:
            return {}
        entries = await self.entries.find({"_id": {"$in": ids}}).to_list(None)
        return {entry["_id"]: entry for entry in entries}


def start_request(type: str, id: str) -> Document:
    return {"_id": id, "type": type, "started": datetime.now(UTC)}


async def insert_new(collection: Collection, documents: list[Document]) -> list[int]:
    """Insert the documents, and return the indexes of those whose `_id` already exists."""
    try:
        if documents:
            await collection.insert_many(documents, ordered=False)
    except BulkWriteError as error:
        failures = error.details["writeErrors"]
        codes = {failure["code"] for failure in failures}
        if error.details.get("writeConcernErrors") or codes != {_DUPLICATE_KEY}:
            raise
        return [failure["index"] for failure in failures]
    return []


def _settled_steps(run: Run) -> Iterator[int]:
    issued = run.history.issued
    has_continued = any(map(events.begins_again, run.unsaved))  # Then it has forgotten its steps.
    unsent = set()  # a step that starts and ends within one entry is never sent
    for transition in run.unsaved:
        for each in (events.arrival_in(transition), *transition.commands):
            if isinstance(each, events.RunTask):
                unsent.add(each.step)
            elif (
                isinstance(each, events.Completed | events.Failed | events.CancelStep)
                and (has_continued or isinstance(issued.get(each.step), events.RunTask))
                and each.step not in unsent
            ):
                yield each.step


def _status_fields(type: str, run: Run, retention: float) -> Document:
    history, now = run.history, datetime.now(UTC)
    status: Document = {"run": run.id, "token": run.token, "type": type}
    status |= {"state": history.reported_state, "since": now}
    if run.position == 0:
        status["started"] = now
        if history.parent:
            status["parent"] = history.parent.run
    if history.withdrawals.is_blocking and history.finish:
        return status
    if history.error:
        status["error"] = history.error
    if history.finish and history.state != "paused":
        status["result"] = msgspec.json.encode(history.finish.value).decode()
        status["expires"] = now + timedelta(seconds=retention)
    return status
