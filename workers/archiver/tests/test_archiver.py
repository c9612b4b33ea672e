import time
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from bson import ObjectId

from tests.senders.support import SECRET_PATH
from warrener.tracking.storage import DAY, day_of
from warrener.tracking.writing.writer import PlanWriter
from workers.archiver import Archiver, expiry
from workers.grouper import GrouperWorker


@pytest.fixture
def group(tracker, redis_url):
    """Has the real grouper store an event for each `(title, age in days)`."""

    async def group(*occurrences):
        events = [
            {
                "projectId": tracker.project_id,
                "catcherType": "errors/python",
                "payload": {"title": title, "user": {"id": "1"}},
                "timestamp": int(time.time() - days * DAY),
            }
            for title, days in occurrences
        ]
        await tracker.run(GrouperWorker, *events, EVENT_SECRET="secret", REDIS_URL=redis_url)

    return group


async def stored(tracker, kind):
    return await tracker.collection(kind).find().to_list(None)


async def test_what_expired_is_deleted_and_counted(tracker, group, receiver, monkeypatch):
    monkeypatch.setattr(expiry, "CHUNK", 2)
    await group(
        *[("Over", 40)] * 3, ("Once", 31), ("On", 40), ("On", 35), ("On", 29.99), ("New", 0)
    )
    anothers = {"projectId": "another", "groupId": ObjectId(), "day": 0}
    await tracker.db.affectedUsers.insert_one(anothers)
    await tracker.run(Archiver, b"", REPORT_NOTIFY_URL=receiver.url(), WEBHOOK_ALLOWED_HOSTS="")

    assert await tracker.db.affectedUsers.find_one({"projectId": "another"}) == anothers
    groups = await stored(tracker, "events")
    assert {each["payload"]["title"]: each["totalCount"] for each in groups} == {"On": 3, "New": 1}
    assert len(await stored(tracker, "repetitions")) == 1
    assert len(await stored(tracker, "dailyEvents")) == 2
    users = await tracker.db.affectedUsers.find({"projectId": tracker.project_id}).to_list(None)
    assert sorted(each["groupId"] for each in users) == sorted([g["_id"] for g in groups] * 2)
    assert receiver.requests[0].form == {
        "message": "The archiver deleted 5 events and 0 releases older than 30 days."
    }
    await tracker.run(Archiver, b"\xff not JSON")
    assert (await tracker.db.projects.find_one())["archivedEventsCount"] == 5
    assert await tracker.stash_reasons(Archiver) == []


async def test_a_new_group_whose_daily_row_is_not_written_yet_stays(tracker):
    await tracker.collection("events").insert_one({"groupHash": "a", "timestamp": time.time()})
    await tracker.run(Archiver, b"")
    assert len(await stored(tracker, "events")) == 1


async def assert_todays_event_is_whole(tracker, total_count):
    [event], [row] = await stored(tracker, "events"), await stored(tracker, "dailyEvents")
    assert event["totalCount"] == total_count
    assert (row["groupHash"], row["count"]) == (event["groupHash"], 1)
    assert row["groupingTimestamp"] == day_of(time.time())
    assert len(await stored(tracker, "repetitions")) == total_count - 1


async def test_a_group_that_repeats_just_before_its_deletion_stays(tracker, group, monkeypatch):
    await group(("Boom", 40))
    present = expiry._present

    async def look_and_be_overtaken(collection, *arguments, **more):
        found = await present(collection, *arguments, **more)
        if collection.name.startswith("repetitions"):
            await group(("Boom", 0))
        return found

    monkeypatch.setattr(expiry, "_present", look_and_be_overtaken)
    await tracker.run(Archiver, b"")
    await assert_todays_event_is_whole(tracker, total_count=2)


@pytest.mark.parametrize(
    ("step", "total_count"), [("_insert_repetitions", 1), ("_count_days", 2), ("_count_groups", 2)]
)
async def test_a_sweep_between_a_groupers_writes_loses_nothing(
    tracker, group, monkeypatch, step, total_count
):
    await group(("Boom", 40))
    write = getattr(PlanWriter, step)

    async def sweep_and_write(*arguments):
        monkeypatch.undo()
        await tracker.run(Archiver, b"")
        return await write(*arguments)

    monkeypatch.setattr(PlanWriter, step, sweep_and_write)
    await group(("Boom", 0))
    await assert_todays_event_is_whole(tracker, total_count)


async def test_old_releases_go_with_their_maps_but_for_the_newest_two(tracker):
    maps = tracker.db.bucket("releases")
    for days in (0, 40, 50, 60, 70, 80):
        entry = {"_id": await maps.upload_from_stream(str(days), b"{}")}
        await tracker.db.releases.insert_one(
            {
                "_id": ObjectId.from_datetime(datetime.now(UTC) - timedelta(days)),
                "projectId": "another" if days == 80 else tracker.project_id,
                "release": str(days),
                "unlisted" if days == 70 else "files": [entry, entry],
            }
        )
    await tracker.run(Archiver, b"{}")
    kept = ["0", "40", "50", "80"]
    assert sorted(await tracker.db.releases.distinct("release")) == kept
    assert sorted(await tracker.db["releases.files"].distinct("filename")) == kept
    assert await tracker.db["releases.chunks"].count_documents({}) == len(kept)


async def test_a_damaged_project_or_a_failed_report_stops_no_other(tracker, receiver, capfd):
    receiver.answers[SECRET_PATH] = [web.Response(status=500)]
    await tracker.add_group()
    await tracker.db.projects.update_many({}, {"$set": {"archivedEventsCount": "many"}})
    tracker.project_id = str((await tracker.db.projects.insert_one({})).inserted_id)
    await tracker.add_group()
    await tracker.run(Archiver, b"", REPORT_NOTIFY_URL=receiver.url())
    assert await stored(tracker, "events") == []
    log = capfd.readouterr().err
    assert "a project was not archived" in log
    assert "answered 500" in log
    assert SECRET_PATH not in log
