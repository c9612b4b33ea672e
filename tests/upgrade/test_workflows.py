import pytest

from tests.support.waiting import wait_until
from tests.upgrade.version import PATIENCE, assert_kept, wait_for

pytestmark = pytest.mark.slow

# A run's id picks the method that it runs.
FLOWS = """
    import asyncio, dataclasses, os, time
    from notes import OLD
    from warrener.workflows import Workflow

    @dataclasses.dataclass
    class Order:
        recorded: list
        if not OLD:
            coupon: str | None = None

    class Flows(Workflow):
        type = "flows"

        async def run(self, input):
            return await getattr(self, f"run_{self.run_id}")(input)

        async def run_completed(self, input):
            return await self.task("echo", "completed")

        async def run_recorded(self, input):
            values = [self.now().isoformat(), self.random(), self.uuid(), self.record(os.getpid)]
            passed = 0 if OLD else self.version("added before the step")
            await self.task("echo", {"recorded": values})
            await self.signal("go")
            return [values, passed, self.version("added at the end")]

        async def run_large(self, input):
            text, binary = await self.task("echo", input), await self.task("echo", "binary")
            await self.signal("go")
            return [input == text == "large" * 60_000, binary == bytes(range(256))]

        async def run_signals(self, input):
            first = await self.signal("item")
            await self.signal("go")
            return [first] + [await self.signal("item") for _ in range(3)]

        async def run_timers(self, input):
            await self.signal("set")
            first, _ = await self.race(self.sleep(86400), self.sleep(5))
            await self.signal("go")
            return first

        async def run_parent(self, input):
            children = [self.child("flows", 1, id="quick"), self.child("flows", 2, id="slow")]
            return await asyncio.gather(*children)

        async def run_quick(self, input):
            return await self.task("echo", f"child {input}")

        async def run_slow(self, input):
            return [input, await self.signal("go")]

        async def run_queued(self, input):
            return await self.task("later", "queued")

        async def run_answered(self, input):
            return await self.task("meanwhile", "answered")

        async def run_failed(self, input):
            return [await self.task("echo", "before failing"), await self.task("echo", "fails")]

        async def run_cancelled(self, input):
            try:
                await self.signal("never")
            except asyncio.CancelledError:
                await self.task("echo", "cleaning up")
                raise

        async def run_unordered(self, input):
            steps = [asyncio.wait_for(self.task("later", f"part {n}"), None) for n in range(8)]
            return sorted([await each for each in asyncio.as_completed(steps)])

        async def run_changed(self, input):
            began = self.now()
            await self.sleep(0.01 if OLD else 86400)
            jitter = OLD or self.random()
            await self.task("echo", {"order": Order([self.uuid()])})
            await self.signal("go")
            return (self.now() - began).days

        async def run_unchecked(self, input):
            await self.signal("go")
            return time.time() > 0

        async def run_withdrawn(self, input):
            await self.race(self.task("later", "withdrawn"), self.signal("stop"))
            return await self.task("later", "after withdrawing")

        async def run_approved(self, input):
            await self.signal("set")
            return await self.race(self.signal("approved"), self.sleep(5))

        async def run_pending(self, input):
            return await self.task("echo", input)
"""

STEP = """
    from notes import OLD, note
    from warrener import NonCriticalError, Worker

    class Step(Worker):
        type = "%s"

        async def handle(self, task):
            if isinstance(task, dict) and "inputs" in task:
                note("steps", task["id"])
                return [task["config"], task["inputs"]]
            if isinstance(task, dict) and "order" in task:
                return None
            if isinstance(task, dict):
                return note("recorded", task["recorded"])
            note("steps", task[:20])
            if OLD and task == "fails":
                raise NonCriticalError("not yet")
            return bytes(range(256)) if task == "binary" else task
"""

# Waits until each run's steps are in the given states.
REACH = """
    for id, states in %r.items():
        while id not in [run.id for run in await workflows.list()]:  # A child starts later.
            await asyncio.sleep(0.05)
        while [step.state for step in await workflows.steps(id)] != states:
            await asyncio.sleep(0.05)
"""

DONE, WAITS = "completed", "running"
PARTS = [f"part {n}" for n in range(8)]


