"""Workflows against DBOS on PostgreSQL, long runs, and the memory of sleeping ones.

The clock runs from the first start until the client has checked every result. CPU is that of the
processes that run workflows and steps, without the servers and without our client.
"""

import asyncio
import contextlib
import functools
import json
import statistics
import tempfile
import time
import uuid
from pathlib import Path

import uvloop

from bench._contenders import THEIRS, install_peers
from bench._postgres import PostgreSQL
from bench.harness import cpu_seconds, resident_mb
from tests.support.fleet import Fleet
from tests.support.process import Process
from tests.support.waiting import eventually
from warrener.env import Env
from warrener.workflows import WorkflowClient

FLOW = """
    import asyncio
    from warrener.workflows import Workflow

    class Flow(Workflow):
        type = "flow"

        async def run(self, plan):
            shape, steps, number = plan
            if shape == "carrying":
                load = [{"id": n, "email": f"user{n:06}@example.com"} for n in range(steps // 50)]
                for _ in range(3):
                    number, load = await self.task("carry", [number, load])
                return number
            if shape == "side by side":
                ones = [self.task("add", 0) for _ in range(steps)]
                return number + sum(await asyncio.gather(*ones))
            for _ in range(steps):
                number = await self.task("add", number)
            if shape == "then sleep":
                await self.sleep(86400)
            return number
"""
STEP = """
    from warrener import Worker

    class AddOne(Worker[int]):
        type = "add"
        simultaneous_tasks = 500

        async def handle(self, number):
            return number + 1
"""
CARRIER = """
    import random
    from warrener import Worker

    class Carrier(Worker):
        type = "carry"
        simultaneous_tasks = 500

        async def handle(self, task):
            if self.message.attempt == 1 and self.env.get("FAILING") and random.getrandbits(1):
                raise RuntimeError("not this time")
            return [task[0] + 1, task[1]]
"""
# The bytes that each of three steps takes and returns, the number of runs, and settings.
CONDITIONS = {
    "100 bytes": (100, 2000, {}),
    "100 KB": (100_000, 200, {}),
    "5 MB": (5_000_000, 4, {}),
    "quorum queues": (100, 2000, {"QUEUE_TYPE": "quorum"}),
    "half of the steps fail once": (100, 2000, {"FAILING": "1"}),
}
IN_A_ROW, SIDE_BY_SIDE, THEN_SLEEP = "in a row", "side by side", "then sleep"
AT_ONCE = 1000
# Processes, style, and workflows at once in each. The best of them is the one to beat.
DBOS_SETUPS = [(1, "threads", 4), (1, "async", 32), (2, "threads", 2), (2, "threads", 8)]


def run(bench):
    compare_with_dbos(bench)
    compare_conditions(bench)
    compare_lengths(bench)
    weigh_sleepers(bench)


