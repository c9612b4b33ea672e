import asyncio
import itertools

import pytest
from motor.motor_asyncio import AsyncIOMotorCollection

from tests.support.events import MIDNIGHT, PROJECT, event
from warrener.db import Mongo
from warrener.tracking import admin
from warrener.tracking.admin.deletion import deleted_projects
from warrener.tracking.projects import Project
from warrener.tracking.storage import DAY

SHOP = Project(PROJECT)
OTHER = "0" * 24
EVENTS = [
    event("Hers first", "ann", address="Ann Street", cart={"a": 1}),
    event("Hers first", "bob", MIDNIGHT + 1, cart={"a": 1, "b": 2}),
    event("Hers first", "ann", MIDNIGHT + 2, address="Ann Street"),
    event("Hers first", None, MIDNIGHT + DAY, cart={"a": 1}),
    event("Hers first", "ann", MIDNIGHT + 2 * DAY),
    event("His first", "bob"),
    event("His first", "ann", MIDNIGHT + 1, address="Ann Street"),
    event("Only hers", "ann"),
    event("Only hers", "ann"),
]
NOT_HERS = [each for each in EVENTS if each["payload"].get("user") != {"id": "ann"}]


@pytest.fixture
async def db(tracker):
    tracker.set_project()
    async with Mongo(tracker.env) as db:
        yield db


def everything(tracker):
    database = tracker.database
    return repr([list(database[name].find()) for name in database.list_collection_names()])


async def delete_error(db, title):
    (group,) = await admin.list_groups(db, [SHOP], search=title)
    await admin.delete_group(db, group)


@pytest.mark.parametrize("has_labels", [True, False])
async def test_a_user_is_gone_and_all_others_are_whole(tracker, db, has_labels):
    grouper = await tracker.grouper()
    await tracker.store(grouper, [*EVENTS, event(user="ann", project=OTHER)])
    await tracker.store(grouper, EVENTS[:1])  # The grouper now remembers the first payload.
    for kind in () if has_labels else ("events", "repetitions"):
        tracker.collection(kind).update_many({}, {"$unset": {"labels": ""}})

    assert await admin.delete_user(db, SHOP, "ann") == 7

    stored = tracker.stored()
    stored.assert_holds(NOT_HERS)
    assert "Ann Street" not in everything(tracker)
    assert len(stored.users) == 4
    assert {row["lastRepetitionId"] for row in stored.daily} == {None, stored.repetitions[0]["_id"]}
    assert len(tracker.stored(OTHER).groups) == 1
    await tracker.store(grouper, EVENTS[:1])
    tracker.stored().assert_holds([*NOT_HERS, EVENTS[0]])


async def test_a_user_whose_id_was_masked_is_still_found_and_deleted(tracker, db):
    ann, bob = "4111111111111111", "u-81234"  # One reads as a card, and the other is in a cookie.
    in_cookie = event("Shared", bob, cookies={"uid": bob})
    sent = [event("Shared", ann), in_cookie, event("Shared", bob), event("Shared", "eve")]
    await tracker.store(await tracker.grouper(), sent)
    assert ann not in everything(tracker)
    (tally,) = await admin.count_by(db, [SHOP], "level", where=admin.Filter(user=bob))
    assert tally.count == 2

    assert [await admin.delete_user(db, SHOP, id) for id in (bob, ann)] == [2, 1]

    tracker.stored().assert_holds(sent[3:])


async def test_deleting_a_user_can_be_repeated_after_a_crash_at_any_write(tracker, db, monkeypatch):
    grouper, writes_left = await tracker.grouper(), [-1]

    def crashing(write):
        async def counted(collection, *arguments, **options):
            result = await write(collection, *arguments, **options)
            if collection.name != "grouperTurns":
                writes_left[0] -= 1
                if writes_left[0] == 0:
                    raise InterruptedError
            return result

        return counted

    for name in ("update_one", "bulk_write", "delete_one", "delete_many"):
        write = getattr(AsyncIOMotorCollection, name)
        monkeypatch.setattr(AsyncIOMotorCollection, name, crashing(write))
    between = event("Hers first", "eve", MIDNIGHT + 3, cart={"a": 1})
    for writes in itertools.count(1):
        tracker.delete_groups()
        await tracker.store(grouper, EVENTS[:5])
        writes_left[0] = writes
        try:
            await admin.delete_user(db, SHOP, "ann")
            break
        except InterruptedError:
            await tracker.store(grouper, [between])
            await admin.delete_user(db, SHOP, "ann")
        tracker.stored().assert_holds([*NOT_HERS[:2], between])
    assert writes > 8


async def test_errors_are_deleted_whole_while_a_grouper_writes(tracker, db):
    grouper, kept = await tracker.grouper(), []
    doomed = [event("Doomed", user) for user in ("ann", "bob")]

    async def keep_storing():
        for number in range(15):
            kept.append(event("Kept", "bob", n=number))
            await tracker.store(grouper, [*doomed, kept[-1]])

    await tracker.store(grouper, doomed)
    (group,) = await admin.list_groups(db, [SHOP])
    storing = asyncio.create_task(keep_storing())
    while not storing.done():
        await admin.delete_group(db, group)
    await storing

    stored = tracker.stored()
    left = [payload for payload in stored.payloads() if payload["title"] == "Doomed"]
    stored.assert_holds([*kept, *doomed * (len(left) // 2)])
    assert {row["groupId"] for row in stored.users} == {row["_id"] for row in stored.groups}


async def test_a_crashed_groupers_plan_brings_nothing_back_and_loses_nothing(tracker, db, freezer):
    first, second = await tracker.grouper(), await tracker.grouper()
    await tracker.store(first, [event("Doomed")])
    await tracker.notices()
    batch = [event("Doomed", "ann"), event("New", "bob")]
    freezer.arm(first, 3)  # It has committed its plan, and begun to write it.
    work = asyncio.create_task(tracker.store(first, batch, ["a", "b"]))
    assert await freezer.catches(work)
    assert tracker.database.grouperTurns.find_one()["plan"]

    await delete_error(db, "Doomed")
    await tracker.store(second, batch, ["a", "b"])

    tracker.stored().assert_holds(batch[1:])
    assert [update["title"] for update in await tracker.notices() if update["isNew"]] == ["New"]
    freezer.thaw()
    await work


async def test_a_deleted_projects_queued_events_are_dropped_unless_it_is_restored(tracker, db):
    grouper = await tracker.grouper()
    await tracker.store(grouper, [*EVENTS, event(user="eve", project=OTHER)])
    tracker.database.releases.insert_one({"projectId": PROJECT, "release": "1"})

    await admin.delete_project(db, SHOP)
    for each in (grouper, await tracker.grouper()):
        await tracker.store(each, EVENTS)

    assert not [name for name in tracker.database.list_collection_names() if PROJECT in name]
    assert everything(tracker).count(PROJECT) == 1  # its lease
    assert await deleted_projects(db) == [PROJECT]
    assert len(tracker.stored(OTHER).users) == 2

    tracker.set_project()
    await tracker.store(grouper, EVENTS)
    tracker.stored().assert_holds(EVENTS)
    assert await deleted_projects(db) == []
