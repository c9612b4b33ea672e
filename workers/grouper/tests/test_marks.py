import asyncio
import itertools
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.events import PROJECT, event
from warrener import WarrenerError
from warrener.db import Mongo
from warrener.tracking import admin
from warrener.tracking.projects import Project


class Error:
    """One error, as a person marks it and an application sends it."""

    def __init__(self, tracker, grouper, db):
        self.tracker, self.grouper, self.db = tracker, grouper, db

    async def occurs(self, *payloads, age=0):
        """Return what the notifier is told, or None."""
        now = int(time.time()) - age
        await self.tracker.store(
            self.grouper, [event(timestamp=now, **p) for p in payloads or [{}]]
        )
        return next(iter(await self.tracker.notices()), None)

    async def group(self):
        id = str(self.document()["_id"])
        return await admin.choose_group(self.db, [Project(PROJECT)], id)

    async def status(self):
        return (await self.group()).status

    async def mark(self, mark, **terms):
        await admin.mark_group(self.db, await self.group(), mark, **terms)

    def document(self):
        return self.tracker.stored().groups[0]

    def update(self, change):
        self.tracker.collection("events").update_one({}, change)


@pytest.fixture
async def error(tracker):
    tracker.set_project()
    async with Mongo(tracker.env) as db:
        yield Error(tracker, await tracker.grouper(), db)


async def test_a_resolved_error_that_recurs_at_once_is_one_regression_each_time(error):
    await error.occurs()
    for _ in range(2):
        await error.mark("resolved")
        assert list(error.document()["marks"]) == ["resolved"]
        assert error.document()["marks"]["resolved"] == pytest.approx(time.time(), abs=600)

        assert (await error.occurs({}, {}))["comeback"] == "regressed"
        assert (await error.status(), error.document()["marks"]) == ("regressed", {})
        assert "comeback" not in await error.occurs()
    await error.mark(None)
    assert await error.status() == "open"


async def test_an_event_that_waited_in_a_queue_is_no_regression(error):
    await error.occurs(age=90)
    await error.mark("resolved")
    assert await error.occurs(age=60) is None
    assert await error.status() == "resolved"


async def test_only_a_later_release_regresses_an_error_resolved_from_the_next(error):
    await error.occurs({"release": "shop@1.9"}, {"release": "shop@1.10"}, {"release": "abc"})
    await error.occurs({"title": "Another", "release": "shop@2.0"}, age=60)
    await error.mark("resolved", next_release=True)

    for release in ("shop@1.10", "shop@1.9", "shop@1.2", "abc", "shop@2.0", None):
        assert await error.occurs({"release": release}, age=-5) is None, release
    assert (await error.group()).terms == "from the next release"
    assert await error.status() == "resolved"
    assert (await error.occurs({"release": "shop@1.11"}))["comeback"] == "regressed"


async def test_an_error_ignored_for_a_count_alerts_at_the_last_of_it(error):
    await error.occurs()
    await error.mark("ignored", count=3)
    assert await error.occurs({}, {}) is None
    assert await error.status() == "ignored"
    assert (await error.occurs())["comeback"] == "unignored"
    assert (await error.status(), error.document()["marks"]) == ("open", {})


async def test_an_error_ignored_until_a_time_alerts_when_it_next_occurs(error):
    await error.occurs()
    await error.mark("ignored", until=datetime.now(UTC) + timedelta(hours=1))
    assert await error.occurs() is None

    error.update({"$inc": {"markTerms.until": -3600}})
    assert await error.status() == "open"
    assert (await error.occurs())["comeback"] == "unignored"


async def test_terms_do_not_outlive_a_mark_that_hawks_api_sets_anew(error):
    await error.occurs()
    await error.mark("ignored", count=1)
    error.update({"$set": {"marks.ignored": time.time() + 0.5}})
    assert await error.occurs() is None
    assert await error.status() == "ignored"


@pytest.mark.parametrize(("marked_ago", "comeback"), [(30, "regressed"), (90, None)])
async def test_an_older_mark_alerts_unless_the_error_had_already_recurred(
    error, marked_ago, comeback
):
    await error.occurs(age=60)
    error.update({"$set": {"marks": {"resolved": int(time.time()) - marked_ago, "starred": 1}}})
    assert (await error.occurs()).get("comeback") == comeback
    assert (await error.status(), error.document()["marks"]) == ("regressed", {"starred": 1})


async def test_an_error_is_new_once_in_each_environment_and_again_after_a_regression(error):
    staging, production = {"environment": "staging"}, {"environment": "production"}
    for _ in range(2):
        assert (await error.occurs(staging))["newIn"] == ["staging"]
        both = await error.occurs(staging, production, production)
        assert both["newIn"] == ["production"]
        assert both["environments"] == {"staging": 1, "production": 2}
        assert "newIn" not in await error.occurs(staging, production)
        await error.mark("resolved")


async def test_a_group_of_an_earlier_release_is_not_new_where_it_had_occurred(error):
    await error.occurs({"environment": "staging"}, {"environment": "production"})
    error.update({"$unset": {"groupedBy": "", "environments": ""}})
    assert "newIn" not in await error.occurs({"environment": "production"})
    assert (await error.occurs({"environment": "test"}))["newIn"] == ["test"]


async def test_terms_that_cannot_be_kept_are_refused(error):
    await error.occurs()
    for mark, terms, cause in [
        ("resolved", {"next_release": True}, "name no release"),
        ("resolved", {"count": 5}, "only an ignored error"),
        ("ignored", {"count": 0}, "1 to"),
        ("ignored", {"until": datetime(2020, 1, 1, tzinfo=UTC)}, "has passed"),
    ]:
        with pytest.raises(WarrenerError, match=cause):
            await error.mark(mark, **terms)
    assert await error.status() == "open"


async def test_a_crash_after_any_write_alerts_once_and_undoes_no_later_mark(error, freezer):
    tracker, other = error.tracker, await error.tracker.grouper()
    await error.occurs()
    for writes in itertools.count(1):
        await error.mark("resolved")
        batch, ids = [event(timestamp=int(time.time()))], [f"task {writes}"]
        freezer.arm(error.grouper, writes)
        work = asyncio.create_task(tracker.store(error.grouper, batch, ids))
        was_frozen = await freezer.catches(work)
        await tracker.store(other, batch, ids)
        assert await error.status() == "regressed"

        await error.mark("resolved")
        freezer.thaw()
        await work
        assert await error.status() == "resolved"
        assert [update.get("comeback") for update in await tracker.notices()] == ["regressed"]
        if not was_frozen:
            break
    assert writes > 5
