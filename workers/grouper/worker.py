"""Takes a batch of events, and stores each project's events under that project's lease."""

import asyncio
from collections import defaultdict

from cachetools import TTLCache
from pymongo.errors import PyMongoError

from warrener import BatchWorker, CriticalError, Message, NonCriticalError, Task
from warrener.stores.outages import is_outage
from warrener.tracking.cleanup import Payload
from warrener.tracking.events import NOTIFIER, Event, GroupUpdate
from warrener.tracking.projects import Project, find_project, find_projects
from warrener.tracking.storage import (
    LEASES,
    USERS,
    ProjectCollections,
    ensure_indexes_or_warn,
    primary_events_database,
)
from warrener.tracking.writing.lease import LeaseStore, ProjectLease
from warrener.tracking.writing.plan import WritePlan
from warrener.tracking.writing.users import AffectedUsers
from warrener.tracking.writing.writer import PlanWriter

from .chart import Chart
from .first_payloads import FirstPayloads
from .occurrence import Occurrence
from .patterns import PatternGrouper
from .planner import Planner
from .title_groups import TitleGroups

PROJECTS_AT_ONCE = 64
MAX_STALLED_PLANS = 3  # before the tasks go back to the queue


class GrouperWorker(BatchWorker[Event[Payload]]):
    """Groups events and counts each once. docs/grouper.md explains how."""

    type = "grouper"
    batch_size = 2000

    async def setup(self) -> None:
        self._secret = self.env.require("EVENT_SECRET").encode()
        self._database = primary_events_database(self.db)
        self._indexed: TTLCache[str, bool] = TTLCache(maxsize=100_000, ttl=3600)
        self._slots = asyncio.Semaphore(PROJECTS_AT_ONCE)
        self._first_payloads = FirstPayloads()
        self._title_groups = TitleGroups()
        self._leases = LeaseStore(self._database[LEASES])
        self._users = AffectedUsers(self._database[USERS])
        self._patterns = PatternGrouper(self.logger)
        self._chart = Chart(self.redis, self.logger)

    async def teardown(self) -> None:
        await asyncio.gather(self._chart.close(), self._leases.close(), self._users.close())

    async def handle_batch(self, tasks: list[Task[Event[Payload]]]) -> None:
        by_project: dict[str, list[Occurrence]] = defaultdict(list)
        for task in tasks:
            try:
                occurrence = Occurrence.of(task, self._secret)
            except Exception as error:
                task.fail(error)
            else:
                by_project[task.payload.project_id.lower()].append(occurrence)
        try:
            projects = await find_projects(self.db, by_project)
        except PyMongoError as error:
            raise _as_retryable(error) from None
        await asyncio.gather(
            *(self._store(projects.get(id, Project(id)), each) for id, each in by_project.items())
        )

    async def _store(self, project: Project, waiting: list[Occurrence]) -> None:
        """Fail tasks instead of raising, which would repeat other projects' tasks that lack ids."""
        collections = ProjectCollections(self._database, project.id)
        stalled = 0
        try:
            async with self._slots:
                await self._ensure_indexes(project, collections)
                while waiting:
                    settled = await self._run_plan(project, collections, waiting)
                    stalled = 0 if settled else stalled + 1
                    if stalled == MAX_STALLED_PLANS:
                        raise CriticalError("the project's groups keep changing under the grouper")
                    waiting = _settle(waiting, settled)
        except Exception as error:
            failure = _as_retryable(error) if isinstance(error, PyMongoError) else error
            for occurrence in waiting:
                occurrence.task.fail(failure)

    async def _run_plan(
        self, project: Project, collections: ProjectCollections, waiting: list[Occurrence]
    ) -> dict[str, str | None]:
        """Run one plan. Return the task keys that it settled, with the reason for any refusal."""
        settled: dict[str, str | None] = {}
        async with ProjectLease(self._leases, project.id) as lease:
            if lease.was_deleted and not await find_project(self.db, project.id):
                await collections.drop()  # Making sure of its indexes may have made them again.
                return dict.fromkeys(each.key for each in waiting)
            if (plan := lease.unfinished_plan) is None:
                for occurrence in waiting:
                    occurrence.assign_by_rule(project.groups_by_title)
                await self._patterns.assign(project, collections.events, waiting)
                planner = Planner(
                    project, collections, self._first_payloads, self._title_groups, self._users
                )
                plan = await planner.plan(waiting, lease.next_sequence)
                settled |= planner.settled
                if plan.groups and not await lease.commit(plan):
                    return settled
            writer = PlanWriter(collections, self._users, self.logger)
            written = await writer.write(plan)
            await self._notify(project, written)
            await lease.finish()
            if lease.unfinished_plan is None:  # otherwise its author may still add it
                self._chart.add(project.id, len(written.keys()))
        return settled | writer.refused | dict.fromkeys(written.keys())

    async def _notify(self, project: Project, plan: WritePlan) -> None:
        """The ids come from the plan, so the notifier can recognise a plan that ran twice."""
        parent = Task(None, Message(b""))  # keeps a failure from failing the whole batch
        for group in plan.groups:
            if group.notify:
                update = GroupUpdate(project.id, group.activity())
                id = f"{project.id}:{plan.sequence}:{group.id.hex()}"
                _ = self.add_task(NOTIFIER, update, id=id, parent=parent)
        await parent.confirmed()
        if parent.error:
            raise CriticalError(f"cannot tell the notifier: {parent.error}")

    async def _ensure_indexes(self, project: Project, collections: ProjectCollections) -> None:
        if project.id not in self._indexed:
            await asyncio.gather(*(ensure_indexes_or_warn(c, self.logger) for c in collections))
            self._indexed[project.id] = True


def _settle(occurrences: list[Occurrence], settled: dict[str, str | None]) -> list[Occurrence]:
    """Fail those that were refused, and return those that still wait."""
    for occurrence in occurrences:
        if reason := settled.get(occurrence.key):
            occurrence.task.fail(NonCriticalError(reason))
    return [occurrence for occurrence in occurrences if occurrence.key not in settled]


def _as_retryable(error: PyMongoError) -> Exception:
    """Retry on any MongoDB error: a full disk or a missing permission is not the events' fault."""
    return error if is_outage(error) else CriticalError(f"MongoDB failed: {str(error)[:300]}")
