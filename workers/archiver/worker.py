"""Deletes the events and releases that are past their time."""

import time
from collections import Counter

from warrener import Cron, SettingError, WarrenerError, Worker
from warrener.stores.outages import is_outage
from warrener.tracking.projects import projects_collection
from warrener.tracking.senders.http import HookClient
from warrener.tracking.senders.text import counted
from warrener.tracking.storage import DAY, ProjectCollections, day_of, primary_events_database

from .expiry import delete_expired
from .releases import delete_old_releases

_NIGHTLY = "0 3 * * *"


class Archiver(Worker[None]):
    type = "cron-tasks/archiver"
    exchange = "cron-tasks"
    time_limit = 25 * 60  # after 30 minutes RabbitMQ takes a task back

    def decode(self, body: bytes) -> None:
        """Any message starts a sweep, whatever it holds."""

    async def setup(self) -> None:
        self._days = self.env.integer("MAX_DAYS_NUMBER", 30, minimum=1)
        self.schedule = self._chosen_schedule()
        self._report_url = None
        if self.env.get("REPORT_NOTIFY_URL", "").strip():
            self._report_url = self.env.url("REPORT_NOTIFY_URL", ("http", "https"))
        self._events = primary_events_database(self.db)
        self._http = HookClient(self.env)

    async def teardown(self) -> None:
        await self._http.aclose()

    async def handle(self, task: None) -> None:
        # Whole days expire, so that a daily row and its repetitions go together.
        cutoff = max(day_of(time.time()) - self._days * DAY, 0)
        deleted: Counter[str] = Counter()
        failed = []
        for project in await projects_collection(self.db).find({}, {"_id": 1}).to_list(None):
            try:
                await self._sweep(project["_id"], cutoff, deleted)
            except Exception as error:
                if is_outage(error):
                    raise
                self.logger.exception("a project was not archived", project=str(project["_id"]))
                failed.append(str(project["_id"]))
        self.logger.info("archived", events=deleted["events"], releases=deleted["releases"])
        await self._report(deleted)
        if failed:
            raise WarrenerError(f"the log says why these projects failed: {', '.join(failed)}")

    def _chosen_schedule(self) -> Cron | None:
        """A sweep deletes data, so none starts by itself until the operator says what to keep."""
        when = self.env.get("ARCHIVER_SCHEDULE", "").strip()
        if when.lower() == "off":
            return None
        if not self.env.get("MAX_DAYS_NUMBER", "").strip():
            if when:
                raise SettingError("ARCHIVER_SCHEDULE needs MAX_DAYS_NUMBER: the days to keep.")
            self.logger.info("no sweep is scheduled, since MAX_DAYS_NUMBER is not set")
            return None
        try:
            return Cron(when or _NIGHTLY)
        except ValueError as error:
            raise SettingError(f"ARCHIVER_SCHEDULE: {error}") from None

    async def _sweep(self, project_id: object, cutoff: int, deleted: Counter[str]) -> None:
        stored = ProjectCollections(self._events, str(project_id))
        async for count in delete_expired(stored, cutoff):
            if count:
                deleted["events"] += count
                await projects_collection(self.db).update_one(
                    {"_id": project_id}, {"$inc": {"archivedEventsCount": count}}
                )
        deleted["releases"] += await delete_old_releases(self.db, str(project_id), cutoff)

    async def _report(self, deleted: Counter[str]) -> None:
        if self._report_url is None:
            return
        message = (
            f"The archiver deleted {counted(deleted['events'], 'event')} and "
            f"{counted(deleted['releases'], 'release')} older than {counted(self._days, 'day')}."
        )
        try:
            await self._http.post(self._report_url, trusted=True, data={"message": message})
        except WarrenerError as error:  # a second sweep would have nothing left to report
            self.logger.warning("the report to REPORT_NOTIFY_URL failed", reason=str(error))
