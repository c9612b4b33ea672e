"""Applies each project's alert rules to what the grouper reports."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from hashlib import blake2b
from typing import Annotated

import msgspec
from cachetools import TTLCache

from warrener import BatchWorker, Task
from warrener.protocol.message import new_id
from warrener.tracking.events import GroupActivity, HexId
from warrener.tracking.projects import Project, find_projects
from warrener.tracking.sender_tasks import Alert, AlertedGroup
from warrener.tracking.storage import (
    WAITING_ALERTS,
    ProjectCollections,
    ensure_indexes_or_warn,
    primary_events_database,
)

from . import windows
from .digests import Digest
from .rules import AlertRule, read_rule
from .windows import Increment

RULES_TTL = 2  # how long a changed rule can go unnoticed


class IncomingActivity(GroupActivity, rename="camel"):
    count: Annotated[int, msgspec.Meta(ge=1, le=10**12)] = 0
    """0 if the field is absent, which means that Hawk's grouper sent the message."""


class IncomingUpdate(msgspec.Struct, rename="camel"):
    project_id: HexId
    event: IncomingActivity

    def __post_init__(self) -> None:
        self.project_id = self.project_id.lower()


class Notifier(BatchWorker[IncomingUpdate]):
    type = "notifier"
    batch_size = 500
    simultaneous_tasks = 2

    async def setup(self) -> None:
        self._quiet_seconds = self.env.number("DIGEST_SECONDS", 3, minimum=0)
        self._database = primary_events_database(self.db)
        self._is_indexed = False
        self._rules: TTLCache[str, list[AlertRule]] = TTLCache(10_000, RULES_TTL)
        self._warned: set[tuple[str, str]] = set()

    async def handle_batch(self, tasks: list[Task[IncomingUpdate]]) -> None:
        rules = await self._rules_for([task.payload for task in tasks])
        increments, counted = [], []
        news: dict[tuple[str, int], list[Task[IncomingUpdate]]] = defaultdict(list)
        for task in tasks:
            project_id, event = task.payload.project_id, task.payload.event
            key = _key_of(task)
            for index, rule in enumerate(rules[project_id]):
                if not rule.matches(event.title):
                    continue
                if rule.counts:
                    if count := rule.occurrences_in(event):
                        increments.append(Increment(project_id, rule, event.group_hash, key, count))
                        counted.append(task)
                elif rule.is_news(event) and self._quiet_seconds and _has_identity(task):
                    news[project_id, index].append(task)
                elif rule.is_news(event):
                    self._alert(task, key, rule, [_alerted(task)])
        for index in await windows.count(self.redis, increments):
            task, increment = counted[index], increments[index]
            self._alert(task, increment.message_key, increment.rule, [_alerted(task)])
        await self._gather([(rules[id][index], each) for (id, index), each in news.items()])

    def _alert(
        self, task: Task[IncomingUpdate], key: str, rule: AlertRule, errors: list[AlertedGroup]
    ) -> list[Awaitable[str]]:
        """A repeated alert has the same id, and the senders deliver each id once."""
        message = {"type": "event", "payload": Alert(task.payload.project_id, rule.id, errors)}
        return [
            self.add_task(queue, message, id=_hash(key, rule.id, queue), parent=task)
            for queue in rule.queues
        ]

    async def _gather(self, news: list[tuple[AlertRule, list[Task[IncomingUpdate]]]]) -> None:
        """Add errors to their rules' digests.

        One task for each rule comes back until the digest is sent. The broker thus keeps the timer.
        """
        if news and not self._is_indexed:
            await ensure_indexes_or_warn(self._database[WAITING_ALERTS], self.logger)
            self._is_indexed = True
        waits = await asyncio.gather(*(self._gather_for(rule, tasks) for rule, tasks in news))
        for (_, tasks), wait in zip(news, waits, strict=True):
            if wait:
                _ = self.requeue(wait, task=tasks[0])

    async def _gather_for(self, rule: AlertRule, tasks: list[Task[IncomingUpdate]]) -> float:
        async def send(digest_id: str, errors: list[AlertedGroup]) -> None:
            await asyncio.gather(*self._alert(tasks[0], digest_id, rule, errors))

        project_id = tasks[0].payload.project_id
        ids = await self._ids_of_hawks_groups(project_id, [task.payload.event for task in tasks])
        errors = {
            _hash(_key_of(task), rule.id, ids.get(task.payload.event.group_hash, "")): _alerted(
                task
            )
            for task in tasks
        }
        digest = Digest(self._database, project_id, rule.id)
        await digest.add(errors)
        return await digest.send_if_due(self._quiet_seconds, send)

    async def _ids_of_hawks_groups(
        self, project_id: str, events: list[IncomingActivity]
    ) -> dict[str, str]:
        """Hawk's grouper sends the same message when a deleted error recurs. Its `_id` differs."""
        if not (hashes := [event.group_hash for event in events if not event.count]):
            return {}
        groups = ProjectCollections(self._database, project_id).events
        rows = await groups.find({"groupHash": {"$in": hashes}}, ["groupHash"]).to_list(None)
        return {row["groupHash"]: str(row["_id"]) for row in rows}

    async def _rules_for(self, updates: list[IncomingUpdate]) -> dict[str, list[AlertRule]]:
        # A group is new only once, so it gets the rules as they are at this moment.
        fresh = {update.project_id for update in updates if _is_news(update.event)}
        wanted = {update.project_id for update in updates}
        rules = {id: kept for id in wanted - fresh if (kept := self._rules.get(id)) is not None}
        if missing := wanted - rules.keys():
            projects = await find_projects(self.db, missing)
            for id in missing:
                rules[id] = self._rules[id] = self._read_rules(projects.get(id) or Project(id))
        return rules

    def _read_rules(self, project: Project) -> list[AlertRule]:
        rules = []
        for document in project.enabled_rules:
            try:
                rules.append(read_rule(document))
            except msgspec.ValidationError as error:
                id, reason = str(document.get("_id")), str(error)
                if (id, reason) not in self._warned:
                    self._warned.add((id, reason))
                    self.logger.warning("rule skipped", project=project.id, rule=id, reason=reason)
        return rules


def _is_news(event: GroupActivity) -> bool:
    return event.is_new or bool(event.comeback or event.new_in)


def _alerted(task: Task[IncomingUpdate]) -> AlertedGroup:
    event = task.payload.event
    return AlertedGroup(event.group_hash, 1, event.repetition_id, event.comeback)


def _names_one_occurrence(event: IncomingActivity) -> bool:
    """This identifies the messages of Hawk's grouper, which have no stable id."""
    return not event.count and (event.is_new or bool(event.repetition_id))


def _has_identity(task: Task[IncomingUpdate]) -> bool:
    return task.id is not None or _names_one_occurrence(task.payload.event)


def _key_of(task: Task[IncomingUpdate]) -> str:
    """A key that stays the same when the message is redelivered."""
    event = task.payload.event
    if _names_one_occurrence(event):
        identity = event.repetition_id or "first"
    else:
        identity = task.id or new_id()
    return _hash(task.payload.project_id, event.group_hash, identity)


def _hash(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()
