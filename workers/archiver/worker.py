"""Deletes the events and releases that are past their time."""

import time
from collections import Counter

import msgspec

from warrener import Cron, SettingError, WarrenerError, Worker
from warrener.stores.outages import is_outage
from warrener.tracking.admin.deletion import delete_remains, deleted_projects
from warrener.tracking.bundles import delete_abandoned
from warrener.tracking.projects import RETENTION_FIELD, Project, projects_collection
from warrener.tracking.senders.http import HookClient
from warrener.tracking.senders.text import counted
from warrener.tracking.source_maps import expire_source_maps
from warrener.tracking.storage import DAY, ProjectCollections, day_of, primary_events_database

from .expiry import delete_expired
from .releases import delete_old_releases

_NIGHTLY = "0 3 * * *"
_SCHEDULED = {"scheduled": True}


class Archiver(Worker[bool]):
    type = "cron-tasks/archiver"
    exchange = "cron-tasks"
    time_limit = 25 * 60  # after 30 minutes RabbitMQ takes a task back

    def decode(self, body: bytes) -> bool:
        """Any message starts a sweep. Return whether it is one that our own schedule sent."""
        return body == msgspec.json.encode(_SCHEDULED)

    async def setup(self) -> None:
        self._days = self.env.integer("MAX_DAYS_NUMBER", 30, minimum=1)
        self._has_days = bool(self.env.get("MAX_DAYS_NUMBER", "").strip())
        self.schedule = self._chosen_schedule()
        self._report_url = None
        if self.env.get("REPORT_NOTIFY_URL", "").strip():
            self._report_url = self.env.url("REPORT_NOTIFY_URL", ("http", "https"))
        self._events = primary_events_database(self.db)
        self._http = HookClient(self.env)

    async def teardown(self) -> None:
        await self._http.aclose()

    async def handle(self, is_scheduled: bool) -> None:
        # A sweep that nobody asked for deletes only where someone has said what to keep.
        default_days = self._days if self._has_days or not is_scheduled else 0
        deleted: Counter[str] = Counter()
        failed, retentions = [], set()
        for row in await projects_collection(self.db).find({}, [RETENTION_FIELD]).to_list(None):
            project = Project(str(row["_id"]), row)
            days = default_days if project.retention_days is None else project.retention_days
            try:
                if days:
                    retentions.add(days)
                    await self._sweep(project, days, deleted)
            except Exception as error:
                if is_outage(error):
                    raise
                self.logger.exception("a project was not archived", project=project.id)
                failed.append(project.id)
        for id in await deleted_projects(self.db):  # An upload may have been on its way.
            await delete_remains(self.db, id)
        await delete_abandoned(self.db)
        self.logger.info(
            "archived", **{kind: deleted[kind] for kind in ("events", "releases", "maps")}
        )
        await self._report(deleted, retentions)
        if failed:
            raise WarrenerError(f"the log says why these projects failed: {', '.join(failed)}")

    def _chosen_schedule(self) -> Cron | None:
        when = self.env.get("ARCHIVER_SCHEDULE", "").strip()
        if when.lower() == "off":
            return None
        try:
            return Cron(when or _NIGHTLY, payload=_SCHEDULED)
        except ValueError as error:
            raise SettingError(f"ARCHIVER_SCHEDULE: {error}") from None

    async def _sweep(self, project: Project, days: int, deleted: Counter[str]) -> None:
        # Whole days expire, so that a daily row and its repetitions go together.
        cutoff = max(day_of(time.time()) - days * DAY, 0)
        stored = ProjectCollections(self._events, project.id)
        async for count in delete_expired(stored, cutoff):
            if count:
                deleted["events"] += count
                await projects_collection(self.db).update_one(
                    {"_id": project.document["_id"]}, {"$inc": {"archivedEventsCount": count}}
                )
        deleted["releases"] += await delete_old_releases(self.db, project.id, cutoff)
        deleted["maps"] += await expire_source_maps(self.db, project.id, cutoff)

    async def _report(self, deleted: Counter[str], retentions: set[int]) -> None:
        if self._report_url is None:
            return
        age = f" older than {counted(min(retentions), 'day')}" if retentions else ""
        message = (
            f"The archiver deleted {counted(deleted['events'], 'event')} and "
            f"{counted(deleted['releases'], 'release')}{age}."
        )
        try:
            await self._http.post(self._report_url, trusted=True, data={"message": message})
        except WarrenerError as error:  # a second sweep would have nothing left to report
            self.logger.warning("the report to REPORT_NOTIFY_URL failed", reason=str(error))
