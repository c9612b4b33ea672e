"""The collector, the workers around the grouper, and the whole way from HTTP to MongoDB.

Events are those of the grouper's benchmark. CPU is the measured process's own. Everything,
the load and the servers included, shares this machine.
"""

import contextlib
import functools
import json
import signal
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiormq
import pymongo
import redis
import uvloop
from bson import ObjectId
from pamqp.commands import Basic

from bench import _traffic as traffic
from bench.grouper import GROUPS, events_in, measure_grouper, padded, zipf_events
from bench.harness import cpu_seconds, fill
from tests.support.events import PROJECT, SECRET
from tests.support.fleet import Fleet
from tests.support.ports import free_port
from tests.support.process import Process
from tests.support.waiting import wait_until

FORMATS = {"Hawk": traffic.hawk_request, "Sentry": traffic.sentry_request}
LARGE = {"100 KB": (100_000, 1000), "5 MB": (5_000_000, 30)}  # bytes, and how many
CPU = "CPU µs each"
RULE = {
    "_id": ObjectId(),
    "isEnabled": True,
    "whatToReceive": "SEEN_MORE",
    "threshold": 100,
    "thresholdPeriod": 3_600_000,
    "channels": {"email": {"isEnabled": True, "endpoint": "team@example.com"}},
}


def run(bench):
    events = zipf_events(bench.size(8_000, 300))
    warm_up = events_in(range(bench.size(GROUPS, 20)))

    def each(measure, *arguments):
        return functools.partial(measure, bench, warm_up, events, *arguments)

    for name, request in FORMATS.items():
        costs = bench.compare(
            f"Accepting {name} events",
            {
                "collector": each(measure_collector, request, Tracker.start_collector),
                "bare aiohttp": each(measure_collector, request, Tracker.start_bare_handler),
            },
        )
        share = costs["bare aiohttp"][CPU] / costs["collector"][CPU]
        bench.target(f"{name} events per CPU second, to the bare handler's", share, at_least=0.5)

    for name, (size, count) in LARGE.items():
        large = padded(zipf_events(bench.size(count, 2)), size)
        ways = {"collector": Tracker.start_collector, "bare aiohttp": Tracker.start_bare_handler}
        measure = functools.partial(measure_collector, bench, warm_up, large, traffic.hawk_request)
        contenders = {way: functools.partial(measure, start) for way, start in ways.items()}
        bench.compare(f"Accepting Hawk events of {name}", contenders)

    workers = {
        "sentry": each(measure_sentry),
        "javascript": each(measure_javascript),
        "notifier": each(measure_notifier),
    }
    grouper = {"grouper": functools.partial(measure_grouper, bench, events)}
    costs = bench.compare("Workers, each on a full queue", grouper | workers)
    for name in workers:
        bench.target(
            f"CPU of {name}, to the grouper's", costs[name][CPU] / costs["grouper"][CPU], at_most=2
        )

    bench.compare(
        "From HTTP to MongoDB; latency is at half the rate",
        {name: each(measure_pipeline, request) for name, request in FORMATS.items()},
    )


class Tracker(contextlib.ExitStack):
    """Clean servers, with one project."""

    def __init__(self, bench, make_fleet=Fleet):
        super().__init__()
        settings = self.enter_context(bench.isolated_settings())
        self.amqp_url, mongo_url, redis_url = settings.values()
        self.db = self.enter_context(pymongo.MongoClient(mongo_url)).get_default_database()
        self.redis = self.enter_context(redis.Redis.from_url(redis_url))
        self.fleet = self.enter_context(make_fleet(env=settings | {"EVENT_SECRET": SECRET}))
        self.port = free_port()
        project = {"_id": ObjectId(PROJECT), "token": traffic.TOKEN, "notifications": [RULE]}
        self.db.projects.insert_one(project)

    def start_collector(self):
        roomy = {"MAX_ERROR_CATCHER_MESSAGE_SIZE": 6_000_000}
        return _ready(self.fleet.start("collector", "--port", self.port, **roomy), "listening")

    def start_bare_handler(self):
        command = [sys.executable, Path(__file__).with_name("_bare_collector.py"), self.port]
        return _ready(self.enter_context(Process(command, env=self.fleet.env)), "listening")

    def start_worker(self, name):
        return _ready(self.fleet.run(name), "consuming")

    def send(self, queue, tasks):
        properties = (Basic.Properties(delivery_mode=2, message_id=str(ObjectId())) for _ in tasks)
        fill(self.amqp_url, queue, zip(map(traffic.compact, tasks), properties, strict=True))

    def queued(self, queue):
        return self._ask(lambda channel: channel.queue_declare(queue, durable=True)).message_count

    def take(self, queue):
        return json.loads(self._ask(lambda channel: channel.basic_get(queue)).body)

    def stored(self):
        kinds = ("events", "repetitions")
        return sum(self.db[f"{kind}:{PROJECT}"].estimated_document_count() for kind in kinds)

    def _ask(self, question):
        async def ask():
            async with aiormq.Connection(self.amqp_url) as connection:
                return await question(await connection.channel())

        return uvloop.run(ask())


