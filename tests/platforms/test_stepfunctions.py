"""State machines that really execute, with workers as their tasks."""

import asyncio
import json

import pytest

from tests.support.aws import ROLE
from tests.support.aws_account import account_on
from tests.support.waiting import eventually
from warrener import CriticalError, NonCriticalError, Worker
from warrener.bpmn import BpmnError
from warrener.errors import InvalidTaskError, RefusedError
from warrener.protocol.message import REASON
from warrener.routes import Routes
from warrener.transports.manager import NotFoundError, UnsupportedError, open_manager

TYPE = "orders/price"
OURS = {"taskToken.$": "$$.Task.Token", "input.$": "$"}
WORKITS = {"body.$": "$", "properties": {"jobKey.$": "$$.Task.Token", "activityId": "price"}}


class OutOfStock(NonCriticalError):
    pass


class Pricer(Worker[dict]):
    type = TYPE
    simultaneous_tasks = 2

    async def setup(self):
        self.seen = []

    async def handle(self, task):
        self.seen.append(self.message)
        await asyncio.sleep(task.get("takes", 0))
        match task.get("fault"):
            case "stock":
                raise OutOfStock("none left, password=hunter2")
            case "once" if len(self.seen) == 1:
                raise CriticalError("the till is down")
            case "credit":
                raise BpmnError("NO_CREDIT", "over the limit")
            case "huge":
                return "x" * 300_000
        return {"total": task["items"] * 3}


class Stage:
    """A machine of one state, and the worker that serves it."""

    def __init__(self, account):
        self.account = account
        self.name = account.prefix
        self.url = f"stepfunctions:///{account.prefix}?wait=1"
        self.manager = open_manager(self.url, {**account.settings, "STEPFUNCTIONS_ROLE": ROLE})

    def worker(self, options="", **settings):
        return Pricer({**self.account.settings, "SOURCE_URL": self.url + options, **settings})

    async def deploy(self, state, name=None):
        machine = {"StartAt": "Only", "States": {"Only": {"End": True, **state}}}
        return await self.manager.deploy(f"{name or self.name}.asl.json", json.dumps(machine))

    async def deploy_task(self, via="sqs", body=OURS, **fields):
        if via == "activity":
            made = await self.account.states.call(
                "create_activity", name=f"{self.name}--orders--price"
            )
            fields["Resource"] = made["activityArn"]
        else:
            url = await self.account.transport.queue(TYPE).url(create=True)
            fields["Resource"] = "arn:aws:states:::sqs:sendMessage.waitForTaskToken"
            fields["Parameters"] = {"QueueUrl": url, "MessageBody": body}
        await self.deploy({"Type": "Task", **fields})

    async def execute(self, **variables):
        return await self.ending_of(await self.manager.start(self.name, variables))

    async def ending_of(self, started):
        async def ended():
            instance = await self.manager.instance(started.id)
            return instance.state != "running" and instance

        return await eventually(ended, 90, 0.1)


@pytest.fixture
async def stage(request):
    async with account_on(request.getfixturevalue(request.param)) as account:
        stage = Stage(account)
        async with stage.manager:
            yield stage


def on(*emulators):
    return pytest.mark.parametrize("stage", emulators, indirect=True)


each_way = pytest.mark.parametrize("via", ["sqs", "activity"])


@on("ministack")
@each_way
async def test_the_return_value_is_the_output_and_an_errors_class_is_its_name(stage, via):
    await stage.deploy_task(via)

    async with stage.worker(f"&via={via}"):
        done = await stage.execute(items=2)
        failed = await stage.execute(fault="stock")
        coded = await stage.execute(fault="credit")
        huge = await stage.execute(fault="huge")

    assert (done.state, done.output) == ("completed", {"total": 6})
    assert (failed.state, failed.error) == ("failed", "OutOfStock: none left, password=[filtered]")
    assert coded.error == "NO_CREDIT: NO_CREDIT: over the limit"
    assert huge.error.startswith("InvalidTaskError") and "262,144" in huge.error


@on("ministack")
@each_way
async def test_the_state_machine_owns_the_retries(stage, via):
    await stage.deploy_task(via, Retry=[{"ErrorEquals": ["CriticalError"], "IntervalSeconds": 1}])

    async with stage.worker(f"&via={via}") as worker:
        assert (await stage.execute(items=1, fault="once")).output == {"total": 3}

    assert len(worker.seen) == 2


@on("moto")
async def test_it_reads_workits_messages_and_keeps_the_token_from_the_handler(stage):
    await stage.deploy_task(body=WORKITS)

    async with stage.worker() as worker:
        assert (await stage.execute(items=5)).output == {"total": 15}

    assert worker.seen[0].headers == {"activityId": "price", "warrener-attempt": 1}
    assert await stage.account.all_in(TYPE) == 0


@on("ministack")
async def test_routes_choose_the_handler_by_the_properties_that_the_state_sends(stage):
    class Routed(Worker):
        type = TYPE
        handle = Routes()

        @handle.on("price")
        async def usual(self, task):
            return "usual"

        @handle.on("price", process="sale", version=2)
        async def on_sale(self, task: dict[str, int]):
            return task["version"] * 10

    properties = {
        "jobKey.$": "$$.Task.Token",
        "activityId.$": "$.activity",
        "bpmnProcessId": "sale",
        "workflowDefinitionVersion.$": "$.version",
    }
    await stage.deploy_task(body={"body": {"version.$": "$.version"}, "properties": properties})

    async with Routed(stage.worker().env):
        assert (await stage.execute(activity="price", version=1)).output == "usual"
        assert (await stage.execute(activity="price", version=2)).output == 20
        assert "no route" in (await stage.execute(activity="ship", version=2)).error


