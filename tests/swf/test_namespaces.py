import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.swf.fake import faults, model
from tests.swf.workers import Calc, OneStep
from warrener import SettingError
from warrener.transports.aws.swf.namespace import escape, unescape
from warrener.workflows import RunError
from warrener.workflows.swf.setup import contents


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1, max_size=20))
def test_any_name_becomes_one_that_swf_allows_and_comes_back(name):
    assert unescape(escape(name)) == name
    assert faults(model().shape_for("TaskList"), {"name": f"n@{escape(name)}"}) == []


@pytest.mark.parametrize("wrong", [{}, {"name": "a/b"}, {"name": "x" * 257}, {"name": "a", "b": 1}])
def test_the_check_on_the_fake_notices_what_botocores_model_forbids(wrong):
    assert faults(model().shape_for("TaskList"), wrong)


async def test_terminating_all_leaves_other_namespaces_alone(on_moto):
    client = on_moto.client
    async with on_moto.another_client(SOURCE_URL=f"{on_moto.url}2") as other:
        for each in (client, other):
            await each.start(OneStep, id="a")
            await each.start(OneStep, id="b")
        await client.terminate("a", "a mistake")
        assert await client.terminate_all() == 1
        with pytest.raises(RunError, match="terminated: a mistake"):
            await on_moto.result("a")
        assert [run.state for run in await other.list()] == ["running", "running"]


async def test_a_worker_says_how_to_make_a_missing_domain(swf):
    with pytest.raises(SettingError, match="warrener swf setup"):
        await swf.serve(Calc, SOURCE_URL="swf:///absent")


async def test_a_workflow_refuses_a_platform_that_could_never_advance_its_runs(swf):
    with pytest.raises(SettingError, match="cannot run on aws_stepfunctions"):
        await swf.serve(OneStep, SOURCE_URL="stepfunctions://")


@pytest.mark.slow
async def test_teardown_lists_and_asks_and_the_namespace_works_again_after_it(swf, fleet):
    async def command(*words, input=""):
        done = await asyncio.to_thread(fleet.command, "swf", *words, input=input, **swf.settings)
        return done.stdout + done.stderr

    await swf.client.start("greet", id="old")
    listing = await command("teardown", input="n\n")
    assert "terminate the run old\ndeprecate the workflow type greet\n" in listing
    assert (await contents(swf.client)).runs == ["old"]
    await command("teardown", input="y\n")
    left = await contents(swf.client)
    assert (left.runs, left.types) == ([], [])

    workflow = """
        from warrener.workflows import Workflow

        class Greet(Workflow[str]):
            type = "greet"

            async def run(self, name):
                return await self.task("shout", f"hello {name}")
    """
    worker = """
        from warrener import Worker

        class Shout(Worker[str]):
            type = "shout"

            def handle(self, task):
                return task.upper()
    """
    fleet.add_worker("greet", workflow)
    fleet.add_worker("shout", worker)
    fleet.start("run", "greet", "shout", **swf.settings)
    assert await command("start", "greet", '"Ada"', "--id", "new") == "new\n"
    assert await command("result", "new") == '"HELLO ADA"\n'
    assert re.search(r"1 +task +shout +completed", await command("show", "new"))
    assert re.search(r"new +greet +completed", await command("list"))
