import json
from contextlib import AsyncExitStack

import pytest
from motor.motor_asyncio import AsyncIOMotorCollection
from pymongo.errors import AutoReconnect

from tests.support.waiting import eventually
from warrener.tracking.admin import enable_rule
from warrener.tracking.projects import find_project
from warrener.tracking.sender_tasks import AlertedGroup
from workers.loop import LoopSender
from workers.notifier import Notifier, digests
from workers.slack import SlackSender
from workers.telegram import TelegramSender
from workers.webhook import WebhookSender

SENDERS = {"slack": SlackSender, "loop": LoopSender, "telegram": TelegramSender}
SENDERS["webhook"] = WebhookSender
HOOK = {"webhook": "unused"}


def report(tracker, group, **fields):
    event = {"title": "Boom", "groupHash": group, "isNew": True, "count": 1}
    return {"projectId": tracker.project_id, "event": event | fields}


async def alerted(tracker):
    """The groups of each alert. A sender delivers an id once."""
    bodies = {}
    for message in await tracker.waiting("sender/webhook"):
        assert bodies.setdefault(message.id, message.body) == message.body
    alerts = (json.loads(body)["payload"]["events"] for body in bodies.values())
    return [[event["key"] for event in events] for events in alerts]


async def test_a_burst_is_one_notice_on_each_channel_without_a_deleted_error(tracker, receiver):
    await tracker.add_rule({name: receiver.url(f"/{name}") for name in SENDERS})
    groups = [await tracker.add_group(f"Bug{number}x") for number in range(30)]
    hashes = [group["groupHash"] for group in groups] + ["deleted"]
    await tracker.run(Notifier, *(report(tracker, each) for each in hashes), ids=hashes)

    for name, sender in SENDERS.items():
        async with tracker.worker(sender) as worker:
            await eventually(lambda: worker.settled)
        (request,) = receiver.at(f"/{name}")
        assert all(f"Bug{number}x" in request.text for number in range(30))
    assert receiver.at("/webhook")[0].json["type"] == "several-events"
    assert receiver.at("/slack")[0].json["text"] == "30 errors in Shop"


async def test_several_notifiers_send_each_error_once_however_often_it_is_reported(tracker):
    await tracker.add_rule(HOOK)
    hashes = [str(number) for number in range(60)]
    async with AsyncExitStack() as running:
        settings = {"BATCH_SIZE": "7", "DIGEST_SECONDS": "0.001"}
        workers = [tracker.worker(Notifier, **settings) for _ in range(3)]
        for worker in workers:
            await running.enter_async_context(worker)
        for hash in hashes * 2:
            await tracker.send("notifier", report(tracker, hash), hash)
        await eventually(lambda: sum(worker.settled for worker in workers) == 120, timeout=60)
    assert sorted(hash for each in await alerted(tracker) for hash in each) == sorted(hashes)


@pytest.mark.parametrize("write", ["bulk_write", "replace_one", "update_many", "update_one"])
async def test_a_failure_after_any_write_loses_and_repeats_nothing(tracker, monkeypatch, write):
    await tracker.add_rule(HOOK)
    original = getattr(AsyncIOMotorCollection, write)

    async def write_and_fail(*arguments, **options):
        monkeypatch.undo()
        await original(*arguments, **options)
        raise AutoReconnect("the answer was lost")

    monkeypatch.setattr(AsyncIOMotorCollection, write, write_and_fail)
    hashes = ["a", "b", "c"]
    reports = [report(tracker, hash) for hash in hashes]
    await tracker.run(Notifier, *reports, ids=hashes, DIGEST_SECONDS="0.05")

    assert getattr(AsyncIOMotorCollection, write) is not write_and_fail
    assert sorted(hash for each in await alerted(tracker) for hash in each) == hashes


async def test_a_burst_that_never_pauses_is_sent_all_the_same_and_in_parts(tracker, monkeypatch):
    sent = []

    async def send(id, errors):
        sent.append([error.key for error in errors])

    monkeypatch.setattr(digests, "MAX_EVENTS", 2)
    digest = digests.Digest(tracker.db.database(), tracker.project_id, "rule")
    await digest.add({key: AlertedGroup(key) for key in "abc"})
    assert await digest.send_if_due(3600, send) > 0
    assert sent == [["a", "b"]]

    monkeypatch.setattr(digests, "LONGEST_WAIT", 0)
    assert await digest.send_if_due(3600, send) == 0
    assert sent == [["a", "b"], ["c"]]


async def test_switching_a_rule_off_cancels_the_errors_that_wait(tracker):
    rule = await tracker.add_rule(HOOK)
    digest = digests.Digest(tracker.db.database(), tracker.project_id, rule)
    await digest.add({"old": AlertedGroup("old")})
    project = await find_project(tracker.db, tracker.project_id)
    for enabled in (False, True):
        await enable_rule(tracker.db, project, rule, enabled)

    await tracker.run(Notifier, report(tracker, "new"), ids=["1"], DIGEST_SECONDS="0.01")
    assert await alerted(tracker) == [["new"]]


async def test_an_error_that_hawks_grouper_reports_again_after_its_deletion_alerts_again(tracker):
    await tracker.add_rule(HOOK)
    message = report(tracker, "abc")
    del message["event"]["count"]
    for _ in range(2):
        await tracker.collection("events").insert_one({"groupHash": "abc"})
        await tracker.run(Notifier, message, message, DIGEST_SECONDS="0.01")
        await tracker.collection("events").delete_many({})
    assert await alerted(tracker) == [["abc"], ["abc"]]


async def test_a_rule_with_environments_hears_and_counts_only_those(tracker, redis_url):
    only = {"environments": ["production"]}
    await tracker.add_rule(HOOK, **only)
    await tracker.add_rule(
        HOOK, **only, whatToReceive="SEEN_MORE", threshold=3, thresholdPeriod=10**7
    )
    both = {"environments": {"staging": 9, "production": 2}, "isNew": False, "count": 11}
    reports = [
        report(tracker, "staging only", environments={"staging": 1}, newIn=["staging"]),
        report(tracker, "no environment"),
        report(tracker, "reaches production", **both, newIn=["production"]),
        *[report(tracker, "frequent", **both)] * 2,
    ]
    await tracker.run(Notifier, *reports, ids=[*"abcde"], REDIS_URL=redis_url, DIGEST_SECONDS="0")
    assert sorted(await alerted(tracker)) == [["frequent"], ["reaches production"]]
