"""Turns a batch of news into journal entries, and then into messages.

A message is acknowledged only after what it caused is both recorded and sent. If the process
dies in between, the message comes back, is found in the journal, and the sending is repeated.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from warrener._util.background import Background
from warrener.db import Document
from warrener.errors import InvalidTaskError, NonCriticalError, WarrenerError
from warrener.protocol.message import check_id, new_id
from warrener.runtime.failures import describe
from warrener.task import Task
from warrener.transports import Transport
from warrener.workflows import events, mail
from warrener.workflows.blobs import read_any
from warrener.workflows.cache import RunCache
from warrener.workflows.errors import LaterFormatError, UnknownRunError
from warrener.workflows.journal import Journal, insert_new, start_request
from warrener.workflows.mail import Letter, News
from warrener.workflows.retention import delete_expired
from warrener.workflows.run import Run
from warrener.workflows.stashed import StashWatch
from warrener.workflows.steps.protocol import RUN

if TYPE_CHECKING:
    from warrener.workflows.workflow import Workflow

_IDLE = 30  # seconds for which a run that hears nothing stays in memory
_LONGEST_RETENTION = 100 * 365 * 86400


class Engine:
    def __init__(self, workflow: Workflow[Any], transport: Transport) -> None:
        env = workflow.env
        self.journal = Journal(workflow.db)
        self._workflow = workflow
        self._type = workflow.type
        self._transport = transport
        retention = env.number("WORKFLOW_RETENTION", workflow.retention, minimum=1)
        self._retention = min(retention, _LONGEST_RETENTION)
        # No copy of a run may outlast its journal, or it could write on as if nothing had ended.
        idle = min(_IDLE, retention / 2)
        self.cache = RunCache(env.integer("WORKFLOW_CACHE_MB", 128, minimum=1) * 2**20, idle)
        self._writing = asyncio.Lock()  # one batch is recorded while the last one is sent
        self._stash = StashWatch(transport, self._type, self._retention, self._read)
        self._chores = Background()
        self._chores.start(self._tidy_forever())

    async def handle(self, tasks: list[Task[Any]]) -> None:
        inbox: dict[str, list[News]] = {}
        requests = []
        for task in tasks:
            try:
                if RUN not in task.message.headers:
                    requests.append(await self._start_from(task))
                elif rest := task.message.number(mail.REST):
                    self._send(task, mail.after(rest / 1000, self._type, task.message))
                else:
                    news = self._read(task)
                    inbox.setdefault(news.run, []).append(news)
            except InvalidTaskError as error:
                task.fail(error)
        await insert_new(self.journal.requests, requests)
        async with self._writing:
            contested = False
            while inbox:
                inbox = {id: inbox[id] for id in await self._record(inbox, contested)}
                contested = True

    async def close(self) -> None:
        await self._chores.finish()
        self.cache.close()

    async def _tidy_forever(self) -> None:
        chores: dict[str, Callable[[], Awaitable[None]]] = {
            "look in the stash": self._stash.tell_runs,
            "delete old runs": partial(delete_expired, self.journal),
        }
        while True:
            await asyncio.sleep(self.cache.ttl / 2)
            self.cache.expire()
            for name, chore in chores.items():
                try:
                    await chore()
                except Exception as error:
                    self._workflow.logger.warning(f"cannot {name} yet", reason=describe(error))

    def _read(self, task: Task[Any]) -> News:
        news, limit = mail.read(task), self._workflow.run_time_limit
        if limit and isinstance(news.event, events.Started) and not news.event.time_limit:
            return news._replace(event=replace(news.event, time_limit=limit))
        return news

    async def _start_from(self, task: Task[Any]) -> Document:
        """Do with an ordinary task what a client's `start` does. The run takes the task's id."""
        id = task.value = check_id(task.id or new_id())
        input = await self.journal.blobs.save(id, read_any(task.message.body))
        self._send(task, mail.tell(self._type, id, events.Started(input)))
        return start_request(self._type, id)

    async def _record(self, inbox: dict[str, list[News]], contested: bool) -> set[str]:
        """Returns the ids of the runs that another process wrote first."""
        # Out of the cache while they are ahead of the journal: a failure must leave none there.
        runs = {id: run for id in inbox if (run := self.cache.pop(id, None))}
        try:
            await self._load(runs, inbox, contested)
            changed = [run for run in runs.values() if await self._take(run, inbox[run.id])]
            lost = await self.journal.append(self._type, changed, self._retention)
            for run in changed:
                if run.id not in lost:
                    self._saved(run, inbox[run.id])
            for id in runs.keys() - lost:
                self.cache.keep(runs.pop(id))
            return lost
        finally:
            for run in runs.values():
                run.close()

    async def _load(
        self, runs: dict[str, Run], inbox: dict[str, list[News]], contested: bool
    ) -> None:
        """Bring `runs` up to date, except where a refused write would show that they were not."""
        for id in [id for id, run in runs.items() if run.history.finish]:
            if any(news.token != runs[id].token for news in inbox[id]):
                runs.pop(id).close()  # it may have expired, and left its id to another
        behind = [
            run
            for run in runs.values()
            if run.shared or not all(_is_expected(run, news) for news in inbox[run.id])
        ]
        missing = []
        for id in inbox.keys() - runs.keys():
            if contested or not all(isinstance(n.event, events.Started) for n in inbox[id]):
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
                for news in inbox[id]:
                    self._refuse(news, f"the id {id!r} belongs to a run of {first['type']}")
            else:
                runs[id] = run = self._new_run(id, first["token"])
                run.shared = contested
                heads[id] = [first]
                behind.append(run)
        tails = await self.journal.entries_from({run.token: run.position or 1 for run in behind})
        for run in behind:
            try:
                await self._learn(run, heads.get(run.id, []) + tails[run.token])
            except LaterFormatError as error:  # or the whole batch would wait with it
                runs.pop(run.id).close()
                for news in inbox[run.id]:
                    news.task.fail(error)

    def _new_run(self, id: str, token: str | None = None) -> Run:
        return Run(id, token or new_id()[:20], self._workflow.execution, self.journal.blobs.get)

    async def _learn(self, run: Run, entries: list[Document]) -> None:
        for entry in entries:
            run.learn(await self.journal.moves_in(run.id, entry))
            run.position += 1
            run.weight += len(entry.get("moves", ""))

    async def _take(self, run: Run, inbox: list[News]) -> bool:
        """Returns whether the run needs a new entry."""
        repeated = False
        if run.position == 0:  # its start may have been overtaken
            inbox = sorted(inbox, key=lambda news: not isinstance(news.event, events.Started))
        for news in inbox:
            if news.cause in run.history.by_cause:
                repeated = True  # an entry, even an empty one, proves that the last is on disk
            elif _is_expected(run, news):
                await run.take(news.event, news.cause)
            else:
                self._turn_away(run, news)
        if run.blobs:
            await self._store_blobs(run)
        return repeated or bool(run.unsaved)

    async def _store_blobs(self, run: Run) -> None:
        sent = (each for move in run.unsaved for each in mail.blobs_for(run, move))
        for id, key in {(id, value.blob) for id, value in sent if value.blob}:
            if key in run.blobs:
                await self.journal.blobs.put(id, key, run.blobs[key])
        run.blobs = {}

    def _saved(self, run: Run, inbox: list[News]) -> None:
        new = set(map(id, run.unsaved))
        for news in {news.cause: news for news in inbox}.values():
            for move in run.history.by_cause.get(news.cause, ()):
                for letter in mail.letters_for(self._type, run, move, again=id(move) not in new):
                    self._send(news.task, letter)
        if notice := mail.notice(run):
            self._chores.start(self._notify(notice))
        run.report(self._workflow.logger)
        run.position += 1
        run.unsaved = []

    async def _notify(self, notice: Letter) -> None:
        with suppress(WarrenerError):  # the client also asks the journal
            await self._transport.publish(*notice)

    def _turn_away(self, run: Run, news: News) -> None:
        """Mostly it is a duplicate, or too late, and nobody need know."""
        if isinstance(news.event, events.Started | events.Adopted):
            if news.event.parent not in (None, run.history.parent):
                self._refuse(news, f"the id {run.id!r} belongs to another run, or has expired")
        elif run.history.state == "pending" and news.is_request:
            news.task.fail(UnknownRunError(run.id))  # tried again: its start may be on its way

    def _refuse(self, news: News, reason: str) -> None:
        if parent := getattr(news.event, "parent", None):
            self._send(news.task, mail.answer(parent, events.Finish("failed", error=reason)))
        elif news.is_request:
            news.task.fail(NonCriticalError(reason))

    def _send(self, task: Task[Any], letter: Letter) -> None:
        task.send(letter.message.id or "", self._transport.publish(*letter))


def _is_expected(run: Run, news: News) -> bool:
    return (
        news.token in (None, run.token)
        and news.cause not in run.history.by_cause
        and run.wants(news.event)
    )
