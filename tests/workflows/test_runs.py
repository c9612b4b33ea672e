import asyncio

import msgspec
import pytest

from tests.workflows.stage import workflow
from warrener import BrokerError, Client, CriticalError, RetryPolicy, WarrenerError, Worker
from warrener.env import Env
from warrener.workflows import RunError, StepFailedError, UnknownRunError, Workflow
from warrener.workflows.engine.journal import FORMAT
from warrener.workflows.worker import WorkflowWorker


async def order(self, input):
    both = await asyncio.gather(self.task("echo", input), self.task("echo", "b"))
    await self.sleep(0.01)
    return [*both, await self.signal("go")]


async def test_a_run_is_started_once_signalled_streamed_and_listed(stage):
    client = stage.client
    await client.start("flow", "a", id="r")
    await client.signal("r", "go", 3)  # before any process has heard of the run
    assert [(run.id, run.state) for run in await client.list()] == [("r", "pending")]
    await stage.begin(order, "another input")
    assert sorted([value async for _, value in client.stream("r")]) == ["a", "b"]
    assert await stage.result() == ["a", "b", 3]
    assert sorted(stage.echo.seen) == ["a", "b"]
    assert [(s.kind, s.state, sorted(s.depends_on)) for s in await client.steps("r")] == [
        ("task", "completed", []),
        ("task", "completed", []),
        ("timer", "completed", [1, 2]),
        ("signal", "completed", [3]),
    ]
    assert [run.id for run in await client.list(type="flow", state="completed")] == ["r"]
    assert await client.list(state="running") == []
    with pytest.raises(WarrenerError, match="is completed, so it cannot be signalled"):
        await client.signal("r", "go")
    with pytest.raises(WarrenerError, match="belongs to a run of flow"):
        await client.start("other", id="r")
    with pytest.raises(UnknownRunError):
        await client.result("unknown")


async def test_an_ordinary_task_starts_a_run_whose_input_is_checked(stage):
    class Order(msgspec.Struct):
        total: int

    class Typed(Workflow[Order]):
        type = "flow"

        async def run(self, order):
            return order.total

    await stage.add(Typed)
    async with Client(env=Env(stage.settings)) as client:
        good, bad = [await client.call("flow", {"total": total}) for total in (5, "five")]
    assert await stage.result(good) == 5
    with pytest.raises(RunError, match="Expected `int`"):
        await stage.result(bad)


async def test_a_step_has_its_own_limits_and_its_failure_can_be_compensated(stage):
    async def run(self, _):
        try:
            await self.task(
                "echo", "slow", time_limit=0.1, retry=RetryPolicy(attempts=2, delay=0.01)
            )
        except StepFailedError as error:
            return [error.error_type, await self.task("echo", "undo")]

    stage.echo.held.add("slow")
    await stage.begin(run)
    assert await stage.result() == ["TimeLimitError", "undo"]
    assert stage.echo.seen == ["slow", "slow", "undo"]


async def test_a_resume_runs_only_the_failed_step_again_even_in_a_child(stage):
    async def child(self, _):
        return [await self.task("echo", "c1"), await self.task("echo", "c2")]

    async def run(self, _):
        first = await self.task("echo", "first")
        return [first, *await asyncio.gather(self.child("child"), self.task("echo", "late"))]

    stage.echo.broken.add("c2")
    stage.echo.held.add("late")
    await stage.add(workflow(child, "child"))
    await stage.begin(run)
    for _ in range(2):
        with pytest.raises(RunError, match="c2 is broken"):
            await stage.result()
        stage.echo.held.clear()
        if stage.echo.seen.count("c2") == 2:
            stage.echo.broken.clear()
        await stage.client.resume("r")
    assert await stage.result() == ["first", ["c1", "c2"], "late"]
    assert sorted(stage.echo.seen) == ["c1", "c2", "c2", "c2", "first", "late"]


