import asyncio
import uuid
from types import SimpleNamespace

import pytest

from tests.support.waiting import eventually
from tests.swf.workers import QUICK, Calc, OneStep, Order
from warrener import InvalidTaskError, WarrenerError
from warrener.env import Env
from warrener.serverless import Function
from warrener.workflows import RunError, StepFailedError, Workflow, WorkflowClient


class Waiting(Workflow):
    type = "test/waiting"

    async def run(self, _):
        return await self.signal("go")


class Parent(Workflow):
    type = "test/parent"

    async def run(self, child):
        try:
            return await self.child(child["type"], child.get("input"), id="kid")
        except StepFailedError as error:
            return error.error_type


async def state_of(swf, id, state):
    async def reached():
        return any((run.id, run.state) == (id, state) for run in await swf.client.list())

    await eventually(reached, timeout=60)


async def place_order(client):
    id = await client.start(Order, {"lines": [1, 2, 3]}, id="order/7: a|b")
    await client.signal(id, "approved", "Zoë")
    await client.signal(id, "approved", {"n": 2})
    return await client.result(id, timeout=120)


@pytest.mark.slow
async def test_one_workflow_gives_the_same_result_on_our_engine_on_moto_and_on_the_fake(
    on_moto, swf, mongo_url
):
    env = Env({"REGISTRY_URL": f"memory://{uuid.uuid4()}", "MONGO_URL": mongo_url})
    await on_moto.serve(Order, Calc)
    await swf.serve(Order, Calc)
    async with Order(env), Calc(env), WorkflowClient(env=env) as ours:
        results = await asyncio.gather(*map(place_order, (ours, on_moto.client, swf.client)))
    rest = [42, ["NonCriticalError", "no stock"], ["Zoë", {"n": 2}]]
    assert results == 3 * [{"id": "order/7: a|b", "lines": [4, 8, 12], "rest": rest}]


async def test_a_decider_keeps_its_workflows_input_type_and_hooks(swf):
    class Typed(Workflow[list[float]]):
        type = "test/typed"

        async def on_starting(self):
            self.greeting = "hello"

        async def run(self, numbers):
            return f"{self.greeting} {numbers}"

    await swf.serve(Typed)
    assert await swf.run(Typed, [1]) == "hello [1.0]"
    with pytest.raises(RunError, match="does not fit"):
        await swf.run(Typed, "one")


async def test_a_recorded_value_is_the_same_at_every_replay(swf):
    class Dice(Workflow):
        type = "test/dice"

        async def run(self, _):
            n = self.random()
            return [n * 2, await self.task(Calc, {"n": n})]

    await swf.serve(Dice, Calc)
    mine, the_workers = await swf.run(Dice)
    assert mine == the_workers


async def test_a_step_gets_its_policys_attempts_and_its_time_limit(swf):
    calc = await swf.serve(OneStep, Calc)
    failures = swf.run(OneStep, {"works_at": 4}), swf.run(OneStep, {"wait": 1, "limit": 0.1})
    failed, slow = await asyncio.gather(*failures)
    assert (failed, slow[0]) == (["ValueError", "ValueError: not yet"], "TimeLimitError")
    assert sorted(calc.calls) == [1, 1, 2, 2, 3, 3]


@pytest.mark.slow
async def test_heartbeats_keep_a_step_that_outlasts_its_lease(swf):
    await swf.serve(OneStep, SOURCE_URL=f"{swf.url}?lease=6")
    calc = await swf.serve(Calc)
    assert await swf.run(OneStep, {"n": 1, "seconds": 8}) == 2
    assert calc.calls == [1]


async def test_a_step_whose_worker_goes_silent_runs_again(swf):
    await swf.serve(OneStep, SOURCE_URL=f"{swf.url}?lease=1")
    id, namespace = await swf.client.start(OneStep, {"n": 2}), swf.client.namespace
    taken = await namespace.call("poll_for_activity_task", taskList=namespace.task_list(Calc.type))
    assert taken["taskToken"]
    await swf.serve(Calc)
    assert await swf.result(id) == 4


