"""A run whose own message is stashed says so, and can go on."""

import time

import pytest

from tests.support.waiting import eventually
from tests.workflows.stage import workflow
from warrener.client.stash import Selection, StashQueue
from warrener.errors import NonCriticalError, RefusedError
from warrener.protocol import queues
from warrener.protocol.message import STASHED_AT
from warrener.workflows import RunError, events
from warrener.workflows.engine import engine, messages
from warrener.workflows.engine.stash_watcher import StashWatcher
from warrener.workflows.worker import WorkflowWorker


@pytest.fixture(autouse=True)
def look_often(monkeypatch):
    monkeypatch.setattr(engine, "_MAX_IDLE", 0.2)


async def run(self, input):
    return [await self.task("echo", input), await self.task("echo", "b")]


async def until_paused(stage):
    with pytest.raises(RunError, match=r"paused: a message for it was stashed \(.*not today"):
        await stage.result()


async def serve_refusing(stage, monkeypatch, refused):
    async def refuse(tasks, proceed):
        for task in tasks:
            if any(task.message.body.startswith(b'{"is":"%s"' % kind) for kind in refused):
                task.fail(NonCriticalError("not today"))
        return await proceed()

    monkeypatch.setattr(WorkflowWorker, "interceptors", [refuse])
    return await stage.begin(run, "a")


@pytest.mark.parametrize("kind", [b"started", b"completed"])
async def test_a_stashed_message_pauses_its_run_and_a_resume_sends_it_again(
    stage, monkeypatch, kind
):
    await serve_refusing(stage, monkeypatch, refused := {kind})
    await until_paused(stage)
    refused.add(b"resumed")
    await stage.client.resume("r")
    await until_paused(stage)
    refused.clear()
    await stage.client.resume("r")
    assert await stage.result() == ["a", "b"]
    assert stage.echo.seen == ["a", "b"]


async def test_a_replay_of_the_stash_lets_the_run_go_on_too(stage, monkeypatch):
    worker = await serve_refusing(stage, monkeypatch, refused := {b"completed"})
    await until_paused(stage)
    refused.clear()
    transport, sent = worker._runtime.transport, []
    stash, publish = StashQueue(transport, "flow"), transport.publish

    async def note(queue, message, delay=0):
        sent.append(message.id)
        await publish(queue, message, delay)

    monkeypatch.setattr(transport, "publish", note)
    await stage.until(lambda: stash.replay(Selection()))
    await stage.until(lambda: stage.client.list(state="completed"))
    assert stage.echo.seen == ["a", "b"]
    assert len(sent) == len(set(sent))


async def test_a_step_that_the_broker_refused_is_sent_by_the_resume(stage, monkeypatch):
    transport = (await stage.add(workflow(run)))._runtime.transport
    publish, refused = transport.publish, {b'"b"'}

    async def refuse(queue, message, delay=0):
        if message.body in refused:
            raise RefusedError("not today")
        await publish(queue, message, delay)

    monkeypatch.setattr(transport, "publish", refuse)
    await stage.client.start("flow", "a", id="r")
    await until_paused(stage)
    refused.clear()
    await stage.client.resume("r")
    assert await stage.result() == ["a", "b"]


async def test_a_message_that_takes_the_place_of_another_in_the_stash_is_found(stage):
    transport = (await stage.add(workflow(run)))._runtime.transport
    watch = StashWatcher(transport, "idle", 60, messages.decode)

    async def stash(id):
        message = messages.for_run("idle", id, events.Completed(1), "token").message
        now = {STASHED_AT: int(time.time() * 1000)}
        await transport.publish(queues.stash("idle"), message.with_headers(now))

    async def both_are_told():
        await watch.check()
        return await transport.count("idle") == 2

    await stash("first")
    await watch.check()
    async with transport.read(queues.stash("idle")) as reader:
        await (await reader.take()).ack()
        await reader.flush()
    await stash("second")

    await eventually(both_are_told, timeout=5)
