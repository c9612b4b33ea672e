"""Events count in the order in which they happened, whenever the engine hears of them."""

import asyncio
import time

import pytest

from tests.workflows.stage import workflow
from warrener.workflows import RunError


@pytest.fixture
def skip(stage, monkeypatch):
    """Moves the clock and the delayed messages on, as the broker keeps real time here."""
    real, skipped = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + skipped[0])

    def skip(seconds):
        skipped[0] += seconds
        stage.echo._runtime.transport.store.notify()

    return skip


async def approval(self, _):
    return await self.race(self.signal("approved"), self.sleep(500))


async def approval_with_wait_for(self, _):
    try:
        return [0, await asyncio.wait_for(self.signal("approved"), 500)]
    except TimeoutError:
        return [1, None]


@pytest.mark.parametrize("run", [approval, approval_with_wait_for])
async def test_only_a_signal_that_was_sent_in_time_beats_its_deadline(stage, skip, run):
    worker = await stage.add(workflow(run))
    for id in ("early", "late"):
        await stage.client.start("flow", id=id)
        await stage.until_step("approved", id=id)
    await worker.stop()
    await stage.client.start("flow", id="unheard of")
    await stage.client.signal("early", "approved", True, signal_id="once")
    skip(1000)
    await stage.client.signal("early", "approved", True, signal_id="once")
    for id in ("late", "unheard of"):
        await stage.client.signal(id, "approved", True)
    await stage.add(workflow(run))
    results = [await stage.result(id) for id in ("early", "late", "unheard of")]
    assert results == [[0, True], [1, None], [1, None]]


async def test_a_deadline_waits_for_a_signal_that_another_process_still_holds(stage, skip):
    worker = await stage.begin(approval)
    await stage.until_step("approved")
    await worker.stop()
    await stage.client.signal("r", "approved", True)
    async with stage.echo._runtime.transport.read("flow") as reader:
        await reader.take()
        await stage.add(workflow(approval))
        skip(500)
        twice_put_off = {"moves": {"$regex": '"tries":2'}}
        await stage.until(lambda: stage.db.workflowJournal.find_one(twice_put_off))
    assert await stage.result() == [0, True]


@pytest.mark.parametrize("in_time", [True, False])
@pytest.mark.parametrize("limit", ["timeout", "run"])
async def test_a_limit_counts_when_a_step_finished_and_not_the_outage(stage, skip, limit, in_time):
    async def run(self, _):
        async with asyncio.timeout(500 if limit == "timeout" else None):
            return [await self.task("echo", "slow"), await self.task("echo", "next")]

    options = {"run_time_limit": 500 if limit == "run" else None}
    stage.echo.held.add("slow")
    worker = await stage.begin(run, **options)
    await stage.until(lambda: stage.echo.seen)
    await worker.stop()
    store = stage.echo._runtime.transport.store
    skip(0 if in_time else 550)
    stage.echo.held.clear()
    await stage.until(lambda: "echo" not in dict(store.unfinished()))
    skip(1000)
    await stage.add(workflow(run, **options))
    if in_time:
        assert await stage.result() == ["slow", "next"]
    else:
        with pytest.raises(RunError, match=r"TimeoutError|time limit"):
            await stage.result()
        assert stage.echo.seen == ["slow"]


async def test_a_run_that_starts_late_still_waits_in_full_after_its_first_step(stage, skip):
    async def run(self, _):
        await self.task("echo", "please approve")
        return await approval(self, None)

    await stage.client.start("flow", id="r")
    skip(1000)
    await stage.add(workflow(run))
    await stage.until_step("approved")
    await stage.client.signal("r", "approved", True)
    assert await stage.result() == [0, True]