async def test_a_step_cut_short_by_shutdown_loses_no_attempt(swf):
    first = await swf.serve(OneStep, Calc)
    id = await swf.client.start(OneStep, {"n": 2, "wait": 1})
    await eventually(lambda: first.calls)
    await first.stop()
    (second := await swf.serve(Calc)).go.set()
    assert (await swf.result(id), second.calls) == (4, [1])


async def test_the_losers_of_a_race_are_cancelled_in_swf(swf, fake):
    class Race(Workflow):
        type = "test/race"

        async def run(self, _):
            step, child = self.task(Calc, {"wait": 1}), self.child(Waiting, id="kid")
            winner = await self.race(self.sleep(3600), step, child, self.signal("stop"))
            return [winner, await self.signal("end")]

    calc = await swf.serve(Race, Waiting, Calc, SOURCE_URL=f"{swf.url}?lease=3")
    id = await swf.client.start(Race)
    await eventually(lambda: calc.calls)
    await swf.client.signal(id, "stop", "now")
    await eventually(lambda: not (fake.runs[0].timers or fake.runs[0].activities))
    assert "ActivityTaskCanceled" in [event["eventType"] for event in fake.runs[0].events]
    await state_of(swf, "kid", "cancelled")
    await swf.client.signal(id, "end")
    assert await swf.result(id) == [[3, "now"], None]


async def test_a_childs_result_reaches_its_parent(swf):
    await swf.serve(Parent, OneStep, Calc)
    assert await swf.run(Parent, {"type": OneStep.type, "input": {"n": 4}}, id="p") == 8
    assert (await swf.client.get("kid")).parent == "p"
    assert [(step.kind, step.state) for step in await swf.client.steps("p")] == [
        ("child", "completed")
    ]


async def test_a_childs_failure_is_raised_in_its_parent(swf):
    await swf.serve(Parent, OneStep)
    assert await swf.run(Parent, {"type": OneStep.type, "input": "not a dict"}) == "failed"
    with pytest.raises(RunError, match="AttributeError"):
        await swf.result("kid")


async def test_a_cancelled_run_may_clean_up(swf):
    class Tidy(Workflow):
        type = "test/tidy"

        async def run(self, _):
            try:
                await self.sleep(3600)
            finally:
                await self.task(Calc, {})

    calc = await swf.serve(Tidy, Calc)
    await swf.client.cancel(id := await swf.client.start(Tidy))
    with pytest.raises(RunError, match="cancelled"):
        await swf.result(id)
    assert calc.calls == [1]


async def test_a_time_limit_from_the_start_or_from_the_class_ends_the_run_and_its_child(swf):
    class Hasty(Parent):
        type = "test/hasty"
        run_time_limit = 2

    await swf.serve(Waiting, Hasty)
    for id in await asyncio.gather(
        swf.client.start(Waiting, time_limit=1), swf.client.start(Hasty, {"type": Waiting.type})
    ):
        with pytest.raises(RunError, match="timed_out"):
            await swf.result(id)
    await state_of(swf, "kid", "terminated")


async def test_the_same_id_is_one_run_also_after_it_has_ended(swf):
    await asyncio.gather(*(swf.client.start(OneStep, {"n": 1}, id="once") for _ in range(3)))
    calc = await swf.serve(OneStep, Calc)
    assert await swf.result("once") == await swf.run(OneStep, {"n": 5}, id="once") == 2
    assert calc.calls == [1]
    with pytest.raises(WarrenerError, match="belongs to a run of test/one"):
        await swf.client.start(Waiting, id="once")
    with pytest.raises(WarrenerError, match="no open run"):
        await swf.client.signal("once", "late")


async def test_changed_code_pauses_a_run_until_it_is_restored(swf):
    class Changed(Waiting):
        async def run(self, _):
            await self.sleep(5)

    decider = await swf.serve(Waiting)
    id = await swf.client.start(Waiting)
    await eventually(lambda: swf.client.steps(id))
    await decider.stop()
    decider = await swf.serve(Changed)
    await swf.client.signal(id, "go", 7)
    with pytest.raises(RunError, match=r"is paused.*no longer matches"):
        await swf.result(id)
    await decider.stop()
    await swf.serve(Waiting)
    await swf.client.resume(id)
    assert await swf.result(id) == 7


