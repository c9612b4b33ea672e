"""Reads the status of runs from the journal, without loading their transitions."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from warrener.db import Document
from warrener.workflows.blobs import Packed
from warrener.workflows.engine.journal import Journal
from warrener.workflows.info import RunInfo


class RunStatus(msgspec.Struct, frozen=True):
    info: RunInfo
    token: str | None = None
    position: int = -1
    result: Packed = Packed()
    base: int = 0
    """The position of the entry in which it last continued as new."""


async def read_statuses(
    journal: Journal, ids: list[str], results: bool = True
) -> dict[str, RunStatus]:
    """The status of each run, by id. Unknown ids are left out."""
    unwanted = dict.fromkeys(["moves", "settled"] + ["result"] * (not results), False)
    entries = await journal.entries.find({"run": {"$in": ids}}, unwanted).to_list(None)
    firsts = {entry["run"]: entry for entry in entries if entry["n"] == 0}
    latest = {entry["token"]: entry for entry in sorted(entries, key=lambda entry: entry["n"])}
    found = {id: _status(first, latest[first["token"]]) for id, first in firsts.items()}
    # A requested start or resume shows as pending, even before any worker has received it.
    unsure = [id for id in ids if id not in found or found[id].info.state in ("failed", "paused")]
    if unsure:
        for request in await journal.requests.find({"_id": {"$in": unsure}}).to_list(None):
            id = request["_id"]
            if id not in found and "started" in request:
                started = _utc(request["started"])
                found[id] = RunStatus(RunInfo(id, request["type"], "pending", started, started))
            elif id in found and request.get("resumed") == found[id].position:
                info = replace(found[id].info, state="pending", error=None)
                found[id] = replace(found[id], info=info)
    return found


async def list_runs(
    journal: Journal, type: str | None, state: str | None, limit: int
) -> list[RunInfo]:
    of_type: Document = {} if type is None else {"type": type}
    any_start = {"started": {"$gt": datetime.fromtimestamp(0, UTC)}}
    searches = []
    if state in (None, "pending"):
        newest = journal.requests.find(any_start | of_type, {"_id": True}).sort("started", -1)
        searches.append(("_id", newest.limit(limit)))
    if state != "pending":
        query, order = (any_start, "started") if state is None else ({"state": state}, "since")
        searches.append(("run", journal.entries.find(query | of_type, ["run"]).sort(order, -1)))
    runs: dict[str, RunInfo] = {}
    for field, cursor in searches:
        found: dict[str, RunInfo] = {}
        while len(found) < limit and (page := await cursor.to_list(max(limit, 200))):
            known = await read_statuses(journal, [each[field] for each in page], results=False)
            found |= {id: s.info for id, s in known.items() if state in (None, s.info.state)}
        await cursor.close()
        runs |= found
    return sorted(runs.values(), key=lambda run: run.started, reverse=True)[:limit]


def _status(first: Document, latest: Document) -> RunStatus:
    times = _utc(first["started"]), _utc(latest["since"])
    details = latest.get("error"), first.get("parent")
    info = RunInfo(first["run"], first["type"], latest["state"], *times, *details)
    result = msgspec.json.decode(latest.get("result", "{}"), type=Packed)
    return RunStatus(info, first["token"], latest["n"], result, first.get("base", 0))


def _utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC)
