import json
import time
from contextlib import AsyncExitStack

import pytest
from bson import Int64, ObjectId
from redis.asyncio import Redis

from tests.senders.support import Tracker
from tests.support.waiting import eventually
from warrener.embedded import embedded_servers
from workers.archiver import Archiver
from workers.notifier import Notifier, windows
from workers.slack import SlackSender
from workers.webhook import WebhookSender

HOUR = 3_600_000
HOOK = {"webhook": "unused"}


@pytest.fixture
async def redis(tracker, redis_url):
    tracker.settings["REDIS_URL"] = redis_url
    async with Redis.from_url(redis_url) as redis:
        yield redis


def seen_more(threshold, period=HOUR):
    return {"whatToReceive": "SEEN_MORE", "threshold": threshold, "thresholdPeriod": period}


def report(tracker, title="Boom", group="abc", new=False, **count):
    event = {"title": title, "groupHash": group, "isNew": new}
    event["repetitionId"] = None if new else str(ObjectId())
    return {"projectId": tracker.project_id, "event": event | count}


async def alerts(tracker, channel="webhook"):
    """By task id, since a sender delivers an id once."""
    return {each.id: json.loads(each.body) for each in await tracker.waiting(f"sender/{channel}")}


async def counted(tracker, redis, rule):
    return int(await redis.hget(f"{tracker.project_id}:{rule}:abc:{HOUR}:times", "eventsCount"))


async def test_a_new_error_goes_to_each_channel_that_is_on(tracker):
    channels = {"email": {"isEnabled": True}, "loop": {"isEnabled": True}, "slack": {}}
    rule = await tracker.add_rule({}, channels=channels, including=None, threshold=0)
    await tracker.add_rule({"slack": "unused"}, isEnabled=False)
    unknown_project = report(tracker, new=True) | {"projectId": str(ObjectId())}
    await tracker.run(
        Notifier, report(tracker, new=True, count=5), report(tracker), unknown_project
    )
    events = [{"key": "abc", "count": 1, "repetitionId": None}]
    payload = {"projectId": tracker.project_id, "ruleId": rule, "events": events}
    for channel in ("email", "loop"):
        assert [*(await alerts(tracker, channel)).values()] == [
            {"type": "event", "payload": payload}
        ]
    assert await alerts(tracker, "slack") == {}


async def test_including_minds_case_and_excluding_does_not(tracker):
    await tracker.add_rule(HOOK, including=["Pay", "Cart"], excluding=["TEST", ""])
    titles = ["Pay failed", "Empty Cart", "pay failed", "Pay Test failed", "Other"]
    await tracker.run(Notifier, *(report(tracker, each, each, new=True) for each in titles))
    alerted = (each["payload"]["events"] for each in (await alerts(tracker)).values())
    sent = [event["key"] for events in alerted for event in events]
    assert sent == titles[:2]


async def test_a_batch_that_jumps_over_the_threshold_fires_once(tracker, redis):
    rule = await tracker.add_rule(HOOK, **seen_more(Int64(20), float(HOUR)))
    reports = [report(tracker, count=count) for count in (19, 30, 1, 20)]
    await tracker.run(Notifier, *reports, report(tracker, group="other", count=19))
    [alert] = (await alerts(tracker)).values()
    assert alert["payload"]["events"][0]["repetitionId"] == reports[1]["event"]["repetitionId"]
    assert await counted(tracker, redis, rule) == 70


async def test_several_notifiers_fire_once_between_them(tracker, redis):
    rule = await tracker.add_rule(HOOK, **seen_more(150))
    async with AsyncExitStack() as running:
        workers = [tracker.worker(Notifier, BATCH_SIZE="7") for _ in range(3)]
        for worker in workers:
            await running.enter_async_context(worker)
        for number in range(300):
            await tracker.send("notifier", report(tracker, count=1), str(number))
        await eventually(lambda: sum(worker.settled for worker in workers) == 300)
        assert all(worker.settled for worker in workers)
    assert len(await tracker.waiting("sender/webhook")) == 1
    assert await counted(tracker, redis, rule) == 300