async def test_a_run_closes_even_if_events_arrive_while_it_decides_to(swf, fake):
    class Interrupted(Workflow):
        type = "test/interrupted"

        async def run(self, _):
            noise = {"signalName": "noise", "input": "not JSON"}
            self.record(lambda: fake.runs[0].wake("WorkflowExecutionSignaled", **noise))
            return "done"

    await swf.serve(Interrupted)
    assert await swf.run(Interrupted) == "done"
    assert "CompleteWorkflowExecutionFailed" in [each["eventType"] for each in fake.runs[0].events]


async def test_a_value_that_swf_cannot_carry_fails_its_step_with_the_limit(swf):
    class Binary(Workflow):
        type = "test/binary"

        async def run(self, size):
            return "x" * size if size else await self.task(Calc, b"\0")

    await swf.serve(OneStep, Binary, Calc)
    assert "SWF takes 32,768" in (await swf.run(OneStep, {"size": 40_000}))[1]
    assert await swf.run(OneStep, {"size": 30_000}) == "x" * 30_000
    with pytest.raises(RunError, match="only small JSON"):
        await swf.run(Binary, 0)
    with pytest.raises(RunError, match="result has 40,002 characters"):
        await swf.run(Binary, 40_000)
    with pytest.raises(InvalidTaskError, match="32,768"):
        await swf.client.start(OneStep, "x" * 40_000)


@pytest.mark.parametrize("size", [100_000, 5_000_000])
async def test_a_large_value_is_refused_wherever_it_is_passed_and_the_run_goes_on(swf, size):
    class Large(Workflow):
        type = "test/large"

        async def run(self, _):
            big, refusals = "x" * size, []
            for step in (
                self.task(Calc, {"pad": big}),
                self.task(Calc, {"size": size}),
                self.child(Waiting, big),
            ):
                try:
                    await step
                except StepFailedError as error:
                    refusals.append("elsewhere" in error.reason)
            return refusals

    await swf.serve(Large, Calc)
    assert await swf.run(Large) == [True, True, True]


async def test_a_character_of_two_utf16_units_counts_twice(swf):
    with pytest.raises(InvalidTaskError, match="40,002 characters"):
        await swf.client.start(OneStep, "😀" * 20_000)


async def test_a_result_is_right_though_swf_lags_and_throttles(swf, fake):
    await swf.serve(OneStep, Calc)
    id = await swf.client.start(OneStep, {"n": 1})
    await eventually(lambda: not fake.runs[0].open)
    fake.refusals["DescribeWorkflowExecution"] += ["UnknownResourceFault", "ThrottlingException"]
    fake.lag = 1
    assert await swf.result(id) == 2


async def test_a_steps_result_waits_for_a_missing_permission(swf, fake):
    calc = await swf.serve(OneStep, Calc)
    fake.refusals["RespondActivityTaskCompleted"] += ["OperationNotPermittedFault"]
    assert await swf.client.result(await swf.client.start(OneStep, {"n": 1}), timeout=30) == 2
    assert calc.calls == [1]


async def test_a_closing_that_swf_forbids_is_tried_again_only_after_a_lease(swf, fake):
    await swf.serve(Waiting)
    fake.refusals["CompleteWorkflowExecution"] += ["OPERATION_NOT_PERMITTED"]
    async with swf.another_client(SOURCE_URL=f"{swf.url}?lease=2") as client:
        await client.signal(id := await client.start(Waiting), "go", 7)
    assert await swf.result(id) == 7
    kinds = [each["eventType"] for each in fake.runs[0].events]
    assert "DecisionTaskTimedOut" in kinds[kinds.index("CompleteWorkflowExecutionFailed") :]


