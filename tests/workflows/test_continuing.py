"""`continue_as_new`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.workflows.stage import workflow
from warrener.workflows import RunError
from warrener.workflows.blobs import Blobs
from warrener.workflows.engine import journal
from warrener.workflows.engine.retention import prune_continued


async def collect(self, items):
    item = await self.signal("item")
    if item == "end":
        return items
    self.signal("item")  # It may take a signal that is never read.
    self.continue_as_new([*items, await self.task("echo", item)])


@pytest.mark.parametrize("replicas", [1, 2])
async def test_no_signal_is_lost_or_doubled(stage, replicas):
    await stage.client.start("flow", [], id="r")
    for n in range(30):
        if n == 10:
            for _ in range(replicas):
                await stage.add(workflow(collect), BATCH_SIZE="4")
        for repeat in {n, n // 2}:
            await stage.client.signal("r", "item", repeat, signal_id=str(repeat))
    await stage.client.signal("r", "item", "end")
    assert await stage.result() == stage.echo.seen == list(range(30))


async def test_memory_and_journal_stay_bounded(stage, monkeypatch):
    async def run(self, count):
        await self.task("echo", count)
        if count < 40:
            self.continue_as_new(count + 1)
        return await self.race(self.signal("go"), self.task("echo", "last"))

    monkeypatch.setattr(journal, "_PRUNE_AFTER", timedelta(0))
    stage.echo.held.add("last")
    worker = await stage.begin(run, 0)
    await stage.until_step("go")
    history = worker._engine.cache["r"].history
    assert max(map(len, (history.transitions, history.by_cause, history.issued))) <= 3
    await prune_continued(worker._engine.journal)
    assert await stage.db.workflowJournal.count_documents({}) == 3
    await worker.stop()
    await stage.add(workflow(run))
    stage.echo.held.clear()
    assert await stage.result() == [1, "last"]
    assert len(await stage.client.steps("r")) == 3


async def test_a_child_continues_from_a_task_group_and_is_resumed(stage):
    async def child(self, input):
        async def again():
            self.continue_as_new(b"binary")

        if input is None:
            self.task("echo", "not awaited")
            async with asyncio.TaskGroup() as group:
                group.create_task(again())
        if stage.echo.broken:
            raise ValueError("not yet")
        return input

    async def run(self, _):
        return await self.child("child")

    stage.echo.broken.add("anything")
    await stage.add(workflow(child, "child"))
    await stage.begin(run)
    with pytest.raises(RunError, match="not yet"):
        await stage.result()
    stage.echo.broken.clear()
    await stage.client.resume("r")
    assert await stage.result() == b"binary"
    assert stage.echo.seen == ["not awaited"]


async def test_a_run_that_never_waits_between_generations_can_be_cancelled(stage):
    async def run(self, _):
        await self.sleep(0)
        self.continue_as_new()

    await stage.begin(run)
    await stage.until(lambda: stage.db.workflowJournal.find_one({"base": {"$gt": 1}}))
    await stage.client.cancel("r")
    with pytest.raises(RunError, match="cancelled"):
        await stage.result()


async def test_a_cancellation_does_not_wait_for_a_task_that_holds_up_the_next_generation(stage):
    async def run(self, is_second):
        if not is_second:
            self.task("nobody")
            self.continue_as_new(True)
        try:
            await self.signal("never")
        finally:
            await self.task("echo", "clean up")

    await stage.begin(run)
    await stage.until_step("nobody")
    await stage.client.cancel("r")
    with pytest.raises(RunError, match="cancelled"):
        await stage.result()
    assert stage.echo.seen == ["clean up"]


async def test_old_large_values_are_deleted_unless_they_are_still_wanted(stage, monkeypatch):
    async def run(self, input):
        if input == b"first":
            await self.signal("go")
            await self.task("echo", b"old")
            self.continue_as_new(b"second")
        await self.signal("end")
        return [input, await self.signal("unread")]

    monkeypatch.setattr(journal, "_PRUNE_AFTER", timedelta(0))
    worker = await stage.begin(run, b"first")
    await stage.client.signal("r", "unread", b"carried")
    blobs, files = worker._engine.journal.blobs, stage.db["workflowValues.files"]
    on_its_way = await blobs.save("r", b"sent again")
    await files.update_many({}, {"$set": {"uploadDate": datetime(2020, 1, 1, tzinfo=UTC)}})
    await blobs.save("r", b"sent again")
    await stage.client.signal("r", "go")
    await stage.until_step("end")
    await worker.stop()
    await prune_continued(journal.Journal(stage.db))
    assert await files.count_documents({}) == 4  # Only the first input has gone.
    assert await stage.db["workflowValues.chunks"].count_documents({}) == 4
    assert await Blobs(stage.db).load("r", on_its_way) == b"sent again"
    await stage.add(workflow(run))
    await stage.client.signal("r", "end")
    assert await stage.result() == [b"second", b"carried"]