async def test_a_resume_keeps_what_other_branches_did_after_the_failure(stage):
    async def run(self, _):
        async def other():
            await self.signal("go")
            return await self.task("echo", "other")

        results = await asyncio.gather(self.task("echo", "bad"), other(), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise ValueError("one part failed") from results[0]
        return results

    stage.echo.broken.add("bad")
    await stage.begin(run)
    await stage.until_step("echo", "failed")
    await stage.client.signal("r", "go")
    with pytest.raises(RunError, match="one part failed"):
        await stage.result()
    stage.echo.broken.clear()
    await stage.client.resume("r")
    assert await stage.result() == ["bad", "other"]
    assert stage.echo.seen == ["bad", "other", "bad"]


async def test_changed_code_pauses_a_run_until_it_is_restored(stage):
    async def changed(self, input):
        await self.task("something/else")

    old = await stage.begin(order, "a")
    await stage.until_step("go")
    await old.stop()
    new = await stage.add(workflow(changed))
    await stage.client.signal("r", "go", 3)
    with pytest.raises(RunError, match=r"is paused: .* at step 1"):
        await stage.result()
    await stage.client.resume("r")
    with pytest.raises(RunError, match="is paused"):
        await stage.result()
    await new.stop()
    await stage.add(workflow(order))
    await stage.client.resume("r")
    assert await stage.result() == ["a", "b", 3]
    assert sorted(stage.echo.seen) == ["a", "b"]


@pytest.mark.parametrize(
    ("how", "state", "cleans_up"),
    [("cancel", "cancelled", True), ("terminate", "terminated", False)],
)
async def test_stopping_a_run_reaches_running_and_queued_steps_and_children(
    stage, how, state, cleans_up
):
    class Later(Worker):
        type = "later"

        async def handle(self, task):
            ran.append(task)

    async def child(self, _):
        await self.task("echo", "child's")

    async def run(self, _):
        try:
            steps = self.task("echo", "own"), self.task("later", "queued")
            await asyncio.gather(*steps, self.child("child", id="c"))
        finally:
            await self.task("echo", "clean up")

    ran = []
    stage.echo.held |= {"own", "child's"}
    await stage.add(workflow(child, "child"))
    await stage.begin(run)
    await stage.until(lambda: len(stage.echo.seen) == 2)
    await getattr(stage.client, how)("r")
    for id in "rc":
        with pytest.raises(RunError, match=state):
            await stage.result(id)
    await stage.until(lambda: sorted(stage.echo.cancelled) == ["child's", "own"])
    assert ("clean up" in stage.echo.seen) == cleans_up
    await stage.add(Later)
    async with Client(env=Env(stage.settings)) as client:
        await client.call("later", "behind it")
    assert ran == ["behind it"]


async def test_a_run_ends_at_its_time_limit_and_is_deleted_after_its_retention(stage):
    async def run(self, _):
        await self.task("echo", b"binary")
        await self.signal("never")

    await stage.begin(run, run_time_limit=3600, retention=5)
    await stage.until_step("never")
    stage.echo._runtime.transport.store.skip(3600)
    with pytest.raises(RunError, match="time limit of 3600 s"):
        await stage.result()

    async def nothing_is_left():
        names = await stage.db.database().list_collection_names()
        return not any([await stage.db[name].count_documents({}) for name in names])

    await stage.until(nothing_is_left)


async def test_a_sleeping_run_leaves_memory_and_may_outsleep_the_longest_delay(stage):
    async def run(self, _):
        began = self.now()
        await self.sleep(45 * 86400)
        return (self.now() - began).days

    worker = await stage.begin(run)
    store = worker._runtime.transport.store
    for days in (30, 15):
        await stage.until(
            lambda d=days: d - 1 < dict(store.unfinished()).get("flow", 0) / 86400 <= d
        )
        assert len(worker._engine.cache) == 0
        store.skip(days * 86400)
    assert await stage.result() == 45


async def test_what_was_recorded_but_not_sent_is_sent_and_nothing_runs_twice(stage, monkeypatch):
    worker = await stage.add(workflow(order))
    transport, failed = worker._runtime.transport, set()
    publish = transport.publish

    async def fail_once(queue, message, delay=0):
        if queue == "echo" and message.body == b'"b"' and not failed:
            failed.add(message.id)
            raise BrokerError("the link is down")
        if queue == "flow" and "warrener-attempt" in message.headers:
            await stage.until_step("echo", "completed")
        await publish(queue, message, delay)

    monkeypatch.setattr(transport, "publish", fail_once)
    await stage.client.start("flow", "a", id="r")
    await stage.client.signal("r", "go", 3)
    assert await stage.result() == ["a", "b", 3]
    assert failed and stage.echo.seen == ["a", "b"]


async def test_two_processes_share_long_runs_and_run_each_step_once(stage):
    async def run(self, base):
        total = sum(await asyncio.gather(*(self.task("echo", base + n) for n in range(40))))
        for n in range(40, 50):
            total += await self.task("echo", base + n)
        return total

    for _ in range(2):
        await stage.add(workflow(run), BATCH_SIZE="3")
    ids = [await stage.client.start("flow", base) for base in (0, 50, 100)]
    assert sum([await stage.result(id) for id in ids]) == sum(range(150))
    assert sorted(stage.echo.seen) == list(range(150))


async def test_a_child_whose_id_is_taken_fails_and_the_other_run_is_left_alone(stage):
    async def run(self, is_parent):
        return await (self.child("flow", False, id="other") if is_parent else self.signal("go"))

    await stage.client.start("flow", False, id="other")
    await stage.begin(run, True)
    with pytest.raises(RunError, match="belongs to another run"):
        await stage.result()
    await stage.client.signal("other", "go", 1)
    assert await stage.result("other") == 1


async def test_a_run_in_a_later_format_waits_without_holding_up_its_batch(stage, monkeypatch):
    async def run(self, _):
        return await self.signal("go")

    worker = await stage.begin(run)
    await stage.client.start("flow", id="later")
    for id in ("r", "later"):
        await stage.until_step("go", id=id)
    await worker.stop()
    await stage.db.workflowJournal.update_one({"_id": "run:later"}, {"$set": {"v": FORMAT + 1}})
    for id in ("later", "r"):
        await stage.client.signal(id, "go", id)
    policy = RetryPolicy(delay=300, max_delay=300)
    monkeypatch.setattr(WorkflowWorker, "retry_on", {CriticalError: policy})
    await stage.add(workflow(run))
    assert await stage.result() == "r"
    store = stage.echo._runtime.transport.store
    await stage.until(lambda: dict(store.unfinished()).get("flow", 0) > 0)
    await stage.db.workflowJournal.update_one({"_id": "run:later"}, {"$set": {"v": FORMAT}})
    store.skip(3600)
    assert await stage.result("later") == "later"


async def test_timers_that_a_long_run_left_behind_do_not_each_read_its_journal(stage, monkeypatch):
    async def run(self, input):
        for _ in range(300):
            self.sleep(1000)
        return input

    async def note(ids):
        read.extend(ids)
        return await first_entries(ids)

    worker = await stage.begin(run, "first")
    journal, store = worker._engine.journal, worker._runtime.transport.store
    read, first_entries = [], journal.first_entries
    monkeypatch.setattr(journal, "first_entries", note)
    assert await stage.result() == "first"
    await stage.until(lambda: store.count_delayed("flow") == 300)
    store.skip(1000)
    await stage.until(lambda: not store.unfinished())
    assert read == []

    for collection in (journal.entries, journal.requests):  # as when it expires
        await collection.delete_many({})
    await stage.client.start("flow", "again", id="r")
    assert await stage.result() == "again"
