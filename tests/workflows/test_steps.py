"""What passes between a run, its clients and the workers of its steps."""

import asyncio
import threading

import msgspec
import pytest
from structlog.testing import capture_logs

from tests.workflows.stage import Echo, workflow
from warrener import Client, InvalidTaskError, WarrenerError, Worker
from warrener.client.stash import Selection, StashQueue
from warrener.env import Env
from warrener.operations import OperationsWorker, operation
from warrener.workflows import RunError, Workflow, WorkflowClient


class Order(msgspec.Struct):
    total: int
    receipt: bytes = b""


class Typed(Workflow[Order]):
    type = "typed"

    async def run(self, order):
        return order.total


async def echoes(self, input):
    return await self.task("echo", input)


async def test_a_client_made_outside_any_loop_works_in_one(stage):
    await stage.add(workflow(echoes))
    client = await asyncio.to_thread(WorkflowClient, env=Env(stage.settings))
    async with client:
        assert await client.result(await client.start("flow", b"binary")) == b"binary"


async def test_a_bad_input_is_refused_by_whoever_is_given_the_class(stage):
    async with Client(env=Env(stage.settings)) as client:
        for send in (client.submit, stage.client.start):
            with pytest.raises(InvalidTaskError, match="Expected `int`"):
                await send(Typed, {"total": "five"})
        assert await client.transport.count("typed") == 0
        await stage.add(Typed)
        assert await stage.result(await client.call(Typed, Order(5))) == 5


async def test_a_start_with_another_types_id_leaves_nothing(stage):
    await stage.client.start("flow", id="r")
    with pytest.raises(WarrenerError, match="belongs to a run of flow"):
        await stage.client.start("other", b"binary", id="r")
    assert await stage.echo._runtime.transport.count("other") == 0
    assert await stage.db["workflowValues.files"].count_documents({}) == 0


async def test_an_operation_can_be_a_step(stage):
    class Shop(OperationsWorker):
        type = "shop"

        @operation(queue="shop/bills")
        async def bill(self, order: Order):
            return order.total + len(order.receipt)

    async def run(self, _):
        return [
            await self.task(Shop.bill, Order(5, b"ab")),
            await self.task(Shop.bill, {"total": 1}),
        ]

    await stage.add(Shop)
    await stage.begin(run)
    assert await stage.result() == [7, 1]


async def test_a_worker_with_another_database_says_so_and_can_be_shown_the_journal(stage):
    own = stage.settings["MONGO_URL"]
    name = stage.db.database().name
    elsewhere = own.replace(f"/{name}", f"/{name}-other")
    await stage.echo.stop()
    with capture_logs() as logs:
        lost = await stage.add(Echo, MONGO_URL=elsewhere)
        await stage.begin(echoes, 1)
        await stage.until(lambda: any("WORKFLOW_MONGO_URL" in each["event"] for each in logs))
    await lost.stop()
    await stage.add(Echo, MONGO_URL=elsewhere, WORKFLOW_MONGO_URL=own)
    assert await stage.result(await stage.client.start("flow", b"binary")) == b"binary"


async def test_a_failed_step_that_is_replayed_from_the_stash_is_kept_and_points_to_resume(stage):
    async def reasons():
        found = []
        await stash.browse(Selection(reason="warrener workflow resume r"), found.append)
        return found

    stage.echo.broken.add("bad")
    await stage.begin(echoes, "bad")
    with pytest.raises(RunError):
        await stage.result()
    stash = StashQueue(stage.echo._runtime.transport, "echo")
    await stage.until(lambda: stash.replay(Selection()))
    await stage.until(reasons)
    assert stage.echo.seen == ["bad"]


@pytest.mark.parametrize("how", ["cancel", "limit", "timeout", "child"])
async def test_nothing_follows_a_withdrawn_step_while_it_can_still_act(stage, how):
    class Charge(Worker):
        type = "charge"

        def handle(self, task):
            began.set()
            try:
                may_end.wait(60)  # Nothing interrupts a thread that waits like this.
            finally:
                stage.echo.seen.append("charged")

    async def charge(self, _):
        await self.task("charge")

    async def run(self, _):
        try:
            async with asyncio.timeout(3600 if how == "timeout" else None):
                await (self.child("child") if how == "child" else self.task("charge"))
        finally:
            await self.task("echo", "refund")

    began, may_end = threading.Event(), threading.Event()
    await stage.add(Charge)
    await stage.add(workflow(charge, "child"))
    await stage.begin(run, run_time_limit=3600 if how == "limit" else None)
    await stage.until(began.is_set)
    await stage.until(lambda: stage.db.workflowLeases.find_one())
    if how in ("cancel", "child"):
        await stage.client.cancel("r")
    else:
        store = stage.echo._runtime.transport.store
        await stage.until(lambda: store.count_delayed("flow"))
        store.skip(3600)
    looked_in_vain = {"moves": {"$regex": '"tries":1'}}
    await stage.until(lambda: stage.db.workflowJournal.find_one(looked_in_vain))
    assert ((await stage.client.get("r")).state, stage.echo.seen) == ("running", [])
    may_end.set()
    with pytest.raises(RunError, match=r"cancelled|timed_out|TimeoutError"):
        await stage.result()
    assert stage.echo.seen == ["charged", "refund"][: 1 if how == "limit" else 2]


@pytest.mark.parametrize("kind", ["task", "child"])
async def test_a_step_that_no_worker_has_taken_does_not_hold_up_a_cancellation(stage, kind):
    async def run(self, _):
        await getattr(self, kind)("nobody")

    await stage.begin(run)
    await stage.until_step("nobody")
    await stage.client.cancel("r")
    with pytest.raises(RunError, match="cancelled"):
        await stage.result()