@on("ministack")
async def test_a_settings_secret_stays_out_of_the_executions_history(stage):
    class Careless(Pricer):
        async def handle(self, task):
            raise ValueError(f"the till refused {self.env['TILL_SECRET']}")

    await stage.deploy_task()

    async with Careless(stage.worker(TILL_SECRET="correct-horse-battery").env):
        assert (await stage.execute()).error == "ValueError: the till refused [filtered]"


@on("moto")  # which fails a task that misses a heartbeat
@pytest.mark.slow
async def test_heartbeats_keep_a_task_that_outlasts_its_lease_alive_and_it_runs_once(stage):
    await stage.deploy_task(HeartbeatSeconds=6)

    async with stage.worker("&heartbeat=0.5&lease=6") as worker:
        assert (await stage.execute(items=1, takes=9)).state == "completed"
    assert len(worker.seen) == 1

    async with stage.worker("&heartbeat=600"):
        assert (await stage.execute(items=1, takes=9)).state == "failed"
        await stage.account.empties(TYPE)


@on("ministack")
@each_way
async def test_a_task_cut_short_by_shutdown_is_finished_by_the_next_worker(stage, via):
    await stage.deploy_task(via, Retry=[{"ErrorEquals": ["Postponed"], "IntervalSeconds": 1}])

    class Stuck(Pricer):
        async def handle(self, task):
            self.seen.append(task)
            await asyncio.Event().wait()

    settings = {**stage.worker(f"&via={via}").env, "SHUTDOWN_TIMEOUT": "0"}
    async with Stuck({**settings, "SIMULTANEOUS_TASKS": "1"}) as first:
        started = await stage.manager.start(stage.name, {"items": 1})
        await eventually(lambda: first.seen, 60)
    async with Pricer(settings):
        assert (await stage.ending_of(started)).output == {"total": 3}


@on("ministack")
async def test_a_spent_token_is_dropped_and_a_message_with_none_is_stashed(stage):
    send = stage.account.send_as_another_producer
    await send(TYPE, '{"taskToken": "spent", "input": {"items": 1}}')
    await send(TYPE, '{"items": 1}')

    async with stage.worker() as worker:
        [kept] = await stage.account.stashed(TYPE)
        await stage.account.empties(TYPE)

    assert len(worker.seen) == 1
    assert kept.body == b'{"items": 1}' and "no task token" in kept.headers[REASON]


@on("ministack")
async def test_a_result_waits_for_an_encryption_key_that_is_out_of_order(stage, quirks):
    await stage.deploy_task()
    quirks["send_task_success"].append("KmsInvalidStateException")

    async with stage.worker():
        assert (await stage.execute(items=1)).output == {"total": 3}


@on("ministack")
async def test_a_refused_heartbeat_does_not_cost_the_result(stage, quirks):
    await stage.deploy_task()
    quirks["send_task_heartbeat"].append("ValidationException")

    async with stage.worker("&heartbeat=0.1"):
        assert (await stage.execute(items=1, takes=0.5)).output == {"total": 3}
    assert not quirks["send_task_heartbeat"]


@on("ministack")
async def test_a_new_machine_starts_before_aws_lists_it_with_any_input_that_fits(stage, quirks):
    await stage.deploy({"Type": "Pass"})
    quirks["list_state_machines"].append({"stateMachines": []})

    assert (await stage.execute(text="x" * 100_000)).output == {"text": "x" * 100_000}
    with pytest.raises(InvalidTaskError, match="Step Functions takes 262,144"):
        await stage.execute(text="x" * 5_000_000)


@on("moto", "ministack")
async def test_the_manager_deploys_updates_lists_and_starts(stage):
    manager = stage.manager
    [made] = await stage.deploy({"Type": "Pass", "Result": {"is": "old"}})
    [changed] = await stage.deploy({"Type": "Pass", "Result": {"is": "new"}})
    [same] = await stage.deploy({"Type": "Pass", "Result": {"is": "new"}})

    assert made.id == changed.id == same.id and same.version is None
    assert [each.id async for each in manager.processes() if each.name == stage.name] == [made.id]
    assert '"new"' in (await manager.get(stage.name)).source
    started = await manager.start(stage.name, key="order-1")
    assert (await stage.ending_of(started)).output == {"is": "new"}
    [listed] = [each async for each in manager.instances(stage.name)]
    assert (listed.id, listed.key, listed.process) == (started.id, "order-1", stage.name)


@on("ministack")
async def test_the_manager_cancels_and_says_what_it_cannot_do(stage):
    manager = stage.manager
    await stage.deploy_task()
    started = await manager.start(stage.name)

    await manager.cancel(started.id)

    assert (await stage.ending_of(started)).state == "cancelled"
    with pytest.raises(NotFoundError):
        await manager.start("absent")
    with pytest.raises(NotFoundError):
        await manager.instance(f"{started.id}-absent")
    with pytest.raises(RefusedError, match="not a state machine in JSON"):
        await manager.deploy("order.bpmn", "<definitions/>")
    with pytest.raises(UnsupportedError):
        await manager.set_variables(started.id, {"a": 1})