async def test_a_run_that_swf_ends_for_its_length_says_so(swf, fake):
    id = await swf.client.start(Waiting)
    fake.runs[0].close("Terminated", {}, childPolicy="TERMINATE", cause="EVENT_LIMIT_EXCEEDED")
    with pytest.raises(RunError, match="25,000 events"):
        await swf.result(id)


async def test_steps_that_do_not_fit_in_one_response_go_in_the_next(swf):
    class Wide(Workflow):
        type = "test/wide"

        async def run(self, _):
            steps = [self.task(Calc, {"n": n, "pad": "x" * 30_000}) for n in range(20)]
            return await asyncio.gather(*steps)

    await swf.serve(Wide, Calc)
    assert await swf.run(Wide) == list(range(0, 40, 2))


@pytest.mark.slow
async def test_a_step_that_swf_is_too_busy_for_is_put_off_and_one_it_forbids_fails(swf, fake):
    await swf.serve(OneStep, Calc)
    fake.refusals["ScheduleActivityTask"] += ["OPERATION_NOT_PERMITTED"]
    assert "OPERATION_NOT_PERMITTED" in (await swf.run(OneStep, {}))[1]
    fake.refusals["ScheduleActivityTask"] += ["ACTIVITY_CREATION_RATE_EXCEEDED"]
    assert await swf.run(OneStep, {"n": 1}) == 2


@pytest.mark.slow
async def test_more_steps_side_by_side_than_swf_keeps_open_take_their_turn(swf, fake):
    class Crowd(Workflow):
        type = "test/crowd"

        async def run(self, _):
            return sum(await asyncio.gather(*(self.task(Calc, {"n": 1}) for _ in range(1010))))

    fake.page = 1000
    await swf.serve(Crowd)
    await swf.client.start(Crowd)
    [run] = fake.runs
    await eventually(lambda: len(run.activities) > 990, timeout=60)
    for activity in list(run.activities.values())[:20]:
        activity.end("Completed", result="2")
    await eventually(lambda: "1010-1" in run.activities, timeout=60)
    assert "ScheduleActivityTaskFailed" not in [each["eventType"] for each in run.events]


async def test_a_worker_runs_as_a_lambda_step_under_the_steps_retry_policy(swf, fake):
    class Mixed(Workflow):
        type = "test/mixed"

        async def run(self, _):
            results = [await self.task(Calc, {"n": 3})]
            for task in ({"refuse": "no"}, {"works_at": 9}):
                try:
                    await self.task(Calc, task, retry=QUICK.with_attempts(2))
                except StepFailedError as error:
                    results.append(error.error_type)
            return results

    function = Function(calc := Calc(Env({"REGISTRY_URL": swf.settings["REGISTRY_URL"]})))
    context = SimpleNamespace(aws_request_id="r", get_remaining_time_in_millis=lambda: 60_000)
    fake.functions["calc"] = lambda event: function(event, context)
    await swf.serve(Mixed, SWF_LAMBDA_STEPS="test/calc=calc")
    with pytest.raises(RunError, match="SWF_LAMBDA_ROLE"):
        await swf.run(Mixed)
    async with swf.another_client(SWF_LAMBDA_ROLE="arn:aws:iam::123456789012:role/swf") as client:
        assert await swf.result(await client.start(Mixed)) == [6, "NonCriticalError", "ValueError"]
    assert len(calc.calls) == 4
    await asyncio.to_thread(function.close)


async def test_a_late_signal_loses_to_a_deadline_that_no_decider_was_there_to_set(swf):
    class Approval(Workflow):
        type = "test/approval"

        async def run(self, results):
            results.append(await self.race(self.signal("approved"), self.sleep(0.05)))
            if len(results) == 1:
                await self.signal("again")
                self.continue_as_new(results)
            return results

    await (await swf.serve(Approval)).stop()
    id = await swf.client.start(Approval, [])
    await asyncio.sleep(0.1)
    for name in ("approved", "again"):
        await swf.client.signal(id, name, True)
    await swf.serve(Approval)
    assert await swf.result(id) == [[1, None], [0, True]]
