"""Applies each project's alert rules to what the grouper reports."""

from hashlib import blake2b
from typing import Annotated

import msgspec
from cachetools import TTLCache

from warrener import BatchWorker, Task
from warrener.protocol.message import new_id
from warrener.tracking.events import GroupActivity, ProjectId
from warrener.tracking.projects import Project, find_projects
from warrener.tracking.senders.messages import Alert, Occurrences

from . import windows
from .rules import Rule, read_rule

RULES_SECONDS = 2  # how long a changed rule can go unnoticed


class Activity(GroupActivity, rename="camel"):
    count: Annotated[int, msgspec.Meta(ge=1, le=10**12)] = 0
    """0 when it was not sent, which tells Hawk's grouper from ours."""


class Report(msgspec.Struct, rename="camel"):
    project_id: ProjectId
    event: Activity

    def __post_init__(self) -> None:
        self.project_id = self.project_id.lower()


class Notifier(BatchWorker[Report]):
    type = "notifier"
    batch_size = 500
    simultaneous_tasks = 2

    async def setup(self) -> None:
        self._rules: TTLCache[str, list[Rule]] = TTLCache(10_000, RULES_SECONDS)
        self._complaints: set[tuple[str, str]] = set()

    async def handle_batch(self, tasks: list[Task[Report]]) -> None:
        rules = await self._rules_for([task.payload for task in tasks])
        tallies, counted = [], []
        for task in tasks:
            project_id, event = task.payload.project_id, task.payload.event
            key = _key_of(task)
            for rule in rules[project_id]:
                if not rule.covers(event.title):
                    continue
                if rule.counts:
                    occurrences = event.count or 1
                    tallies.append(
                        windows.Tally(project_id, rule, event.group_hash, key, occurrences)
                    )
                    counted.append(task)
                elif event.is_new:
                    self._alert(task, key, rule)
        for index in await windows.count(self.redis, tallies):
            self._alert(counted[index], tallies[index].message_key, tallies[index].rule)

    def _alert(self, task: Task[Report], key: str, rule: Rule) -> None:
        """Sent again, an alert has the same id, and the senders deliver an id once."""
        event = task.payload.event
        entry = Occurrences(event.group_hash, repetition_id=event.repetition_id)
        message = {"type": "event", "payload": Alert(task.payload.project_id, rule.id, [entry])}
        for queue in rule.queues:
            _ = self.add_task(queue, message, id=_digest(key, rule.id, queue), parent=task)

    async def _rules_for(self, reports: list[Report]) -> dict[str, list[Rule]]:
        # A group is new only once, so it gets the rules as they are at this moment.
        fresh = {report.project_id for report in reports if report.event.is_new}
        wanted = {report.project_id for report in reports}
        rules = {id: kept for id in wanted - fresh if (kept := self._rules.get(id)) is not None}
        if missing := wanted - rules.keys():
            projects = await find_projects(self.db, missing)
            for id in missing:
                rules[id] = self._rules[id] = self._read_rules(projects.get(id) or Project(id))
        return rules

    def _read_rules(self, project: Project) -> list[Rule]:
        rules = []
        for document in project.enabled_rules:
            try:
                rules.append(read_rule(document))
            except msgspec.ValidationError as error:
                id, reason = str(document.get("_id")), str(error)
                if (id, reason) not in self._complaints:
                    self._complaints.add((id, reason))
                    self.logger.warning("rule skipped", project=project.id, rule=id, reason=reason)
        return rules


def _key_of(task: Task[Report]) -> str:
    """What stays the same when a message comes again."""
    event = task.payload.event
    if not event.count and (event.is_new or event.repetition_id):
        # Hawk's has no id, or gains one on its way round. But it names its one occurrence.
        identity = event.repetition_id or "first"
    else:
        identity = task.id or new_id()
    return _digest(task.payload.project_id, event.group_hash, identity)


def _digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=16).hexdigest()
