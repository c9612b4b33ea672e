"""A run in memory, with its resumes and its journal entries: no broker and no database."""

import asyncio
import itertools
import time

import bson
import pytest

from tests.workflows.stage import workflow
from warrener.workflows import Graph, GraphError, Graphs, GraphTask, events
from warrener.workflows.blobs import decode_value, pack
from warrener.workflows.engine import journal, messages
from warrener.workflows.engine.cache import RunCache
from warrener.workflows.replay import execution
from warrener.workflows.replay.run import Run
from warrener.workflows.steps.protocol import step_id

causes = map(str, itertools.count())


async def begin(flow, input=None):
    run = Run("r", "t" * 20, flow()._new_execution, None)
    await give(run, events.Started(pack(input, blobs := {})), blobs)
    return run


async def give(run, event, blobs=None):
    run.blobs |= blobs or {}
    assert run.accepts(event)
    await run.apply(event, next(causes))


def result_of(run):
    assert run.history.state == "completed", run.history.error
    value = run.history.finish.value
    return decode_value(run.blobs[value.blob] if value.blob else bytes(value.json))


async def test_a_value_that_made_the_run_fail_is_made_anew_by_a_resume():
    async def flow(self, _):
        return 1 / self.record(divisors.pop)

    divisors = [4, 0]
    run = await begin(workflow(flow))
    await give(run, events.Resumed())
    assert result_of(run) == 0.25


async def test_a_resumed_run_keeps_its_time_at_a_replay_and_its_timers_their_ends(monkeypatch):
    async def flow(self, _):
        long, short = self.sleep(500), self.sleep(5)
        saved = self.task("save", [self.now(), self.uuid()])
        if broken:
            raise ValueError
        await asyncio.gather(short, saved)
        return long.done()

    broken, began = True, time.time()
    run = await begin(workflow(flow))
    await give(run, events.Completed(2))
    broken = False
    monkeypatch.setattr(time, "time", lambda: began + 100)
    await give(run, events.Resumed())
    sent = [
        each for transition in run.unsaved for each in messages.sent_by("f", run, transition, False)
    ]
    assert [round(each.delay) for each in sent if each.queue == "f"] == [400]
    run.close()
    await give(run, events.Completed(max(run.history.open)))
    assert result_of(run) is False


@pytest.mark.parametrize("shape", ["chain", "fan"])
async def test_a_graph_of_ten_thousand_tasks_is_resumed_after_half_have_failed(shape):
    def needs(n):
        return {"last": str(n - 1)} if shape == "chain" and n else {}

    tasks = [GraphTask(str(n), "t", None, needs(n)) for n in range(10_000)]
    run = await begin(Graphs, Graph(tasks))
    history = run.history
    for n in itertools.count():
        if not history.open:
            break
        fails = n % 2 if shape == "fan" else n == 5000
        await give(run, events.Failed(n + 1, "no") if fails else events.Completed(n + 1))
    await give(run, events.Resumed())
    again = 0
    while history.open:
        for step in list(history.open):
            await give(run, events.Completed(step))
            again += 1
    assert (again, len(result_of(run))) == (5000, 10_000)


async def test_a_resume_finds_each_result_its_step_without_a_search():
    async def flow(self, _):
        steps = [self.task("t", n) for n in range(10_000)]
        if broken:
            raise ValueError
        return await asyncio.gather(*steps)

    broken = True
    run = await begin(workflow(flow))
    for n in reversed(range(10_000)):
        await give(run, events.Completed(n + 1, pack(n, {})))
    broken, began = False, time.process_time()
    await give(run, events.Resumed())
    assert result_of(run) == list(range(10_000))
    assert time.process_time() - began < 10  # a search takes minutes


def test_a_long_cycle_is_named_briefly():
    tasks = [GraphTask(str(n), "t", None, {"x": str((n + 1) % 10_000)}) for n in range(10_000)]
    with pytest.raises(GraphError, match=r"^the graph has a cycle: .{,400}$"):
        Graph(tasks).check()


def test_the_largest_entry_fits_in_a_document():
    settled = [step_id("t" * 20, 10**8 + n) for n in range(execution.MAX_OPEN_STEPS)]
    entry = {"moves": "x" * journal._MAX_INLINE_BYTES, "result": "x" * 300_000, "settled": settled}
    assert len(bson.encode(entry)) < 16 * 2**20


@pytest.mark.parametrize("kind", ["task", "child"])
async def test_a_heavy_run_shares_the_cache_with_a_light_one(kind):
    async def flow(self, _):
        await getattr(self, kind)("t")

    heavy, light = await begin(workflow(flow)), await begin(workflow(flow))
    heavy.id, heavy.size = "heavy", 2**30
    cache = RunCache(2**20, 30)
    for run in (heavy, light):
        cache.keep(run)
    assert set(cache) == {"heavy", "r"}
    cache.close()
