"""Each feature of a worker, from the first submit to the last task handled, at two sizes."""

import asyncio
import functools
import tempfile
import time

import uvloop

from bench.harness import cpu_seconds
from tests.support.fleet import Fleet
from tests.support.waiting import eventually
from warrener import Client
from warrener.env import Env

WORKER = """
    import itertools
    import pydantic
    from warrener import RateLimit, Worker

    handled = itertools.count(1)

    class Order(pydantic.BaseModel):
        number: int
        account: int

    class Subject(Worker[{payload}]):
        type = "subject"
        simultaneous_tasks = 100
        {option}

        async def handle(self, task):
            {step}
            if (count := next(handled)) in (1, self.env.integer("TASKS", 0) + 1):
                print(f"handled {{count}}.", flush=True)
"""
PLAIN = {"payload": "dict", "option": "", "step": ""}
AT_ONCE = 100
ACCOUNTS = 100


async def submit_all(client, orders):
    await client.submit_all("subject", orders)


async def submit_delayed(client, orders):
    await client.submit_all("subject", orders, delay=1)


async def submit_with_keys(client, orders):
    await _overlapping(lambda order: client.submit("subject", order, key=str(order)), orders)


async def call(client, orders):
    await _overlapping(lambda order: client.call("subject", order), orders)


# How the tasks are sent, what the worker has, and the smaller number of tasks.
FEATURES = {
    "none": (submit_all, {}, 2000),
    "a pydantic payload": (submit_all, {"payload": "Order"}, 2000),
    "add_task": (submit_all, {"step": 'await self.add_task("next", task)'}, 2000),
    "cache": (submit_all, {"step": 'await self.cache.get(str(task["account"]), dict)'}, 2000),
    "delay of 1 s": (submit_delayed, {}, 2000),
    "key": (submit_with_keys, {}, 1000),
    "call": (call, {}, 1000),
    "rate_limit": (submit_all, {"option": "rate_limit = RateLimit(10**6)"}, 1000),
    "order_by": (submit_all, {"option": 'order_by = "account"'}, 2000),
}


def run(bench):
    contenders = {name: functools.partial(measure, bench, *FEATURES[name]) for name in FEATURES}
    results = bench.compare(f"Features, {AT_ONCE} tasks at once", contenders)
    worst = max(row["times as long for 10x"] for row in results.values())
    bench.target("Most times as long for ten times the tasks", worst, at_most=15)


def measure(bench, send, parts, tasks):
    tasks = bench.size(tasks, 5)
    (short, _), (long, cpu) = (time_tasks(bench, send, parts, n) for n in (tasks, 10 * tasks))
    return {
        "tasks": 10 * tasks,
        "tasks/s": 10 * tasks / long,
        "worker's CPU µs each": cpu / (10 * tasks) * 1e6,
        "times as long for 10x": long / short,
    }


def time_tasks(bench, send, parts, tasks, make_fleet=Fleet):
    async def drive(worker):
        orders = [{"number": n, "account": n % ACCOUNTS} for n in range(tasks + 1)]
        async with Client(env=Env(settings)) as client:
            await send(client, orders[:1])
            await eventually(lambda: "handled 1." in worker.output)
            cpu, started = cpu_seconds(worker.pid), time.perf_counter()
            await send(client, orders[1:])
            last = f"handled {tasks + 1}."
            await eventually(lambda: last in worker.output, timeout=300, interval=0.005)
            return time.perf_counter() - started, cpu_seconds(worker.pid) - cpu

    with (
        bench.isolated_settings() as settings,
        tempfile.TemporaryDirectory() as directory,
        make_fleet(directory, settings) as fleet,
    ):
        fleet.add_worker("subject", WORKER.format(**PLAIN | parts))
        return uvloop.run(drive(fleet.run("subject", TASKS=tasks)))


async def _overlapping(send, orders):
    async def keep_sending(unsent):
        for order in unsent:
            await send(order)

    unsent = iter(orders)
    await asyncio.gather(*(keep_sending(unsent) for _ in range(AT_ONCE)))