def measure_collector(bench, warm_up, events, request, start):
    requests = [request(event) for event in events]
    with Tracker(bench) as tracker:
        server = start(tracker)
        traffic.post_all(tracker.port, [request(event) for event in warm_up])
        return _cost(server, len(events), lambda: traffic.post_all(tracker.port, requests))


def measure_sentry(bench, warm_up, events):
    with Tracker(bench) as tracker:
        done = functools.partial(tracker.queued, "errors/default")
        work = ("sentry", "external/sentry", traffic.sentry_task)
        return _measure_worker(tracker, *work, warm_up, events, done)


def measure_javascript(bench, warm_up, events):
    with Tracker(bench) as tracker:
        uploads = tracker.start_worker("release")
        tracker.send("release", [traffic.release_task(events[0])])
        wait_until(lambda: tracker.db.releases.find_one({"files.0": {"$exists": True}}), 120, 0.2)
        uploads.stop()
        done = functools.partial(tracker.queued, "grouper")
        work = ("javascript", "errors/javascript", traffic.javascript_task)
        cost = _measure_worker(tracker, *work, warm_up, events, done)
        for frame in tracker.take("grouper")["payload"]["backtrace"]:
            if not (frame.get("function", "").startswith("step") and frame.get("sourceCode")):
                raise RuntimeError(f"a frame was not mapped: {frame}")
        return cost


def measure_notifier(bench, warm_up, events):
    with Tracker(bench) as tracker:
        hashes = {traffic.notifier_task(e)["event"]["groupHash"] for e in (*warm_up, *events)}

        def done():
            counts = tracker.redis.pipeline()
            for hash in hashes:
                window = f"{PROJECT}:{RULE['_id']}:{hash}:{RULE['thresholdPeriod']}:times"
                counts.hget(window, "eventsCount")
            return sum(int(count or 0) for count in counts.execute())

        work = ("notifier", "notifier", traffic.notifier_task)
        return _measure_worker(tracker, *work, warm_up, events, done)


def measure_pipeline(bench, warm_up, events, request):
    """Queues keep their order, so the nth event to be stored is taken for the nth that was due."""
    with Tracker(bench) as tracker, ThreadPoolExecutor() as beside:
        for name in ("sentry", "default", "grouper", "notifier"):
            tracker.start_worker(name)
        tracker.start_collector()

        def send(events, rate=None, poll=0.05):
            requests, before, stored_at = [request(e) for e in events], tracker.stored(), []
            posting = beside.submit(traffic.post_all, tracker.port, requests, rate)

            def all_stored():
                if posting.done():
                    posting.result()
                arrived = tracker.stored() - before - len(stored_at)
                stored_at.extend([time.perf_counter()] * arrived)
                return len(stored_at) == len(requests)

            wait_until(all_stored, timeout=600, interval=poll)
            return [end - start for start, end in zip(posting.result(), stored_at, strict=True)]

        send(warm_up)
        rate = len(events) / max(send(events))
        waits = send(events[: len(events) // 2], rate / 2, poll=0.01)
    percentiles = statistics.quantiles(waits, n=100, method="inclusive")
    return {"events/s": rate, "p50 ms": percentiles[49] * 1000, "p99 ms": percentiles[98] * 1000}


def _measure_worker(tracker, name, queue, task_of, warm_up, events, done):
    def finish(count):
        wait_until(lambda: done() >= count, timeout=300, interval=0.1)

    def drain():
        worker.signal(signal.SIGCONT)
        finish(len(warm_up) + len(events))

    worker = tracker.start_worker(name)
    tracker.send(queue, [task_of(event) for event in warm_up])
    finish(len(warm_up))
    worker.signal(signal.SIGSTOP)  # so that it meets a full queue
    tracker.send(queue, [task_of(event) for event in events])
    return _cost(worker, len(events), drain)


def _cost(process, count, work):
    cpu, started = cpu_seconds(process.pid), time.perf_counter()
    work()
    seconds, cpu = time.perf_counter() - started, cpu_seconds(process.pid) - cpu
    return {"tasks/s": count / seconds, CPU: cpu / count * 1e6}


def _ready(process, word):
    process.wait_for(word, timeout=60)
    return process
