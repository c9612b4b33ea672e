"""A client that waits for its runs is told of their ends."""

import asyncio

import pytest

from tests.workflows.stage import Stage
from warrener.workflows import RunError, client
from warrener.workflows.engine import messages


async def run(self, input):
    return await self.task("echo", input)


@pytest.fixture
async def stage(mongo_url, amqp_url):
    async with Stage(mongo_url, amqp_url) as stage:
        await stage.begin(run, "first")
        assert await stage.result() == "first"
        yield stage


async def test_a_result_comes_without_a_look_at_the_journal(stage, monkeypatch):
    monkeypatch.setattr(client, "_MAX_POLL_INTERVAL", 3600)
    monkeypatch.setattr(stage.client._own.statuses, "ask", None)
    for value in ("small", "x" * 100_000, "x" * 5_000_000):
        assert await stage.result(await stage.client.start("flow", [value])) == [value]


async def test_a_failure_is_heard_at_once_and_a_resume_is_followed(stage, monkeypatch):
    monkeypatch.setattr(client, "_MAX_POLL_INTERVAL", 3600)
    stage.echo.broken.add("bad")
    id = await stage.client.start("flow", "bad")
    with pytest.raises(RunError, match="bad is broken"):
        await stage.result(id)
    stage.echo.broken.clear()
    await stage.client.resume(id)
    assert await stage.result(id) == "bad"
    assert await stage.result(await stage.client.start("flow", "other", id="r")) == "first"


async def test_few_of_many_runs_send_a_notice_and_a_lost_one_does_no_harm(stage, monkeypatch):
    notice, lost = messages.finish_notification, []
    monkeypatch.setattr(messages, "finish_notification", lambda run: lost.append(notice(run)))
    ids = await asyncio.gather(*(stage.client.start("flow", n) for n in range(50)))
    assert await asyncio.gather(*map(stage.result, ids)) == list(range(50))
    await stage.until(lambda: len(list(filter(None, lost))) == 16)
