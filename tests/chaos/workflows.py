"""Runs with parallel steps, timers and signals, on two workflow processes, under faults."""

import asyncio
import contextlib
import itertools
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from pymongo.errors import PyMongoError

from tests.chaos.harness import Harness
from tests.chaos.run import STUCK_AFTER, shuffled_rounds, unfinished, until
from tests.support.fleet import Fleet
from tests.workflows.simulation.property import disagreement
from warrener import BrokerError, WarrenerError
from warrener.env import Env
from warrener.workflows import WorkflowClient

FLOW = """
    import asyncio
    from warrener.workflows import Workflow

    class Flow(Workflow[int]):
        type = "flow"

        async def run(self, n):
            def step(stage, value):
                return self.task("step", {"run": n, "stage": stage, "value": value})

            parts = await asyncio.gather(step(0, n), step(0, n + 1), step(0, n + 2))
            middle, _ = await asyncio.gather(step(1, sum(parts)), self.sleep(1))
            first, second = await self.signal("go"), await self.signal("go")
            return [parts, await step(2, middle + first - second)]
"""
STEP = """
    import asyncio, random, time
    from warrener import Worker

    class Step(Worker):
        type = "step"
        simultaneous_tasks = 20

        async def handle(self, task):
            with open("starts", "a") as log:
                print(task["run"], task["stage"], self.message.id, time.time(), file=log)
            await asyncio.sleep(random.uniform(0, 0.2))
            return task["value"] * 2
"""
STEPS = 5
# A worker looks at the journal and then starts; a duplicate may be recorded in between.
MOMENT = 2  # seconds


def expected_result(n):
    return [[2 * n, 2 * n + 2, 2 * n + 4], 2 * (12 * n + 12 + 1000 - 1)]


class WorkflowHarness(Harness):
    folders = {"flow 1": "flow", "flow 2": "flow", "step 1": "step", "step 2": "step"}  # noqa: RUF012

    def fleet(self, settings):
        fleet = Fleet(self.enter_context(tempfile.TemporaryDirectory()), settings)
        fleet.add_worker("flow", FLOW)
        fleet.add_worker("step", STEP)
        self.log = Path(fleet.write("starts", ""))
        return fleet

    def faults(self):
        faults = super().faults().items()
        return {name: f for name, f in faults if "Redis" not in name and "grouper" not in name}

    def starts(self):
        """Of every call of the step's handler: the run, the stage, the step's id and the time."""
        self.check_workers()
        rows = map(str.split, self.log.read_text().split("\n")[:-1])
        return [(int(run), int(stage), id, float(at)) for run, stage, id, at in rows]


async def run(run_count, fault_count, seed, say):
    """Return `{check: (expected, found)}`."""
    chance, started = random.Random(seed), time.monotonic()
    with WorkflowHarness() as harness:
        harness.start()
        faults = harness.faults()
        names = [*itertools.islice(shuffled_rounds(faults, chance), fault_count), None]
        bounds = [run_count * part // len(names) for part in range(len(names) + 1)]
        env = Env({"REGISTRY_URL": harness.rabbit.url, "MONGO_URL": harness.mongo_url})
        async with WorkflowClient(env=env) as client:
            for name, (start, end) in zip(names, itertools.pairwise(bounds), strict=True):
                sending = asyncio.gather(*(begin(client, n) for n in range(start, end)))
                if name:
                    await until(lambda n=start: any(row[0] >= n for row in harness.starts()), 0.02)
                    await asyncio.sleep(chance.uniform(0, 0.3))
                    say(f"{time.monotonic() - started:5.0f} s  past run {start:,}: {name}")
                    await asyncio.to_thread(faults[name])
                await asyncio.wait_for(sending, STUCK_AFTER)
            results = await asyncio.gather(*(result(client, n) for n in range(run_count)))
        with contextlib.suppress(AssertionError):  # the table then shows what is left
            await until(lambda: unfinished(harness.queue_lengths()) == 0, interval=0.5)
        starts, lengths = harness.starts(), harness.queue_lengths()
    seconds, steps = time.monotonic() - started, len({row[2] for row in starts})
    say(f"{run_count:,} runs, {fault_count} faults, seed {seed}, {seconds:.0f} s")
    say(f"{len(starts) - steps:,} steps were repeated in all, as a fault allows until recorded")
    right = sum(found == expected_result(n) for n, found in enumerate(results))
    return {
        "runs with the right result": (run_count, right),
        "steps": (run_count * STEPS, steps),
        "recorded steps run again": (0, repeats_of_recorded(starts)),
        "stashed": (0, sum(n for name, n in lengths.items() if name.startswith("stash/"))),
        "still queued": (0, unfinished(lengths)),
    }


async def simulate(count, seed, say):
    """The property test, on many more generated workflows than the test suite draws."""
    started, agreed = time.monotonic(), 0
    for number in range((seed - 1) * count, seed * count):
        if found := await disagreement(number):
            say(found)
        agreed += not found
    say(f"{count:,} programs, seed {seed}, {time.monotonic() - started:.0f} s")
    return {"programs that agree with their undisturbed run": (count, agreed)}


async def begin(client, n):
    """As a careful client does: again, with the same ids, until it is confirmed."""
    id = f"run-{n}"
    await publish_until_confirmed(lambda: client.start("flow", n, id=id))
    for value in (1000, 1):
        await publish_until_confirmed(lambda value=value: signal(client, id, value))


async def signal(client, id, value):
    try:
        await client.signal(id, "go", value, signal_id=f"signal-{value}")
    except WarrenerError:
        if (await client.get(id)).state != "completed":  # by a try that had seemed to fail
            raise


async def publish_until_confirmed(request):
    while True:
        with contextlib.suppress(BrokerError, PyMongoError):
            return await request()
        await asyncio.sleep(0.5)


async def result(client, n):
    try:
        return await publish_until_confirmed(lambda: client.result(f"run-{n}", timeout=STUCK_AFTER))
    except Exception as error:
        return error


def repeats_of_recorded(starts):
    """A stage begins only once the one before it is recorded."""
    times = defaultdict(list)
    for run, stage, _, at in starts:
        times[run, stage].append(at)
    return sum(at > min(times[run, stage + 1], default=at) + MOMENT for run, stage, _, at in starts)
