import asyncio
import itertools
import json
import signal

import pytest

from tests.support.events import MIDNIGHT, event
from tests.support.fleet import Fleet
from tests.support.waiting import eventually
from warrener import Client
from warrener.tracking.storage import DAY

EARLIER = [event("Old", "ann")]
BATCH = [
    event("New", "ann", n=1),
    event("Old", "ann", n=2),
    event("New", "bob", n=3),
    event("Old", "bob", n=4),
    event("New", "ann", MIDNIGHT + DAY, n=5),
    event("Old", "ann", MIDNIGHT + DAY, n=6),
]
IDS = list("abcdef")
WRITES_PER_PLAN = 9


async def freezes(tracker, freezer, grouper, earlier=EARLIER, batch=BATCH):
    """Yield the batch's handling, frozen after its first write, then after its second, ..."""
    for writes in itertools.count(1):
        tracker.delete_groups()
        await tracker.store(grouper, earlier)
        await tracker.notices()
        freezer.arm(grouper, writes)
        work = asyncio.create_task(tracker.store(grouper, batch, IDS[: len(batch)]))
        if not await freezer.catches(work):
            assert writes > (WRITES_PER_PLAN if batch is BATCH else 5)
            freezer.thaw()
            await work
            return
        yield work


async def test_a_crash_after_any_write_changes_no_count(tracker, freezer):
    tracker.set_project()
    first, second = await tracker.grouper(), await tracker.grouper()
    fresh = event("New", "eve", n=7)
    async for work in freezes(tracker, freezer, first):
        await tracker.store(second, [BATCH[5], fresh, BATCH[0]], ["f", "fresh", "a"])
        await tracker.store(second, BATCH[4:0:-1], IDS[4:0:-1])
        tracker.stored().assert_holds([*EARLIER, *BATCH, fresh])

        # Worse than dead: it was only slow, and now goes on with what it knew.
        freezer.thaw()
        await work
        tracker.stored().assert_holds([*EARLIER, *BATCH, fresh])
        notices = await tracker.notices()
        assert sum(update["count"] for update in notices) == len(BATCH) + 1
        assert [update["title"] for update in notices if update["isNew"]] == ["New"]


async def test_projects_that_share_round_trips_keep_their_own_counts(tracker, freezer):
    first, second = await tracker.grouper(), await tracker.grouper()
    projects = [f"{number:024x}" for number in range(3)]
    for grouper in (first, second):
        await tracker.store(grouper, [event(project=project) for project in projects])
    sent = [event(project=project) for project in projects] * 2
    for writes in itertools.count(1):
        batch = [event(user=user, project=id, n=writes) for id in projects for user in (0, writes)]
        ids = [f"{writes}:{number}" for number in range(len(batch))]
        sent += batch
        freezer.arm(first, writes)
        work = asyncio.create_task(tracker.store(first, batch, ids))
        if caught := await freezer.catches(work):
            await tracker.store(second, batch[:2], ids[:2])  # takes over one project of the three
        freezer.thaw()
        await work
        for id in projects:
            tracker.stored(id).assert_holds([each for each in sent if each["projectId"] == id])
        if not caught:
            break
    assert writes > WRITES_PER_PLAN


async def test_deleting_a_group_after_any_write_leaves_no_orphan(tracker, freezer):
    grouper = await tracker.grouper()
    async for work in freezes(tracker, freezer, grouper):
        tracker.delete_groups()
        freezer.thaw()
        await work
        # The batch came either before the deletion or after it.
        stored = tracker.stored()
        titles = {group["payload"]["title"] for group in stored.groups}
        stored.assert_holds([each for each in BATCH if each["payload"]["title"] in titles])


async def test_an_archiver_at_any_moment_takes_no_new_event(tracker, freezer):
    grouper = await tracker.grouper()
    ancient, recent = event(timestamp=MIDNIGHT - 99 * DAY), event(user="ann", n=1)
    groups, daily = tracker.collection("events"), tracker.collection("dailyEvents")
    async for work in freezes(tracker, freezer, grouper, [ancient], [recent]):
        daily.delete_many({"groupingTimestamp": {"$lt": MIDNIGHT}})
        group = groups.find_one({}, {"totalCount": 1})
        if daily.find_one() is None:
            groups.delete_one(group)
        freezer.thaw()
        await work
        stored = tracker.stored()
        assert recent["payload"] in stored.payloads()
        assert [(row["count"], row["affectedUsers"]) for row in stored.daily] == [(1, 1)]


async def test_a_busy_grouper_lets_another_have_the_lease(tracker):
    busy, other = await tracker.grouper(), await tracker.grouper()
    await tracker.store(busy, [event()])
    await tracker.store(other, [event()])
    visit, rounds = asyncio.create_task(tracker.store(other, [event()] * 300)), 0
    while not visit.done():
        await tracker.store(busy, [event()])
        rounds += 1
        assert rounds < 10
    await visit
    tracker.stored().assert_holds([event()] * (302 + rounds))


@pytest.fixture
def real_fleet(tracker, amqp_url):
    tracker.env["REGISTRY_URL"] = amqp_url
    with Fleet(env=tracker.env) as fleet:
        yield fleet


async def submit(tracker, type, events):
    async with Client(tracker.env["REGISTRY_URL"]) as client:
        sending = (client.submit(type, each, id=str(n)) for n, each in enumerate(events))
        await asyncio.gather(*sending)


def total_count(tracker):
    return sum(group["totalCount"] for group in tracker.collection("events").find())


async def test_two_groupers_racing_on_a_new_error_make_one_group(tracker, real_fleet):
    tracker.set_project()
    for process in [real_fleet.run("default", "grouper", BATCH_SIZE=20) for _ in range(2)]:
        await eventually(lambda process=process: process.output.count("consuming") >= 2, 60)
    events = [event(user=n % 50, n=n) for n in range(500)]
    await submit(tracker, "errors/default", events)
    await eventually(lambda: total_count(tracker) >= 500, 60)
    assert [process.stop() for process in real_fleet.processes] == [0, 0]

    tracker.stored().assert_holds(events)
    notices = [json.loads(each.body)["event"] for each in await tracker.take("notifier")]
    assert sum(update["isNew"] for update in notices) == 1
    assert sum(update["count"] for update in notices) == 500


KILLED_BEFORE_THE_ACK = """
    import os, signal
    from warrener.runtime.discovery import BUNDLED, Fleet

    class Doomed(Fleet(BUNDLED.parent).load_class("grouper")):
        async def handle_batch(self, tasks):
            await super().handle_batch(tasks)
            os.kill(os.getpid(), signal.SIGKILL)
"""


async def test_a_kill_between_the_write_and_the_ack_counts_nothing_twice(
    tracker, real_fleet, fleet
):
    events = [event(user=n % 3, n=n) for n in range(10)]
    await submit(tracker, "grouper", events)
    fleet.add_worker("doomed", KILLED_BEFORE_THE_ACK)
    assert fleet.run("doomed", **tracker.env).wait() == -signal.SIGKILL
    assert total_count(tracker) > 0

    survivor = real_fleet.run("grouper")
    async with Client(tracker.env["REGISTRY_URL"]) as client:
        await client.submit("grouper", event("Last"))
    await eventually(lambda: total_count(tracker) >= 11, 60)
    assert survivor.stop() == 0
    tracker.stored().assert_holds([*events, event("Last")])
