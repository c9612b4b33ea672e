"""A resume goes back to the failure, but does not repeat what has been done since."""

import asyncio

import pytest

from tests.workflows.stage import workflow
from warrener.workflows import RunError


async def echoes(self, name):
    return await self.task("echo", name)


async def resume_after(stage, reason):
    with pytest.raises(RunError, match=reason):
        await stage.result()
    stage.echo.broken.clear()
    await stage.client.resume("r")


@pytest.mark.parametrize("id", [None, "named"])
@pytest.mark.parametrize("still_running", [False, True])
async def test_a_child_that_began_after_the_failure_is_kept(stage, id, still_running):
    async def run(self, _):
        async def other():
            await self.signal("go")
            return await self.child("child", "other", id=id)

        branch = asyncio.create_task(other())
        try:
            first = await self.task("echo", "bad")
        finally:
            await self.signal("end")
        return [first, await branch]

    stage.echo.broken.add("bad")
    stage.echo.held |= {"other"} if still_running else set()
    await stage.add(workflow(echoes, "child"))
    await stage.begin(run)
    await stage.until_step("echo", "failed")
    await stage.client.signal("r", "go")
    await stage.until(lambda: "other" in stage.echo.seen)
    await stage.until_step("child", "running" if still_running else "completed")
    await stage.client.signal("r", "end")
    await resume_after(stage, "bad is broken")
    await stage.until_step("echo", "completed")
    stage.echo.held.clear()
    assert await stage.result() == ["bad", "other"]
    assert len({step.child for step in await stage.client.steps("r") if step.child}) == 1
    assert stage.echo.seen == ["bad", "other", "bad"]


async def test_a_child_that_the_failure_cancelled_is_started_afresh(stage):
    async def run(self, _):
        async with asyncio.TaskGroup() as group:
            both = [group.create_task(self.child("child", name)) for name in ("bad", "slow")]
        return [each.result() for each in both]

    async def is_cancelled():
        return await stage.client.list(state="cancelled")

    stage.echo.broken.add("bad")
    stage.echo.held.add("slow")
    await stage.add(workflow(echoes, "child"))
    await stage.begin(run)
    await stage.until(is_cancelled)
    stage.echo.held.clear()
    await resume_after(stage, "bad is broken")
    assert await stage.result() == ["bad", "slow"]


async def test_a_child_that_passed_its_time_limit_is_started_afresh(stage):
    async def waits(self, input):
        return [input, await self.signal("go")]

    async def run(self, _):
        return await self.child("child", b"kept apart", id="c", time_limit=3600)

    async def new_child():
        return [s.child for s in await stage.client.steps("r") if s.child != "c"]

    await stage.add(workflow(waits, "child"))
    await stage.begin(run)
    store = stage.echo._runtime.transport.store
    await stage.until(lambda: dict(store.unfinished()).get("child", 0) > 3000)
    store.skip(3600)
    await resume_after(stage, "time limit")
    await stage.until(lambda: stage.client.list(type="child", state="running"))
    await stage.client.signal(*await new_child(), "go", 1)
    assert await stage.result() == [b"kept apart", 1]


async def test_a_second_resume_keeps_what_the_first_achieved(stage):
    async def run(self, _):
        return [await step for step in [self.task("echo", name) for name in "ab"]]

    stage.echo.broken |= {"a", "b"}
    stage.echo.held.add("a")
    await stage.begin(run)
    await stage.until_step("echo", "failed")
    stage.echo.held.clear()
    await resume_after(stage, "a is broken")
    await resume_after(stage, "b is broken")
    assert await stage.result() == ["a", "b"]
    assert sorted(stage.echo.seen) == ["a", "a", "b", "b"]


@pytest.mark.parametrize("value", ["uuid", "random", "now"])
async def test_a_finished_step_whose_input_was_a_recorded_value_is_not_repeated(stage, value):
    async def run(self, _):
        async def other():
            await self.signal("go")
            return await self.task("echo", str(getattr(self, value)()))

        results = await asyncio.gather(self.task("echo", "bad"), other(), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise results[0]
        return results

    stage.echo.broken.add("bad")
    await stage.begin(run)
    await stage.until_step("echo", "failed")
    await stage.client.signal("r", "go")
    await resume_after(stage, "bad is broken")
    result = await stage.result()
    assert stage.echo.seen == ["bad", result[1], "bad"]
