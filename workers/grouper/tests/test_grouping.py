import json
import time

import pytest
from bson import ObjectId
from fakeredis import FakeAsyncRedis

from tests.support.events import MIDNIGHT, PROJECT, event, in_letters
from tests.support.waiting import eventually
from warrener import SettingError
from warrener.log import get_logger
from warrener.tracking.storage import DAY
from workers.grouper.chart import Chart

BOOM = "d82448a5381a9835db6385d2c7f694a36d9b71cb42ac1f952c05d82a153c4689"


async def test_documents_are_written_as_hawk_reads_them(tracker):
    grouper = await tracker.grouper()
    first = event(user="ann", context={"a.b": "é"}, release=7)
    await tracker.store(grouper, [first])
    assert tracker.stored().daily[0]["lastRepetitionId"] is None
    later = event(user="bob", context={"a.b": 2}, timestamp=MIDNIGHT + 9)
    await tracker.store(grouper, [later])
    await tracker.store(grouper, [first])  # late, so it is not the day's last

    stored = tracker.stored()
    (group,), (changed, same), (row,) = stored.groups, stored.repetitions, stored.daily
    assert (group["groupHash"], group["catcherType"]) == (BOOM, "errors/python")
    assert (group["totalCount"], group["usersAffected"], group["timestamp"]) == (3, 2, MIDNIGHT)
    assert group["payload"] == first["payload"] | {"context": '{"a.b":"é"}', "release": "7"}
    assert json.loads(changed["delta"]) == {
        "release": [None, 0, 0],
        "context": {"a.b": [None, 2]},
        "user": {"id": [None, "bob"]},
    }
    assert same["delta"] is None
    assert (row["groupingTimestamp"], row["count"], row["affectedUsers"]) == (MIDNIGHT, 3, 2)
    assert (row["lastRepetitionTime"], row["lastRepetitionId"]) == (MIDNIGHT + 9, changed["_id"])
    assert isinstance(row["_id"], ObjectId)
    assert tracker.collection("events").index_information()["groupHashUnique"]["unique"]


async def test_an_id_counts_once_in_its_project_whatever_time_it_carries(tracker):
    grouper, other = await tracker.grouper(), "a" * 24
    events = [event(user="ann"), event(user="bob"), event(user="ann", project=other)]
    await tracker.store(grouper, [*events, events[0]], ["1", "2", "1", "1"])
    again = [each | {"timestamp": MIDNIGHT + DAY} for each in events]
    await tracker.store(grouper, again, ["1", "2", "1"])
    await tracker.store(grouper, [event(), event()], [None, None])
    tracker.stored().assert_holds([*events[:2], event(), event()])
    tracker.stored(other).assert_holds(events[2:])


async def test_the_notifier_hears_once_per_group_and_batch(tracker):
    grouper = await tracker.grouper()
    tracker.set_project(rule=False)
    await tracker.store(grouper, [event(), event("Ignored")])
    assert await tracker.notices() == []

    tracker.set_project(rule=True)
    tracker.collection("events").update_one(
        {"payload.title": "Ignored"}, {"$set": {"marks.ignored": MIDNIGHT}}
    )
    await tracker.store(grouper, [event("Ignored"), *[event("New")] * 3, event(), event()])
    new, repeated = await tracker.notices()
    assert (new["title"], new["isNew"], new["count"], new["repetitionId"]) == ("New", True, 3, None)
    assert repeated == {
        "title": "ValueError: boom",
        "groupHash": BOOM,
        "isNew": False,
        "repetitionId": str(tracker.stored().repetitions[-1]["_id"]),
        "count": 2,
    }


