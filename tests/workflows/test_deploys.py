"""Old and new code side by side, and knowing before a deploy which runs it would pause."""

import json

import pytest

from tests.workflows.stage import workflow
from warrener.testing import assert_runs_replay
from warrener.workflows import RunError
from warrener.workflows.replay import sequencer

FLOW = """
    from warrener.workflows import Workflow

    class Flow(Workflow):
        type = "flow"

        async def setup(self):
            self.first = %r

        async def run(self, input):
            await self.task("echo", self.first)
            await self.signal("go")
"""


async def old(self, input):
    await self.task("echo", "a")
    await self.signal("go")
    return await self.task("echo", input)


async def guarded(self, input):
    if self.version("check first"):
        await self.task("echo", "check")
    return await old(self, input)


async def unguarded(self, input):
    await self.task("echo", "check")
    return await old(self, input)


async def test_no_run_pauses_while_old_and_new_replicas_share_a_guarded_change(stage):
    for run in (old, guarded):
        await stage.add(workflow(run), BATCH_SIZE="1")
    ids = [await stage.client.start("flow", n) for n in range(20)]
    for id in ids:
        await stage.client.signal(id, "go")
    assert [await stage.result(id) for id in ids] == list(range(20))


async def test_a_run_that_only_old_code_could_serve_goes_on_when_new_code_is_back(
    stage, monkeypatch
):
    monkeypatch.setattr(sequencer, "_MAX_TRIES", 2)
    new = await stage.begin(guarded, 7)
    await stage.until_step("go")
    await new.stop()
    rolled_back = await stage.add(workflow(old))
    await stage.client.signal("r", "go")
    await stage.until(lambda: stage.client.list(state="paused"))
    await rolled_back.stop()
    await stage.add(workflow(guarded))
    await stage.until(lambda: stage.client.list(state="completed"))
    assert await stage.result() == 7


async def test_a_paused_run_that_was_cancelled_ends_once_the_code_is_restored(stage):
    worker = await stage.begin(old)
    await stage.until_step("go")
    await worker.stop()
    worker = await stage.add(workflow(unguarded))
    await stage.client.cancel("r")
    with pytest.raises(RunError, match=r'paused: .*\$ was "a", and now is "check".*terminate it'):
        await stage.result()
    await worker.stop()
    await stage.add(workflow(old))
    await stage.until(lambda: stage.client.list(state="cancelled"))


async def waiting_run(stage):
    """Leave one run open and one finished, and return the journal."""
    worker = await stage.begin(old)
    await stage.client.start("flow", id="finished")
    await stage.client.signal("finished", "go")
    await stage.result("finished")
    await stage.until_step("go")
    await worker.stop()
    return await stage.db.workflowJournal.find().to_list(None)


async def test_a_test_can_replay_the_open_runs_and_changes_nothing(stage):
    journal = await waiting_run(stage)
    assert await assert_runs_replay(workflow(guarded), env=stage.settings) == 1
    with pytest.raises(AssertionError, match=r"would pause runs:\nr \(flow\): .* at step 1"):
        await assert_runs_replay(workflow(unguarded), env=stage.settings)
    assert await stage.db.workflowJournal.find().to_list(None) == journal


async def test_the_command_lists_the_runs_that_would_pause(stage, fleet):
    await waiting_run(stage)
    fleet.env["MONGO_URL"] = stage.settings["MONGO_URL"]
    fleet.add_worker("flow", FLOW % "a")
    done = fleet.command("workflow", "check")
    assert (done.returncode, done.stdout) == (0, "Replayed 1 open run; 0 would pause.\n")
    fleet.add_worker("flow", FLOW % "other")
    done = fleet.command("workflow", "check", "flow", "--json")
    assert done.returncode == 1
    assert [run["id"] for run in json.loads(done.stdout)["mismatches"]] == ["r"]
