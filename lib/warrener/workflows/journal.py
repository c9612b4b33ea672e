"""The journal in MongoDB: append-only, and written in bulk across runs.

An entry holds the moves that one run made in one batch. Its `_id` names the run and the position,
so of two processes that would write the same position one is refused. That is the only lock.

| Field | |
|---|---|
| `_id` | `run:<id>` for the first entry, then `<token>:<position>` |
| `v`, `n` | the format's version, and the position |
| `moves` | JSON text; or `blob`, if that is too large for a document |
| `settled` | the ids of the steps that must not run any more |

An entry that changes the run's state also has `run`, `token`, `type`, `state` and `since`, and
where they apply `started`, `parent`, `error`, `result` and `expires`.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

import msgspec
from pymongo.errors import BulkWriteError

from warrener.db import Collection, Document, Mongo
from warrener.protocol.message import new_id
from warrener.workflows import events
from warrener.workflows.blobs import Blobs
from warrener.workflows.errors import LaterFormatError
from warrener.workflows.events import Move
from warrener.workflows.run import Run
from warrener.workflows.steps.protocol import JOURNAL, step_id

FORMAT = 1
REQUESTS = "workflowRequests"
"""What clients have asked of each run, noted after the broker has confirmed it."""

_LARGEST_MOVES = 4 * 2**20  # of a document's 16 MiB; `settled` may take 10
_MOST_PROBES = 50_000
_DUPLICATE_KEY = 11000
_read_moves = msgspec.json.Decoder(list[Move]).decode


class Journal:
    def __init__(self, db: Mongo) -> None:
        self.entries = db[JOURNAL]
        self.requests = db[REQUESTS]
        self.blobs = Blobs(db)

    async def create_indexes(self) -> None:
        for field in ("settled", "run", "started", "expires"):
            await self.entries.create_index(field, sparse=True)
        await self.entries.create_index([("state", 1), ("since", -1)], sparse=True)
        await self.requests.create_index("started", sparse=True)
        await self.blobs.create_index()

    async def first_entries(self, ids: list[str]) -> dict[str, Document]:
        found = await self._find([f"run:{id}" for id in ids])
        return {entry["run"]: entry for entry in found.values()}

    async def entries_from(self, positions: Mapping[str, int]) -> dict[str, list[Document]]:
        """By token, each run's entries from a position on. All runs share each query."""
        tails: dict[str, list[Document]] = {token: [] for token in positions}
        ahead, reach = dict(positions), 4
        while ahead:
            wanted = {
                token: [f"{token}:{n}" for n in range(start, start + reach)]
                for token, start in ahead.items()
            }
            found = await self._find([id for ids in wanted.values() for id in ids])
            for token, ids in wanted.items():
                ahead[token] += reach
                for id in ids:
                    if id not in found:
                        del ahead[token]
                        break
                    tails[token].append(found[id])
            reach = max(4, min(reach * 4, _MOST_PROBES // (len(ahead) or 1)))
        return tails

    async def moves_in(self, run: str, entry: Document) -> list[Move]:
        if entry["v"] > FORMAT:
            raise LaterFormatError(run)
        return _read_moves(entry.get("moves") or await self.blobs.get(run, entry["blob"]))

    async def append(self, type: str, runs: list[Run], retention: float) -> set[str]:
        """Write each run's unsaved moves. Returns the ids that another process wrote first."""
        entries = [await self._entry(type, run, retention) for run in runs]
        return {runs[index].id for index in await insert_new(self.entries, entries)}

    async def _entry(self, type: str, run: Run, retention: float) -> Document:
        id = f"{run.token}:{run.position}" if run.position else f"run:{run.id}"
        entry: Document = {"_id": id, "v": FORMAT, "n": run.position}
        text = msgspec.json.encode(run.unsaved)
        run.weight += len(text)
        if len(text) <= _LARGEST_MOVES:
            entry["moves"] = text.decode()
        else:
            entry["blob"] = f"{new_id()}.moves"
            await self.blobs.put(run.id, entry["blob"], text)
        if settled := [step_id(run.token, step) for step in _settled(run)]:
            entry["settled"] = settled
        if any(map(events.changes_state, run.unsaved)):
            entry |= _status(type, run, retention)
        return entry

    async def _find(self, ids: list[str]) -> dict[str, Document]:
        if not ids:
            return {}
        entries = await self.entries.find({"_id": {"$in": ids}}).to_list(None)
        return {entry["_id"]: entry for entry in entries}


def start_request(type: str, id: str) -> Document:
    return {"_id": id, "type": type, "started": datetime.now(UTC)}


async def insert_new(collection: Collection, documents: list[Document]) -> list[int]:
    """Returns the indexes of those whose `_id` was taken."""
    try:
        if documents:
            await collection.insert_many(documents, ordered=False)
    except BulkWriteError as error:
        refusals = error.details["writeErrors"]
        codes = {refusal["code"] for refusal in refusals}
        if error.details.get("writeConcernErrors") or codes != {_DUPLICATE_KEY}:
            raise
        return [refusal["index"] for refusal in refusals]
    return []


def _settled(run: Run) -> Iterator[int]:
    unsent = set()  # a step that begins and ends within one entry never goes out
    for move in run.unsaved:
        for each in (move.event, *move.commands):
            if isinstance(each, events.RunTask):
                unsent.add(each.step)
            elif (
                isinstance(each, events.Completed | events.Failed | events.Drop)
                and isinstance(run.history.issued.get(each.step), events.RunTask)
                and each.step not in unsent
            ):
                yield each.step


def _status(type: str, run: Run, retention: float) -> Document:
    history, now = run.history, datetime.now(UTC)
    status: Document = {"run": run.id, "token": run.token, "type": type}
    status |= {"state": history.state, "since": now}
    if run.position == 0:
        status["started"] = now
        if history.parent:
            status["parent"] = history.parent.run
    if history.error:
        status["error"] = history.error
    if history.finish and history.state != "paused":
        status["result"] = msgspec.json.encode(history.finish.value).decode()
        status["expires"] = now + timedelta(seconds=retention)
    return status
