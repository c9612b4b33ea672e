"""Turns a batch of events into journal entries, and then into outgoing messages.

A message is acknowledged only after its effects are both recorded and sent. If the process dies in
between, the message is redelivered and found in the journal, and its effects are sent again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace
from pymongo.errors import PyMongoError

from warrener._util.background import Background
from warrener.db import Document
from warrener.errors import InvalidTaskError, NonCriticalError, WarrenerError
from warrener.protocol.message import check_id, new_id
from warrener.retry import retry_forever
from warrener.runtime.failures import describe
from warrener.stores.outages import is_outage
from warrener.task import Task
from warrener.transports import Transport
from warrener.workflows import events
from warrener.workflows.blobs import decode_value
from warrener.workflows.definition import BaseWorkflow
from warrener.workflows.engine import messages
from warrener.workflows.engine.cache import RunCache
from warrener.workflows.engine.conditions import read_conditions
from warrener.workflows.engine.journal import Journal, insert_new, start_request
from warrener.workflows.engine.messages import IncomingEvent, OutgoingMessage
from warrener.workflows.engine.paused import PausedRuns
from warrener.workflows.engine.retention import delete_expired, prune_continued
from warrener.workflows.engine.stash_watcher import StashWatcher
from warrener.workflows.errors import LaterFormatError, UnknownRunError
from warrener.workflows.replay.deadlines import LATE
from warrener.workflows.replay.run import Run
from warrener.workflows.replay.sequencer import Conditions, Sequencer
from warrener.workflows.steps.protocol import RUN

_MAX_IDLE = 30  # seconds for which a run without events stays in memory
_RECHECK = 2  # seconds between looks for paused runs that this code matches
_MAX_RETENTION = 100 * 365 * 86400

_Job = Callable[[], Awaitable[None]]


class Engine:
    def __init__(self, workflow: BaseWorkflow[Any], transport: Transport) -> None:
        env = workflow.env
        self.journal = Journal(workflow.db)
        self._workflow = workflow
        self._type = workflow.type
        self._transport = transport
        retention = env.number("WORKFLOW_RETENTION", workflow.retention, minimum=1)
        self._retention = min(retention, _MAX_RETENTION)
        # A cached run must expire before its journal does, or it could append to a deleted one.
        idle = min(_MAX_IDLE, retention / 2)
        self.cache = RunCache(env.integer("WORKFLOW_CACHE_MB", 128, minimum=1) * 2**20, idle)
        self._writing = asyncio.Lock()  # one batch is recorded while the previous one is sent
        self._stash = StashWatcher(transport, self._type, self._retention, self._decode)
        self._serving_since = self._served_at = 0.0
        self._paused = PausedRuns(workflow, self.journal, transport)
        self._background = Background()

    def start(self) -> None:
        """Begin the work that no message prompts."""
        slow: dict[str, _Job] = {
            "check the stash": self._stash.check,
            "delete old runs": partial(delete_expired, self.journal),
            "delete old leases": self.journal.leases.delete_expired,
            "delete old entries": partial(prune_continued, self.journal),
        }
        self._background.start(self._repeat(slow, self.cache.ttl / 2))
        self._background.start(self._repeat({"look at paused runs": self._paused.check}, _RECHECK))

    async def handle(self, tasks: list[Task[Any]]) -> None:
        batch: dict[str, list[IncomingEvent]] = {}
        requests = []
        for task in tasks:
            try:
                if RUN not in task.message.headers:
                    requests.append(await self._start_from(task))
                elif remaining := task.message.number(messages.REMAINING):
                    self._send(task, messages.delayed(remaining / 1000, self._type, task.message))
                else:
                    incoming = self._decode(task)
                    batch.setdefault(incoming.run, []).append(incoming)
            except InvalidTaskError as error:
                task.fail(error)
        await insert_new(self.journal.requests, requests)
        async with self._writing:
            # During an outage the batch waits here, as retries would come back in any order.
            await retry_forever("write the journal", partial(self._record_all, batch), is_outage)

    async def close(self) -> None:
        await self._background.finish()
        self.cache.close()

    async def _repeat(self, jobs: dict[str, _Job], interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            self.cache.expire()
            for name, job in jobs.items():
                try:
                    await job()
                except Exception as error:
                    self._workflow.logger.warning(f"cannot {name} yet", reason=describe(error))

    def _decode(self, task: Task[Any]) -> IncomingEvent:
        incoming, limit = messages.decode(task), self._workflow.run_time_limit
        if limit and isinstance(incoming.event, events.Started) and not incoming.event.time_limit:
            return incoming._replace(event=replace(incoming.event, time_limit=limit))
        return incoming

    async def _start_from(self, task: Task[Any]) -> Document:
        """Start a run from an ordinary task, as a client would. The run takes the task's id."""
        id = task.value = check_id(task.id or new_id())
        input = await self.journal.blobs.save(id, decode_value(task.message.body))
        self._send(task, messages.for_run(self._type, id, events.Started(input), at=time.time()))
        return start_request(self._type, id)

    async def _record_all(self, batch: dict[str, list[IncomingEvent]]) -> None:
        if time.time() - self._served_at > LATE:
            self._serving_since = time.time()
        conflicted = False
        while batch:
            for id in batch.keys() - await self._record(batch, conflicted):
                del batch[id]
            conflicted = True
        self._served_at = time.time()

    async def _record(self, batch: dict[str, list[IncomingEvent]], conflicted: bool) -> set[str]:
        """Apply and record the events. Returns the ids of runs that another process wrote first."""
        # Runs leave the cache until they are saved, so that a failure leaves no unsaved state.
        runs = {id: run for id in batch if (run := self.cache.pop(id, None))}
        try:
            await self._load(runs, batch, conflicted)
            known = await read_conditions(self.journal, runs, batch, self._serving_since)
            changed = [
                run for id, run in runs.items() if await self._apply(run, batch[id], known[id])
            ]
            conflicts = await self.journal.append(self._type, changed, self._retention)
            for run in changed:
                if run.id not in conflicts:
                    if run.position and any(map(events.begins_again, run.unsaved)):
                        with suppress(PyMongoError):  # It is set again before any entry is deleted.
                            await self.journal.set_base(run.id, run.token, run.position)
                    self._after_save(run, batch[run.id])
            for id in runs.keys() - conflicts:
                self.cache.keep(runs.pop(id))
            return conflicts
        finally:
            for run in runs.values():
                run.close()

    async def _load(
        self, runs: dict[str, Run], batch: dict[str, list[IncomingEvent]], conflicted: bool
    ) -> None:
        """Bring `runs` up to date from the journal, and add the missing ones.

        A run that accepts all its events is not read. If it was stale, its write will conflict.
        """
        for id in [id for id, run in runs.items() if run.history.finish]:
            if any(incoming.token != runs[id].token for incoming in batch[id]):
                runs.pop(id).close()  # it may have expired, and another run may have its id
        stale = [
            run
            for run in runs.values()
            if run.contended or not all(_is_expected(run, incoming) for incoming in batch[run.id])
        ]
        missing = []
        for id in batch.keys() - runs.keys():
            if conflicted or not all(isinstance(each.event, events.Started) for each in batch[id]):
                missing.append(id)
            else:
                runs[id] = self._new_run(id)
        firsts = await self.journal.first_entries(missing)
        heads: dict[str, list[Document]] = {}
        for id in missing:
            first = firsts.get(id)
            if first is None:
                runs[id] = self._new_run(id)
            elif first["type"] != self._type:
                for incoming in batch[id]:
                    self._refuse(incoming, f"the id {id!r} belongs to a run of {first['type']}")
            else:
                runs[id] = run = self._new_run(id, first["token"])
                run.contended = conflicted
                run.position = first.get("base", 0)
                heads[id] = [] if run.position else [first]
                stale.append(run)
        tails = await self.journal.entries_from({run.token: run.position or 1 for run in stale})
        for run in stale:
            try:
                await self._load_entries(run, heads.get(run.id, []) + tails[run.token])
            except LaterFormatError as error:  # fail only this run's events, not the batch
                runs.pop(run.id).close()
                for incoming in batch[run.id]:
                    incoming.task.fail(error)

    def _new_run(self, id: str, token: str | None = None) -> Run:
        token = token or new_id()[:20]
        return Run(id, token, self._workflow._new_execution, self.journal.blobs.get)

    async def _load_entries(self, run: Run, entries: list[Document]) -> None:
        for entry in entries:
            run.load(transitions := await self.journal.transitions_in(run.id, entry))
            run.forget_before(transitions)
            run.position += 1
            run.size += len(entry.get("moves", ""))

    async def _apply(self, run: Run, batch: list[IncomingEvent], conditions: Conditions) -> bool:
        """Apply a run's events, and return whether it needs a new journal entry."""
        is_changed, sequencer = False, Sequencer(run, conditions)
        if run.position == 0:  # other events may have overtaken its start
            batch = sorted(batch, key=lambda each: not isinstance(each.event, events.Started))
        for incoming in {incoming.cause: incoming for incoming in batch}.values():
            if incoming.cause in run.history.by_cause:
                is_changed = True  # a new entry, even if empty, proves that the last is durable
            elif _is_expected(run, incoming):
                is_changed = True  # only a write shows whether this copy of the run is stale
                await sequencer.admit(events.Held(incoming.cause, incoming.at, incoming.event))
            else:
                self._handle_unexpected(run, incoming)
        await sequencer.finish()
        if run.blobs:
            await self._store_blobs(run)
        return is_changed

    async def _store_blobs(self, run: Run) -> None:
        for id, key in {(id, each.blob) for id, each in messages.values_to_send(run) if each.blob}:
            if key in run.blobs:
                await self.journal.blobs.put(id, key, run.blobs[key])
        run.blobs = {}

    def _after_save(self, run: Run, batch: list[IncomingEvent]) -> None:
        new = set(map(id, run.unsaved))
        for incoming in {incoming.cause: incoming for incoming in batch}.values():
            for transition in run.history.by_cause.get(incoming.cause, ()):
                again = id(transition) not in new
                for outgoing in messages.sent_by(self._type, run, transition, again):
                    self._send(incoming.task, outgoing)
        if notification := messages.finish_notification(run):
            self._background.start(self._notify(notification))
        run.log_failure(self._workflow.logger)
        run.forget_before(run.unsaved)
        run.position += 1
        run.unsaved = []

    async def _notify(self, notification: OutgoingMessage) -> None:
        with suppress(WarrenerError):  # the client also polls the journal
            await self._transport.publish(*notification)

    def _handle_unexpected(self, run: Run, incoming: IncomingEvent) -> None:
        """Most such events are duplicates or come too late, and are ignored."""
        if isinstance(incoming.event, events.Started | events.Adopted):
            if incoming.event.parent not in (None, run.history.parent):
                self._refuse(incoming, f"the id {run.id!r} belongs to another run, or has expired")
        elif run.history.state == "pending" and incoming.is_request:
            incoming.task.fail(UnknownRunError(run.id))  # retried, as its start may be on its way

    def _refuse(self, incoming: IncomingEvent, reason: str) -> None:
        """Fail the step of the parent that sent the event, or stash a client's request."""
        if parent := getattr(incoming.event, "parent", None):
            failure = events.Finish("failed", error=reason)
            self._send(incoming.task, messages.reply_to_parent(parent, failure, time.time()))
        elif incoming.is_request:
            incoming.task.fail(NonCriticalError(reason))

    def _send(self, task: Task[Any], outgoing: OutgoingMessage) -> None:
        task.send(outgoing.message.id or "", self._transport.publish(*outgoing))


def _is_expected(run: Run, incoming: IncomingEvent) -> bool:
    return (
        incoming.token in (None, run.token)
        and incoming.cause not in run.history.by_cause
        and run.is_news(incoming.event)
    )