def compare_with_dbos(bench):
    install_peers()
    runs = bench.size(5000, 40)
    with PostgreSQL() as postgres:
        contenders = {"Warrener": lambda: measure(bench, three_step_runs, runs)}
        for setup in DBOS_SETUPS:
            name = "DBOS, {} x {}, {} at once".format(*setup)
            contenders[name] = functools.partial(measure_dbos, postgres, runs // 2, *setup)
        results = bench.compare("Three-step workflows", contenders, repeats=3)
    ours, *theirs = (row["runs/s"] for row in results.values())
    bench.target("Times DBOS's best rate", ours / max(theirs), at_least=3.5)


def compare_conditions(bench):
    contenders = {
        name: functools.partial(measure, bench, carrying_runs, size, bench.size(runs, 2), **env)
        for name, (size, runs, env) in CONDITIONS.items()
    }
    bench.compare("Three-step workflows under other conditions", contenders)


def compare_lengths(bench):
    short, long = bench.size((1000, 10_000), (5, 50))
    for shape in (IN_A_ROW, SIDE_BY_SIDE):
        contenders = {
            f"{steps:,} steps": functools.partial(measure, bench, one_run, shape, steps)
            for steps in (short, long)
        }
        few, many = bench.compare(f"One run, steps {shape}", contenders).values()
        ratio = many["seconds"] / few["seconds"]
        bench.target(f"Times as long for ten times the steps {shape}", ratio, at_most=15)


def weigh_sleepers(bench):
    step = bench.size(5000, 10)
    resident = measure(bench, sleepers, step)
    rows = {f"{count:,} asleep": {"resident MB": size} for count, size in resident.items()}
    bench.table("The workflow process's memory", rows)
    gained = resident[4 * step] - resident[step]
    bench.target("MB gained after the first quarter", gained, at_most=10)


def measure(bench, scenario, *arguments, **env):
    async def drive(settings, processes):
        async with WorkflowClient(env=Env(settings)) as client:
            await complete(client, IN_A_ROW, 3, 0)  # queues, indexes and connections
            return await scenario(client, processes, *arguments)

    with (
        bench.isolated_settings() as urls,
        tempfile.TemporaryDirectory() as directory,
        Fleet(directory, settings := urls | env) as fleet,
    ):
        fleet.add_worker("flow", FLOW)
        fleet.add_worker("add", STEP)
        fleet.add_worker("carry", CARRIER)
        processes = [fleet.run("flow"), fleet.run("add", "carry")]
        for process in processes:
            process.wait_for("consuming", timeout=60)
        return uvloop.run(drive(settings, processes))


async def complete(client, shape, steps, number):
    """Returns the seconds that it took."""
    started = time.perf_counter()
    await check(client, await client.start("flow", [shape, steps, number]), number + steps)
    return time.perf_counter() - started


async def check(client, id, expected):
    if (found := await client.result(id, timeout=1800)) != expected:
        raise RuntimeError(f"a run gave {found}, not {expected}")


async def start_many(client, shape, steps, count):
    ids = []
    for group in in_groups(count):
        ids += await asyncio.gather(*(client.start("flow", [shape, steps, n]) for n in group))
    return ids


def in_groups(count):
    return (range(start, min(start + AT_ONCE, count)) for start in range(0, count, AT_ONCE))


async def three_step_runs(client, processes, runs):
    latency = statistics.median([await complete(client, IN_A_ROW, 3, 0) for _ in range(20)])
    cpu, started = cpu_of(processes), time.perf_counter()
    await check_all(client, await start_many(client, IN_A_ROW, 3, runs))
    return row(runs, time.perf_counter() - started, cpu_of(processes) - cpu, latency * 1000)


async def carrying_runs(client, processes, size, runs):
    cpu, started = cpu_of(processes), time.perf_counter()
    await check_all(client, await start_many(client, "carrying", size, runs))
    seconds, cpu = time.perf_counter() - started, cpu_of(processes) - cpu
    return {"runs/s": runs / seconds, "CPU ms each": cpu / runs * 1000}


async def check_all(client, ids):
    """Run number n must give n + 3."""
    await check(client, ids[-1], len(ids) + 2)  # so as not to poll for all of them meanwhile
    for group in in_groups(len(ids)):
        await asyncio.gather(*(check(client, ids[n], n + 3) for n in group))


async def one_run(client, processes, shape, steps):
    cpu = cpu_of(processes)
    seconds = await complete(client, shape, steps, 0)
    return {"seconds": seconds, "CPU seconds": cpu_of(processes) - cpu}


async def sleepers(client, processes, step):
    async def is_asleep(id):
        return any(each.kind == "timer" for each in await client.steps(id))

    resident = {}
    for total in range(step, 4 * step + 1, step):
        for group in in_groups(step):
            ids = await start_many(client, THEN_SLEEP, 1, len(group))
            await eventually(functools.partial(is_asleep, ids[-1]), timeout=600, interval=0.1)
        resident[total] = resident_mb(processes[0].pid)
    return resident


def measure_dbos(postgres, runs, process_count, style, at_once):
    url, share = f"{postgres.url}/bench_{uuid.uuid4().hex}", runs // process_count
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        go, script = Path(directory, "go"), Path(__file__).with_name("_with_dbos.py")
        processes = []
        for _ in range(process_count):
            command = [THEIRS, "-P", script, url, style, at_once, share, go]
            processes.append(stack.enter_context(Process(command)))
            processes[-1].wait_for("ready", timeout=120)
        started = time.time()
        go.touch()
        reports = [report_of(process) for process in processes]
    seconds = max(report["ended"] for report in reports) - started
    return row(share * process_count, seconds, sum(r["cpu"] for r in reports), reports[0]["ms"])


def report_of(process):
    if process.wait(timeout=1800) != 0:
        raise RuntimeError(f"DBOS failed:\n{process.output[-4000:]}")
    return json.loads(process.output.partition("report ")[2].splitlines()[0])


def cpu_of(processes):
    return sum(cpu_seconds(process.pid) for process in processes)


def row(runs, seconds, cpu, latency):
    return {"runs/s": runs / seconds, "CPU ms each": cpu / runs * 1000, "a lone run, ms": latency}
