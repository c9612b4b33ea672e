"""This checkout beside the last release, so that a change shows what it has gained or cost."""

import functools
import sys
import time

from bench import _traffic as traffic
from bench._contenders import measure_rate
from bench.features import submit_all, time_tasks
from bench.grouper import GROUPS, events_in, zipf_events
from bench.harness import cpu_seconds
from bench.tracker import FORMATS, Tracker
from tests.support.fleet import Fleet
from tests.support.released import ReleasedFleet, released
from tests.support.waiting import wait_until

FLEETS = {"now": Fleet, "released": ReleasedFleet}
NOISE = 0.9  # Runs of the same code differ by up to a tenth.


def run(bench):
    pythons = {"now": sys.executable, "released": released().python}
    for worker, at_once, tasks in [
        ("empty", 256, 30_000),
        ("empty", 1, 8_000),
        ("blocking", 256, 20_000),
    ]:
        ways = {
            name: (python, "with_warrener.py", f"-m warrener run {worker}")
            for name, python in pythons.items()
        }
        measure = functools.partial(measure_rate, bench, at_once, bench.size(tasks, 600))
        ratio = _compare(bench, f"The {worker} worker, {at_once} at once", measure, ways, "tasks/s")
        bench.target("Times the release's rate", ratio, at_least=NOISE)

    for keys, tasks, target in [(100, 2_000, 10), (1, 300, 1)]:
        measure = functools.partial(measure_order, bench, keys, bench.size(tasks, 10))
        ratio = _compare(bench, f"order_by on {keys} keys", measure, FLEETS, "tasks/s")
        bench.target("Times the release's rate", ratio, at_least=target)

    for name, request in FORMATS.items():
        measure = functools.partial(measure_tracker, bench, request)
        ratio = _compare(bench, f"{name} events, from HTTP to MongoDB", measure, FLEETS, "in all")
        bench.target("Times the release's CPU per event", ratio, at_most=1.25)


def measure_order(bench, keys, tasks, fleet):
    parts = {"option": f'order_by = lambda task: task["number"] % {keys}'}
    seconds, cpu = time_tasks(bench, submit_all, parts, tasks, fleet)
    return {"tasks/s": tasks / seconds, "worker's CPU µs each": cpu / tasks * 1e6}


def measure_tracker(bench, request, fleet):
    """CPU µs per event, of the collector and the workers, and of MongoDB if we started it."""

    def send(events):
        expected = tracker.stored() + len(events)
        traffic.post_all(tracker.port, [request(event) for event in events])
        wait_until(lambda: tracker.stored() >= expected, timeout=600, interval=0.2)

    def cpu():
        database = cpu_seconds(bench.mongo.process.pid) if hasattr(bench.mongo, "process") else 0
        return sum(cpu_seconds(each.pid) for each in ours), database

    events = zipf_events(bench.size(5_000, 100))
    with Tracker(bench, fleet) as tracker:
        ours = [tracker.start_worker(n) for n in ("sentry", "default", "grouper", "notifier")]
        ours.append(tracker.start_collector())
        send(events_in(range(bench.size(GROUPS, 20))))
        before, began = cpu(), time.perf_counter()
        send(events)
        seconds = time.perf_counter() - began
        own, database = ((b - a) / len(events) * 1e6 for a, b in zip(before, cpu(), strict=True))
    return {
        "events/s": len(events) / seconds,
        "ours": own,
        "MongoDB": database,
        "in all": own + database,
    }


def _compare(bench, title, measure, versions, column):
    contenders = {name: functools.partial(measure, each) for name, each in versions.items()}
    results = bench.compare(title, contenders, repeats=3)
    return results["now"][column] / results["released"][column]
