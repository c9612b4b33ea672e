import time

import pytest

from tests.support.waiting import eventually
from warrener import SettingError
from warrener.tracking.storage import DAY
from workers.archiver import Archiver


@pytest.mark.parametrize(
    ("settings", "schedule"),
    [
        ({}, "0 3 * * *"),
        ({"MAX_DAYS_NUMBER": "30", "ARCHIVER_SCHEDULE": "15 * * * *"}, "15 * * * *"),
        ({"MAX_DAYS_NUMBER": "30", "ARCHIVER_SCHEDULE": "Off"}, None),
    ],
)
async def test_it_sweeps_nightly_unless_told_otherwise(
    async_sandbox, mongo_url, settings, schedule
):
    archiver = async_sandbox.add(Archiver, env={"MONGO_URL": mongo_url, **settings})

    await async_sandbox.run()

    assert (archiver.schedule and archiver.schedule.expression) == schedule


async def test_a_schedule_that_cannot_be_kept_is_refused(async_sandbox):
    async_sandbox.add(Archiver, env={"ARCHIVER_SCHEDULE": "daily"})

    with pytest.raises(SettingError, match=r"ARCHIVER_SCHEDULE.*'daily' is not a cron"):
        await async_sandbox.run()


@pytest.mark.parametrize(
    ("own_days", "setting", "kept"),
    [
        (None, "7", [1]),
        (None, "", [1, 9, 60, 400]),
        (90, "", [1, 9, 60]),
        (90, "7", [1, 9, 60]),
        (0, "7", [1, 9, 60, 400]),
    ],
)
async def test_a_scheduled_sweep_keeps_the_projects_own_days_or_else_the_settings(
    tracker, redis_url, own_days, setting, kept
):
    await tracker.db.projects.update_one({}, {"$set": {"retentionDays": own_days}})
    events = tracker.collection("events")
    for days in (1, 9, 60, 400):
        await events.insert_one({"groupHash": str(days), "timestamp": time.time() - days * DAY})
    each_second = {"MAX_DAYS_NUMBER": setting, "ARCHIVER_SCHEDULE": "* * * * * *"}

    async with tracker.worker(Archiver, REDIS_URL=redis_url, **each_second) as archiver:
        await eventually(lambda: archiver.settled, timeout=60)

    assert sorted(map(int, await events.distinct("groupHash"))) == kept