async def test_the_last_matching_pattern_leads_to_the_first_group_that_it_matches(tracker):
    grouper = await tracker.grouper()
    await tracker.store(grouper, [event("no disk"), event("no user 1"), event("no such user 2")])
    tracker.set_project(["^no", "(", r"user \d+$", "^timeout"])
    titles = ["no such user 2", "no user 3", "no luck", "timeout a", "timeout b", "other"]
    await tracker.store(grouper, [event(title) for title in titles])
    counts = {g["payload"]["title"]: g["totalCount"] for g in tracker.stored().groups}
    assert counts == {"no disk": 2, "no user 1": 3, "no such user 2": 1, "timeout a": 2, "other": 1}

    tracker.delete_groups()
    await tracker.store(grouper, [event("no user 8"), event("no user 9")])
    assert tracker.stored().totals()["no user 8", None] == (2, 0)


async def test_a_pattern_that_never_ends_holds_nothing_up(tracker):
    grouper = await tracker.grouper()
    tracker.set_project([r"^(a|a|aa)+\1$"])
    events = [event(f"{'a' * 60}{in_letters(number)}") for number in range(200)]
    started = time.process_time()
    await tracker.store(grouper, events)
    assert time.process_time() - started < 4
    tracker.stored().assert_holds(events)


async def test_users_that_hawk_counted_are_not_counted_again(tracker):
    def hawk_stores(repetitions, total, users):
        rows = [{"groupHash": BOOM, "timestamp": MIDNIGHT} | each for each in repetitions]
        tracker.collection("repetitions").insert_many(rows)
        counters = {"$inc": {"totalCount": total, "usersAffected": users}}
        tracker.collection("events").update_one({}, counters)

    payload = event(user="ann")["payload"]
    tracker.collection("events").insert_one(
        {"groupHash": BOOM, "payload": payload, "timestamp": MIDNIGHT - DAY, "totalCount": 1}
    )
    row = {"groupHash": BOOM, "groupingTimestamp": MIDNIGHT, "count": 2, "affectedUsers": 2}
    tracker.collection("dailyEvents").insert_many([{**row}, {**row}])
    repetitions = [
        {"delta": None},
        {"delta": '{"user":{"id":[null,"bob"]}}'},
        {"payload": {"user": {"id": 7}}},
        {"delta": '{"user":[null,{"id":"eve"}]}', "timestamp": MIDNIGHT - DAY},
        {"delta": '{"user": damaged'},
    ]
    hawk_stores(repetitions, total=5, users=4)
    grouper = await tracker.grouper()
    await tracker.store(grouper, [event(user=id) for id in ("ann", "bob", "7", "eve", "new")])
    stored = tracker.stored()
    assert (stored.groups[0]["totalCount"], stored.groups[0]["usersAffected"]) == (11, 5)
    assert [(row["count"], row["affectedUsers"]) for row in stored.daily] == [(7, 4), (2, 2)]

    hawk_stores([{"delta": '{"user":{"id":[null,"back"]}}'}], total=1, users=1)
    await tracker.store(grouper, [event(user="back")])
    assert tracker.stored().groups[0]["usersAffected"] == 6


async def test_counting_goes_on_after_the_leases_are_deleted(tracker):
    grouper = await tracker.grouper()
    for _ in range(3):
        await tracker.store(grouper, [event(), event()])
        tracker.database.grouperTurns.delete_many({})
    tracker.stored().assert_holds([event()] * 6)


async def test_it_refuses_to_start_without_its_secret(tracker):
    with pytest.raises(SettingError, match="EVENT_SECRET"):
        await tracker.grouper(EVENT_SECRET="")


async def test_the_chart_gets_each_count_in_three_series():
    redis = FakeAsyncRedis()
    chart = Chart(redis, get_logger())
    chart.add(PROJECT, 5)

    async def has_all_series():
        return len(await redis.keys()) == 3

    await eventually(has_all_series)
    chart.add("another", 2)  # fakeredis does not sum, so this cannot go to the same series
    await chart.close()
    assert len(await redis.keys()) == 6
    for name, step in (("minutely", 60_000), ("hourly", 3_600_000), ("daily", 86_400_000)):
        samples = await redis.ts().range(f"ts:project-events-accepted:{PROJECT}:{name}", "-", "+")
        assert sum(count for _, count in samples) == 5
        assert all(at % step == 0 and time.time() * 1000 - at < 2 * step for at, _ in samples)
