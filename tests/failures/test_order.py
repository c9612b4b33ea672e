"""`order_by` beside crashes, outages, pauses and deploys, on real servers and processes."""

import json
import signal
import time
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from warrener import Client
from warrener.runtime.stages.ordering.membership import LEASE
from warrener.runtime.stages.ordering.turns import OVERDUE

WORKER = """
    import asyncio, json, os, time
    from warrener import Worker

    def note(event, task):
        with open("record", "a") as record:
            record.write(json.dumps([event, task["key"], task["n"], os.getpid()]) + "\\n")

    def key_of(task):
        if task.get("do") == "die while read":
            os._exit(1)
        return task["key"]

    class Subject(Worker):
        type = "t"
        simultaneous_tasks = 8
        order_by = None if os.environ.get("UNORDERED") else key_of

        async def handle(self, task):
            if task.get("retry") and self.message.attempt == 1:
                raise ValueError
            note("began", task)
            try:
                if task.get("do") == "die":
                    os._exit(1)
                while task.get("do") == "wait" and not os.path.exists("go"):
                    await asyncio.sleep(0.02)
            finally:
                note("ended", task)
            note("done", task)
"""


class Subject:
    def __init__(self, fleet, client):
        self.fleet, self.client = fleet, client
        self._record = fleet.write("record", "")
        fleet.add_worker("subject", WORKER)

    def start(self, **env):
        worker = self.fleet.run("subject", **env)
        worker.wait_for('"consuming"')
        return worker

    async def send(self, key, numbers, **first):
        tasks = [{"key": key, "n": n} for n in numbers]
        await self.client.submit_all("t", [tasks[0] | first, *tasks[1:]])

    def events(self, key, *kinds):
        lines = map(json.loads, self._record.read_text().split("\n")[:-1])
        return [(event, n) for event, k, n, _ in lines if k == key and event in kinds]

    def numbers(self, key, kind="done"):
        return [n for _, n in self.events(key, kind)]

    async def until(self, key, numbers, kind="done", timeout=60):
        def has_happened():
            assert self.numbers(key, kind) == list(numbers)
            return True

        await eventually(has_happened, timeout)

    def assert_one_at_a_time(self, key):
        events = self.events(key, "began", "ended")
        assert all(a[0] != b[0] for a, b in pairwise(events)), events

    def status(self):
        [worker] = json.loads(self.fleet.command("status", "--json").stdout)["workers"]
        return worker


@pytest.fixture
async def subject(fleet, amqp_url, mongo_url):
    fleet.env |= {"REGISTRY_URL": amqp_url, "MONGO_URL": mongo_url}
    async with Client(amqp_url) as client:
        yield Subject(fleet, client)


@pytest.fixture
def to_mongo(mongo_url):
    with Proxy(urlsplit(mongo_url).port) as proxy:
        proxy.url = proxy.route(mongo_url) + "?directConnection=true"
        yield proxy


@pytest.fixture
def to_broker(rabbit, amqp_url):
    with Proxy(rabbit.port) as proxy:
        proxy.url = proxy.route(amqp_url)
        yield proxy


async def pass_time(seconds):
    """For showing that something does not happen once a lease has run out."""
    deadline = time.monotonic() + seconds
    await eventually(lambda: time.monotonic() > deadline, seconds + 10)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["die", "die while read"])
async def test_an_ordered_task_that_kills_its_worker_is_stashed_and_its_key_goes_on(subject, way):
    await subject.send("a", range(4), do=way)
    await subject.send("b", range(4))
    worker, deaths = subject.fleet.run("subject"), 0

    async def is_over():
        nonlocal worker, deaths
        if not worker.running:
            worker, deaths = subject.fleet.run("subject"), deaths + 1
        stashed = await subject.client.transport.count("stash/t")
        return stashed and 3 in subject.numbers("a") and 3 in subject.numbers("b")

    await eventually(is_over, 150)
    assert deaths <= 6
    assert await subject.client.transport.count("stash/t") == 1
    for key, numbers in (("a", {1, 2, 3}), ("b", {0, 1, 2, 3})):
        done = subject.numbers(key)
        assert done == sorted(done) and set(done) == numbers


