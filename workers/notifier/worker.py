"""Applies each project's alert rules to what the grouper reports."""

from hashlib import blake2b
from typing import Annotated

import msgspec
from cachetools import TTLCache

from warrener import BatchWorker, Task
from warrener.protocol.message import new_id
from warrener.tracking.events import GroupActivity, HexId
from warrener.tracking.projects import Project, find_projects
from warrener.tracking.sender_tasks import Alert, AlertedGroup

from . import windows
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
        self._rules: TTLCache[str, list[AlertRule]] = TTLCache(10_000, RULES_TTL)
        self._warned: set[tuple[str, str]] = set()

    async def handle_batch(self, tasks: list[Task[IncomingUpdate]]) -> None:
        rules = await self._rules_for([task.payload for task in tasks])
        increments, counted = [], []
        for task in tasks:
            project_id, event = task.payload.project_id, task.payload.event
            key = _key_of(task)
            for rule in rules[project_id]:
                if not rule.matches(event.title):
                    continue
                if rule.counts:
                    count = event.count or 1
                    increments.append(Increment(project_id, rule, event.group_hash, key, count))
                    counted.append(task)
                elif event.is_new:
                    self._alert(task, key, rule)
        for index in await windows.count(self.redis, increments):
            self._alert(counted[index], increments[index].message_key, increments[index].rule)

    def _alert(self, task: Task[IncomingUpdate], key: str, rule: AlertRule) -> None:
        """A repeated alert has the same id, and the senders deliver each id once."""
        event = task.payload.event
        group = AlertedGroup(event.group_hash, repetition_id=event.repetition_id)
        message = {"type": "event", "payload": Alert(task.payload.project_id, rule.id, [group])}
        for queue in rule.queues:
            _ = self.add_task(queue, message, id=_digest(key, rule.id, queue), parent=task)

    async def _rules_for(self, updates: list[IncomingUpdate]) -> dict[str, list[AlertRule]]:
        # A group is new only once, so it gets the rules as they are at this moment.
        fresh = {update.project_id for update in updates if update.event.is_new}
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


def _key_of(task: Task[IncomingUpdate]) -> str:
    """A key that stays the same when the message is redelivered."""
    event = task.payload.event
    if not event.count and (event.is_new or event.repetition_id):
        # Hawk's messages have no stable id, but each names a single occurrence.
        identity = event.repetition_id or "first"
    else:
        identity = task.id or new_id()
    return _digest(task.payload.project_id, event.group_hash, identity)


def _digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()
