import hmac
import json
import time

import pytest

from tests.support.events import event, in_letters
from tests.support.ports import free_port
from tests.support.waiting import eventually
from warrener import Client, CriticalError, NonCriticalError


def nested(depth):
    return {"deeper": nested(depth - 1)} if depth else "bottom"


async def test_what_bson_cannot_hold_is_stored_all_the_same(tracker):
    oddities = [
        {"a\0b": 1, "$set": 1, "a.b": 1, "": 1, "_id": [1]},
        {"$ref": "a", "$id": 1},
        10**30,
        nested(240),
        "\0",
    ]
    events = [
        event(f"{field}\0{in_letters(number)}", **{field: oddity})
        for field in ("context", "extra", "backtrace", "release", "breadcrumbs")
        for number, oddity in enumerate(oddities)
    ]
    events += [
        event(f"user {in_letters(number)}", user=oddity) for number, oddity in enumerate(oddities)
    ]
    grouper = await tracker.grouper()
    await tracker.store(grouper, events * 2)
    await tracker.store(grouper, events)
    stored = tracker.stored()
    assert [group["totalCount"] for group in stored.groups] == [3] * len(events)
    assert stored.payloads().count(events[5]["payload"]) == 2  # deltas restore the real keys


async def test_an_absurd_time_becomes_the_present(tracker):
    times = [-1, 1e300, 10**30, time.time() * 1000]
    await tracker.store(await tracker.grouper(), [event(timestamp=each) for each in times])
    stored = tracker.stored()
    ages = [time.time() - each["timestamp"] for each in stored.groups + stored.repetitions]
    assert len(ages) == 4
    assert all(0 <= age < 120 for age in ages)


async def test_large_events_are_split_among_plans_and_oversized_ones_fail_alone(tracker):
    large = [event("Large", text=letter * 6_500_000) for letter in "ab"]
    too_long = event("Long", text="x" * 17_000_000)
    grows_as_bson = event("Wide", numbers=[0] * 1_200_000)
    errors = await tracker.give(await tracker.grouper(), [too_long, *large, grows_as_bson, event()])
    assert [type(error) for error in errors if error] == [NonCriticalError] * 2
    assert "the limit is" in str(errors[0])
    assert "the limit is" in str(errors[3])
    tracker.stored().assert_holds([*large, event()])


async def test_a_document_that_mongodb_refuses_fails_alone_and_is_not_counted(tracker, mongo):
    if mongo.embedded:
        pytest.skip("needs mongod's validators")
    for kind, field in (("events", "payload.mark"), ("repetitions", "delta")):
        rule = {field: {"$not": {"$regex": "refuse"}}}
        tracker.database.create_collection(tracker.collection(kind).name, validator=rule)
    good = [event(user="ann"), event(user="bob")]
    bad = event(user="bob", mark="refuse")
    errors = await tracker.give(await tracker.grouper(), [bad, good[0], bad, good[1]])
    assert [type(error) for error in errors[::2]] == [NonCriticalError] * 2
    assert errors[1::2] == [None, None]
    tracker.stored().assert_holds(good)


async def test_a_damaged_counter_does_not_stop_its_project(tracker):
    grouper = await tracker.grouper()
    await tracker.store(grouper, [event("Damaged"), event()])
    tracker.collection("events").update_one({}, {"$set": {"totalCount": "many"}})
    await tracker.store(grouper, [event("Damaged"), event()])
    assert [group["totalCount"] for group in tracker.stored().groups] == ["many", 2]


async def test_a_project_that_cannot_be_written_waits_while_others_go_on(tracker, mongo):
    if mongo.embedded:
        pytest.skip("needs mongod's views")
    grouper, other = await tracker.grouper(), "a" * 24
    await tracker.store(grouper, [event()])
    repetitions = tracker.collection("repetitions")
    repetitions.drop()
    tracker.database.create_collection(repetitions.name, viewOn="nothing", pipeline=[])
    errors = await tracker.give(grouper, [event(), event(project=other)], ["1", "2"])
    assert [type(error) for error in errors] == [CriticalError, type(None)]

    repetitions.drop()
    await tracker.store(grouper, [event()], ["1"])
    tracker.stored().assert_holds([event()] * 2)


async def test_malformed_tasks_are_stashed_and_a_missing_redis_stops_nothing(tracker):
    bad = [[], event() | {"payload": "text"}, event(None), event(project="../x")]
    await tracker.grouper(REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    async with Client(tracker.env["REGISTRY_URL"]) as client:
        for body in [*bad, event()]:
            await client.submit("grouper", body)
    stashed = []

    async def all_settled():
        stashed.extend(json.loads(each.body) for each in await tracker.take("stash/grouper"))
        return len(stashed) == len(bad) and tracker.stored().daily

    await eventually(all_settled, 60)
    assert sorted(stashed, key=bad.index) == bad
    tracker.stored().assert_holds([event()])


async def test_no_secret_reaches_mongodb_a_log_or_a_notice(tracker, capfd):
    def leaky(password, card):
        return event(
            "cannot reach amqp://guest:hunter0@broker for 4222222222222",
            context={"form": [{"password": password}], "cards": [card, int(card)]},
            addons={"headers": [["Cookie", f"sid={password}"]], "cookies": {"sid": password}},
            breadcrumbs=[{"message": f"GET /?token={password}", "data": {"pwd": password}}],
            backtrace=[
                {
                    "arguments": [f"user.password=a&b=c {password}", f"number={card}"],
                    "sourceCode": [{"line": 1, "content": f'password = "{password}"'}],
                }
            ],
        )

    tracker.set_project()
    tracker.database.projects.update_one({}, {"$set": {"grouping": "title"}})
    events = [leaky("hunter1", "4111111111111111"), leaky("hunter2", "5555555555554444")]
    await tracker.store(await tracker.grouper(LOG_LEVEL="verbose"), events)
    notices, stored = await tracker.notices(), tracker.stored()
    assert (len(notices), len(stored.payloads())) == (1, 2)
    everything = repr([vars(stored), notices, capfd.readouterr()])
    for secret in ("hunter", "4111111111111111", "5555555555554444", "4222222222222"):
        assert secret not in everything
    signed = f"errors/python{events[0]['payload']['title']}".encode()
    assert stored.groups[0]["groupHash"] == hmac.new(b"hell", signed, "sha256").hexdigest()