def test_runs_go_on_from_wherever_they_stood(old, new):
    steps = {name: STEP % name for name in ("echo", "later", "meanwhile")}
    for version in (old, new):
        version.add_workers(flows=FLOWS, graphs="from warrener.workflows import Graphs", **steps)
    store_runs(old)
    runs = old.ask("workflow", "list")
    assert {run["id"]: run["state"] for run in runs if run["state"] != "running"} == {
        "completed": "completed",
        "quick": "completed",
        "failed": "failed",
        "pending": "pending",
    }

    assert_kept(runs, new.ask("workflow", "list"))
    workers = new.run("flows", "graphs", *steps)
    results = new.script("""
        await workflows.start("flows", id="completed")  # The id is taken, so this starts nothing.
        await workflows.signal("signals", "item", "a repeat", signal_id="second")
        await workflows.signal("signals", "item", 4)
        for id in ("recorded", "large", "signals", "timers", "slow", "changed", "unchecked"):
            await workflows.signal(id, "go", "went")
        await workflows.resume("failed")
        await workflows.cancel("cancelled")
        while (await workflows.get("cancelled")).state != "cancelled":
            await asyncio.sleep(0.05)
        ids = [run.id for run in await workflows.list() if run.id != "cancelled"]
        return {id: await workflows.result(id) for id in ids}
    """)
    assert workers.stop() == 0

    (recorded,) = old.notes("recorded")
    assert results == {
        "completed": "completed",
        "recorded": [recorded, 0, 1],
        "large": [True, True],
        "signals": [1, 2, 3, 4],
        "timers": 1,
        "parent": ["child 1", [2, "went"]],
        "quick": "child 1",
        "slow": [2, "went"],
        "queued": "queued",
        "answered": "answered",
        "failed": ["before failing", "fails"],
        "pending": "pending",
        "unordered": PARTS,
        "changed": 0,
        "unchecked": True,
        "withdrawn": "after withdrawing",
        "approved": [0, "in time"],
        "graph": {"first": [1, {}], "second": [2, {"from": [1, {}]}]},
    }
    # No step that the old version finished has run again.
    others = ["after withdrawing", "cleaning up", "fails", "pending", "queued", "second"]
    assert sorted(new.notes("steps")) == sorted(others + PARTS)
    assert new.notes("recorded") == []


def store_runs(old):
    workers = old.run("flows", "graphs", "echo")
    old.script("""
        await workflows.start("flows", "large" * 60_000, id="large")
        ids = "completed recorded signals timers parent queued answered failed cancelled"
        for id in [*ids.split(), "unordered", "changed", "unchecked", "withdrawn", "approved"]:
            await workflows.start("flows", id=id)
        await workflows.signal("signals", "item", 1)
        await workflows.signal("signals", "item", 2, signal_id="second")
        first = GraphTask(id="first", type="echo", config=1)
        second = GraphTask(id="second", type="later", config=2, dependencies={"from": "first"})
        await workflows.start_graph(Graph([first, second]), id="graph")
    """)
    reached = {
        "completed": [DONE],
        "recorded": [DONE, WAITS],
        "large": [DONE, DONE, WAITS],
        "signals": [DONE, WAITS],
        "parent": [DONE, WAITS],
        "slow": [WAITS],
        "queued": [WAITS],
        "answered": [WAITS],
        "failed": [DONE, "failed"],
        "cancelled": [WAITS],
        "graph": [DONE, WAITS],
        "unordered": [WAITS] * 8,
        "changed": [DONE, DONE, WAITS],
        "unchecked": [WAITS],
        "withdrawn": [WAITS, WAITS],
    }
    old.script(REACH % reached)
    wait_for(lambda: old.backlog().get("later"), {"ready": 11})
    old.script('await workflows.signal("withdrawn", "stop")')
    wait_for(lambda: old.backlog().get("later"), {"ready": 12})
    # The short timer is set last, so that it is still running when the workers stop.
    old.script("""
        await workflows.signal("timers", "set")
        while len(await workflows.steps("timers")) < 3:
            await asyncio.sleep(0.05)
    """)
    assert workers.stop() == 0

    # A result, a signal and a start are left in the workflow's queue.
    meanwhile = old.run("meanwhile")
    old.script("""
        await workflows.signal("signals", "item", 3)
        await workflows.signal("approved", "set")
        await workflows.signal("approved", "approved", "in time")
        await workflows.start("flows", "pending", id="pending")
    """)
    wait_until(lambda: "answered" in old.notes("steps"), PATIENCE)
    assert meanwhile.stop() == 0
