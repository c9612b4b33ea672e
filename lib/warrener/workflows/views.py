"""Runs and their steps, as people and programs are shown them. All of it only reads."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from warrener.db import Document
from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.events import Move, State
from warrener.workflows.journal import Journal

ACTIVE = ("pending", "running")


class RunInfo(msgspec.Struct, frozen=True):
    id: str
    type: str
    state: State
    started: datetime
    since: datetime
    """When it came to be in this state."""
    error: str | None = None
    parent: str | None = None


class StepInfo(msgspec.Struct, frozen=True):
    number: int
    kind: Literal["task", "child", "timer", "signal"]
    name: str
    """As given; else a task's or child's type, a signal's name or a timer's length."""
    type: str | None
    started: datetime
    depends_on: list[int]
    """A graph's dependencies; elsewhere, the steps that ended since the last ones began."""
    child: str | None = None
    state: Literal["running", "completed", "failed", "cancelled"] = "running"
    finished: datetime | None = None
    error: str | None = None


class Status(msgspec.Struct, frozen=True):
    info: RunInfo
    token: str | None = None
    position: int = -1
    result: Packed = Packed()


async def statuses(journal: Journal, ids: list[str], results: bool = True) -> dict[str, Status]:
    """Of those among `ids` that exist."""
    unwanted = dict.fromkeys(["moves", "settled"] + ["result"] * (not results), False)
    entries = await journal.entries.find({"run": {"$in": ids}}, unwanted).to_list(None)
    firsts = {entry["run"]: entry for entry in entries if entry["n"] == 0}
    latest = {entry["token"]: entry for entry in sorted(entries, key=lambda entry: entry["n"])}
    found = {id: _status(first, latest[first["token"]]) for id, first in firsts.items()}
    # What a client has asked for shows at once, even if no worker has heard of it yet.
    unsure = [id for id in ids if id not in found or found[id].info.state in ("failed", "paused")]
    if unsure:
        for request in await journal.requests.find({"_id": {"$in": unsure}}).to_list(None):
            id = request["_id"]
            if id not in found and "started" in request:
                started = _utc(request["started"])
                found[id] = Status(RunInfo(id, request["type"], "pending", started, started))
            elif id in found and request.get("resumed") == found[id].position:
                info = replace(found[id].info, state="pending", error=None)
                found[id] = replace(found[id], info=info)
    return found


async def list_runs(
    journal: Journal, type: str | None, state: str | None, limit: int
) -> list[RunInfo]:
    """The newest first."""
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
            known = await statuses(journal, [each[field] for each in page], results=False)
            found |= {id: s.info for id, s in known.items() if state in (None, s.info.state)}
        await cursor.close()
        runs |= found
    return sorted(runs.values(), key=lambda run: run.started, reverse=True)[:limit]


class Timeline:
    """A run's steps, built up from its moves. Tries that a resume has undone stay in it."""

    def __init__(self) -> None:
        self.steps: dict[int, StepInfo] = {}
        self._named: dict[str, int] = {}
        self._signals: dict[str, Packed] = {}
        self._just_ended: list[int] = []

    def add(self, moves: Iterable[Move]) -> list[tuple[StepInfo, Packed]]:
        """Returns the steps that have newly completed, with their values."""
        completed: list[tuple[int, Packed]] = []
        for move in moves:
            at = datetime.fromtimestamp(move.at, UTC)
            match move.event:
                case events.Completed(step, value) if self._end(step, "completed", at):
                    completed.append((step, value))
                case events.Failed(step, error):
                    self._end(step, "failed", at, error)
                case events.Retried(step):
                    self._just_ended = [step]
                case events.Signalled(id, _, value):
                    self._signals[id] = value
            began = False
            for command in move.commands:
                if isinstance(command, events.Step | events.AwaitSignal):
                    self._begin(command, at)
                    began = True
                elif isinstance(command, events.Drop):
                    self._end(command.step, "cancelled", at)
                elif isinstance(command, events.TakeSignal):
                    if began:
                        self._just_ended, began = [], False
                    if self._end(command.step, "completed", at):
                        completed.append((command.step, self._signals[command.signal]))
                elif isinstance(command, events.Finish) and command.state != "failed":
                    for each in list(self.steps.values()):
                        if each.kind in ("signal", "timer"):
                            self._end(each.number, "cancelled", at)
            if began:
                self._just_ended = []
        return [(self.steps[step], value) for step, value in completed]

    def _begin(self, command: events.Work | events.AwaitSignal, at: datetime) -> None:
        step, after = command.step, self._just_ended  # shared by all that begin together
        match command:
            case events.RunTask(type=type, name=name, needs=needs):
                if needs is not None:
                    after = [self._named[each] for each in needs if each in self._named]
                self._named[name or type] = step
                info = StepInfo(step, "task", name or type, type, at, after)
            case events.RunChild(type=type, id=id):
                info = StepInfo(step, "child", type, type, at, after, child=id)
            case events.StartTimer(_, seconds, name):
                info = StepInfo(step, "timer", name or f"{seconds:.10g} s", None, at, after)
            case events.AwaitSignal(_, name):
                info = StepInfo(step, "signal", name, None, at, after)
        self.steps[step] = info

    def _end(self, step: int, state: Any, at: datetime, error: str | None = None) -> bool:
        if self.steps[step].state != "running":
            return False
        self.steps[step] = replace(self.steps[step], state=state, finished=at, error=error)
        if state != "cancelled":
            self._just_ended.append(step)
        return True


def _status(first: Document, latest: Document) -> Status:
    times = _utc(first["started"]), _utc(latest["since"])
    facts = latest.get("error"), first.get("parent")
    info = RunInfo(first["run"], first["type"], latest["state"], *times, *facts)
    result = msgspec.json.decode(latest.get("result", "{}"), type=Packed)
    return Status(info, first["token"], latest["n"], result)


def _utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC)