@pytest.mark.slow
async def test_a_long_task_keeps_its_key_while_mongodb_is_away(subject, to_mongo):
    subject.start(MONGO_URL=to_mongo.url)
    await subject.send("stored", range(3), do="wait", retry=True)
    await subject.send("in memory", range(3), do="wait")
    await subject.until("stored", [0], "began")
    subject.start()  # This one can still reach MongoDB.

    to_mongo.stop()
    await pass_time(OVERDUE * 1.5 + 5)
    to_mongo.start()
    subject.fleet.write("go", "")

    for key in ("stored", "in memory"):
        await subject.until(key, range(3))
        assert subject.numbers(key, "began") == [0, 1, 2]
        subject.assert_one_at_a_time(key)


async def test_a_task_that_outlives_its_connection_keeps_its_key(subject, to_broker):
    subject.start(REGISTRY_URL=to_broker.url)
    await subject.send("a", range(3), do="wait")
    await subject.until("a", [0], "began")
    subject.start()

    to_broker.stop()
    await subject.send("b", range(2))
    await subject.until("b", range(2))
    to_broker.start()
    subject.fleet.write("go", "")

    await subject.until("a", range(3))
    assert subject.numbers("a", "began") == [0, 1, 2]
    subject.assert_one_at_a_time("a")


@pytest.mark.slow
async def test_a_replica_that_loses_both_servers_ends_its_task_before_another_runs_it(
    subject, to_broker, to_mongo
):
    subject.start(REGISTRY_URL=to_broker.url, MONGO_URL=to_mongo.url)
    await subject.send("a", range(3), do="wait")
    await subject.until("a", [0], "began")
    subject.start()

    to_mongo.stop()
    to_broker.stop()

    await subject.until("a", [0, 0], "began", timeout=LEASE + 60)
    subject.fleet.write("go", "")
    await subject.until("a", range(3))
    subject.assert_one_at_a_time("a")


async def test_another_replica_leads_while_the_last_one_finishes_its_task(subject):
    first = subject.start(SHUTDOWN_TIMEOUT=120)
    await subject.send("a", range(3), do="wait")
    await subject.until("a", [0], "began")
    subject.start()

    first.signal(signal.SIGTERM)
    await subject.send("b", range(2))
    await subject.until("b", range(2))
    subject.fleet.write("go", "")

    await subject.until("a", range(3))
    assert first.wait() == 0
    assert subject.numbers("a", "began") == [0, 1, 2]
    subject.assert_one_at_a_time("a")


@pytest.mark.parametrize("unordered", ["", "1"], ids=["ordered", "unordered"])
async def test_a_worker_resumes_while_a_task_from_before_the_pause_still_runs(subject, unordered):
    worker = subject.start(UNORDERED=unordered)
    await subject.send("a", range(3), do="wait")
    await eventually(lambda: 0 in subject.numbers("a", "began"))

    assert subject.fleet.command("pause", "t").returncode == 0
    worker.wait_for("warrener resume")
    await subject.send("b", [0])
    assert subject.fleet.command("resume", "t").returncode == 0

    await subject.until("b", [0])
    subject.fleet.write("go", "")
    await eventually(lambda: len(subject.numbers("a")) == 3)
    assert (sorted if unordered else list)(subject.numbers("a", "began")) == [0, 1, 2]


@pytest.mark.parametrize("started", ["after", "before"])
async def test_removing_order_by_strands_no_task(subject, started):
    if started == "before":  # The ordered replica was only tried, beside the one that stays.
        subject.start(UNORDERED="1")
    ordered = subject.start(SHUTDOWN_TIMEOUT=0)
    await subject.client.submit_all("t", [{"key": "a", "n": n, "do": "wait"} for n in range(19)])
    await eventually(lambda: subject.status()["inLine"], 60)
    assert ordered.stop() == 0
    subject.fleet.write("go", "")

    if started == "after":
        subject.fleet.add_worker("subject", WORKER.replace("order_by =", "_order_by ="))
        assert subject.status()["inLine"] == 18
        subject.start()

    await eventually(lambda: sorted(set(subject.numbers("a"))) == list(range(19)), 60)