@pytest.mark.parametrize("source", ["ours", "Hawk's"])
async def test_a_message_that_comes_again_counts_once(tracker, redis, source):
    rule = await tracker.add_rule(HOOK, **seen_more(3))
    count = {"count": 1} if source == "ours" else {}
    reports = [report(tracker, new=True, **count), report(tracker, **count)]
    await tracker.run(Notifier, *reports * 2, ids=["a", "b"] * 2 if count else None)
    await tracker.run(Notifier, *reports, ids=["a", "b"])
    assert await counted(tracker, redis, rule) == 2
    assert await alerts(tracker) == {}


@pytest.mark.parametrize("id", ["ours", None])
async def test_an_alert_outlives_a_failure_after_counting_and_its_window(
    tracker, redis, monkeypatch, id
):
    rule = await tracker.add_rule(HOOK, **seen_more(2))
    await tracker.run(Notifier, report(tracker))
    count = windows.count

    async def count_and_fail(*arguments):
        monkeypatch.undo()
        await count(*arguments)
        assert await redis.delete(f"{tracker.project_id}:{rule}:abc:{HOUR}:times")
        raise RuntimeError("before the alert was sent")

    monkeypatch.setattr(windows, "count", count_and_fail)
    crossing = report(tracker, count=1) if id else report(tracker)
    await tracker.run(Notifier, crossing, ids=[id])
    assert len(await tracker.waiting("sender/webhook")) == 1
    await tracker.run(Notifier, crossing, ids=[id])
    assert len(await alerts(tracker)) == 1


async def test_hawks_window_is_continued_and_the_next_one_fires_again(tracker, redis):
    rule = await tracker.add_rule(HOOK, **seen_more(20))
    window, now = f"{tracker.project_id}:{rule}:abc:{HOUR}:times", int(time.time() * 1000)
    await redis.hset(window, mapping={"timestamp": now - 1000, "eventsCount": 19})
    await tracker.run(Notifier, report(tracker))
    assert len(await alerts(tracker)) == 1

    await redis.hset(window, "timestamp", now - HOUR)
    await tracker.run(Notifier, report(tracker, count=20))
    assert len(await alerts(tracker)) == 2
    assert await counted(tracker, redis, rule) == 20
    assert now <= int(await redis.hget(window, "timestamp")) <= time.time() * 1000
    assert all([await redis.pttl(key) > 0 for key in await redis.keys()])


async def test_a_damaged_rule_or_message_stops_no_other(tracker, capfd):
    damaged = await tracker.add_rule(HOOK, whatToReceive="SEEN_MORE")
    await tracker.add_rule(HOOK)
    await tracker.run(Notifier, b"{}", report(tracker, count=-1), report(tracker, new=True))
    assert len(await alerts(tracker)) == 1
    assert len(await tracker.stash_reasons(Notifier)) == 2
    assert damaged in capfd.readouterr().err


async def test_alerts_are_delivered_once_on_the_embedded_servers(tmp_path, receiver):
    async with embedded_servers(tmp_path) as servers, Tracker(**servers.settings) as tracker:
        group = await tracker.add_group()
        endpoints = {"webhook": receiver.url("/webhook"), "slack": receiver.url("/slack")}
        await tracker.add_rule(endpoints, **seen_more(3))
        reports = [report(tracker, group=group["groupHash"], count=2) for _ in range(2)]
        await tracker.run(Notifier, *reports * 2, ids=["a", "b"] * 2)
        async with tracker.worker(WebhookSender) as hook, tracker.worker(SlackSender) as slack:
            await eventually(lambda: hook.settled == slack.settled == 2)
        assert sorted(request.path for request in receiver.requests) == ["/slack", "/webhook"]

        users = tracker.db.affectedUsers
        await users.insert_one({"projectId": tracker.project_id, "groupId": group["_id"]})
        await tracker.run(Archiver, b"")
        for collection in (tracker.collection("events"), tracker.collection("dailyEvents"), users):
            assert await collection.count_documents({}) == 0
