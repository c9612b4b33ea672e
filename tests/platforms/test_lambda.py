"""A worker as a Lambda function: called here as Lambda calls it, and deployed to an emulator."""

import asyncio
import json
import platform
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.aws import ROLE, aws_settings
from tests.support.aws_account import account_on
from tests.support.ports import LOOPBACK, free_port
from tests.support.waiting import eventually
from warrener import BatchWorker, Client, CriticalError, NonCriticalError, Worker
from warrener.env import Env
from warrener.errors import DefinitionError, SettingError
from warrener.protocol.message import DUE, REASON
from warrener.runtime.discovery import Fleet
from warrener.serverless import Function, package
from warrener.serverless.deploy import Deployment, FunctionSpec
from warrener.transports.manager import open_manager
from warrener.workflows import Workflow, WorkflowClient

TYPE = "images/resize"
SOURCE = """
    from scale import FACTOR
    from warrener import NonCriticalError, Worker

    class Resizer(Worker[int]):
        type = "images/resize"
        time_limit = 100

        async def handle(self, task):
            if task < 0:
                raise NonCriticalError("a size is positive")
            return {"size": task * FACTOR, "unit": self.env.get("UNIT"), "code": __file__}
    """


class Context:
    aws_request_id = "request-1"

    def __init__(self, seconds=120):
        self.deadline = time.monotonic() + seconds

    def get_remaining_time_in_millis(self):
        return int((self.deadline - time.monotonic()) * 1000)


class Resizer(Worker[str]):
    type = TYPE
    setups = 0

    async def setup(self):
        self.setups += 1
        self.handled = []

    async def handle(self, task):
        match task:
            case "later":
                raise CriticalError("the store is down", delay=600)
            case "never":
                raise NonCriticalError("not an image, token=hunter2")
            case "hangs":
                await asyncio.Event().wait()
        return {"resized": task, "id": self.message.id}

    async def on_handled(self, message, outcome):
        await asyncio.sleep(0.05)
        self.handled.append(message.id)


class Twice(Workflow[int]):
    type = "twice"

    async def run(self, size):
        once = await self.task(TYPE, size)
        return (await self.task(TYPE, once["size"]))["size"]


def event(queue, *payloads, **attributes):
    records = [
        {
            "messageId": str(payload),
            "body": json.dumps(payload),
            "messageAttributes": {name: {"stringValue": v} for name, v in attributes.items()},
            "eventSource": "aws:sqs",
            "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:{queue}",
        }
        for payload in payloads
    ]
    return {"Records": records}


def failures(reply):
    return [each["itemIdentifier"] for each in reply["batchItemFailures"]]


@pytest.fixture
def function_of():
    """As on Lambda, the function has a thread with no event loop but its own."""
    functions = []
    with ThreadPoolExecutor(1) as thread:

        def function_of(worker):
            functions.append(function := Function(worker))
            return lambda event, seconds=120: asyncio.wrap_future(
                thread.submit(function, event, Context(seconds))
            )

        yield function_of
        for function in functions:
            thread.submit(function.close).result()


@pytest.fixture
async def account(ministack):
    async with account_on(ministack) as account:
        yield account


@pytest.fixture
def resizer(fleet):
    fleet.add_worker("resize", SOURCE)
    fleet.write("lib/scale.py", "FACTOR = 2")
    fleet.write(".env", "UNIT=px\nJWT_SECRET=hunter2")
    fleet.write("workers/resize/.env", "OTHER=hunter2")
    return fleet


async def test_a_direct_invocation_gives_the_value_or_raises_the_error_by_name(function_of):
    invoke = function_of(worker := Resizer())

    assert await invoke("cat") == {"resized": "cat", "id": "request-1"}
    assert worker.handled == ["request-1"]
    for payload, name in (("never", "NonCriticalError"), (7, "InvalidTaskError")):
        with pytest.raises(Exception) as failure:
            await invoke(payload)
        assert failure.typename == name and "hunter2" not in str(failure.value)
    assert worker.setups == 1


async def test_from_a_foreign_queue_just_the_tasks_that_failed_are_reported(function_of):
    reply = await function_of(Resizer())(event("theirs", "a", "later", "b", "never", 7))

    assert failures(reply) == ["later", "never", "7"]


async def test_from_a_fifo_queue_nothing_runs_past_a_failure(function_of):
    invoke = function_of(worker := Resizer())

    assert failures(await invoke(event("theirs.fifo", "a", "later", "b"))) == ["later", "b"]
    assert len(worker.handled) == 2


async def test_a_batch_worker_gets_the_event_as_one_batch(function_of):
    sizes = []

    class Batcher(BatchWorker[int]):
        type = TYPE

        async def handle_batch(self, tasks):
            sizes.append(len(tasks))
            tasks[1].fail(NonCriticalError("no"))

    assert failures(await function_of(Batcher())(event("theirs", 1, 2, 3))) == ["2"]
    assert sizes == [3]


async def test_from_our_queue_tasks_are_retried_stashed_and_delayed_as_anywhere(
    account, function_of
):
    invoke, queue = function_of(Resizer(account.settings)), account.transport.queue(TYPE).name
    tomorrow = {DUE: str(int(time.time() + 86_400) * 1000)}

    assert failures(await invoke(event(queue, "a", "later", "never"))) == []
    assert failures(await invoke(event(queue, "never", **tomorrow))) == []

    [kept] = await account.stashed(TYPE)
    assert kept.body == b'"never"' and "not an image" in kept.headers[REASON]
    assert (await account.all_in(TYPE), await account.transport.count(TYPE)) == (2, 0)


async def test_a_task_whose_copy_cannot_be_sent_is_reported(function_of):
    unreachable = aws_settings(f"http://{LOOPBACK}:{free_port()}")
    invoke = function_of(Resizer({**unreachable, "REGISTRY_URL": "sqs://"}))

    assert failures(await invoke(event("images--resize", "a", "never"))) == ["never"]


async def test_when_time_is_up_the_unfinished_are_reported_and_the_next_event_is_served(
    function_of,
):
    invoke = function_of(Resizer())
    await invoke("warm")

    assert failures(await invoke(event("theirs", "a", "hangs", "b"), 3)) == ["hangs", "b"]
    assert (await invoke("cat"))["resized"] == "cat"


def test_a_worker_that_lambda_cannot_serve_is_refused():
    class Heavy(Resizer):
        cpu_bound = True

    with pytest.raises(DefinitionError, match="cpu_bound cannot work on Lambda"):
        Function(Heavy())


@pytest.mark.parametrize(
    ("asked", "advice"),
    [({"settings": {"KEY": "hunter2" * 600}}, "allows 4,096"), ({"concurrency": 1}, "at least 2")],
)
def test_a_plan_past_lambdas_limits_is_refused_before_anything_is_sent(asked, advice):
    plan = FunctionSpec(name="resize", role=ROLE, architecture="arm64", memory=128, **asked)

    with pytest.raises(SettingError, match=advice) as refusal:
        Deployment(Resizer({"REGISTRY_URL": "sqs://"}), plan)
    assert "hunter2" not in str(refusal.value)


def test_a_checkout_is_packaged_with_the_dependencies_that_it_has_now(tmp_path, monkeypatch):
    monkeypatch.setattr(package, "BUNDLED", tmp_path / "workers")
    as_installed = " ".join(package._dependencies(["aws"]))
    (tmp_path / "pyproject.toml").write_text(
        '[project]\ndependencies = ["new"]\noptional-dependencies = {aws = ["s3"], dev = ["no"]}'
    )

    assert package._dependencies(["aws"]) == ["new", "s3"]
    assert "aiobotocore" in as_installed and "msgspec" in as_installed
    assert "pytest" not in as_installed


async def test_a_deployment_waits_for_changes_to_spread_and_shares_out_its_concurrency(
    account, resizer, quirks
):
    class TwoQueues(Resizer):
        @classmethod
        def queues(cls):
            return [TYPE, "images/crop"]

    package.package(
        Fleet(resizer.directory),
        "resize",
        zip := resizer.directory / "f.zip",
        "arm64",
        dependencies=False,
    )
    quirks["put_function_concurrency"].append("ResourceConflictException: an update is in progress")
    quirks["create_event_source_mapping"].append(
        "InvalidParameterValueException: Queue visibility timeout: 30 seconds is less than ..."
    )
    plan = FunctionSpec(
        name=account.prefix, role=ROLE, architecture="arm64", memory=128, concurrency=7
    )

    await Deployment(TwoQueues(account.settings), plan).run(zip.read_bytes())

    found = await account.functions.call("list_event_source_mappings", FunctionName=plan.name)
    shares = [each["ScalingConfig"] for each in found["EventSourceMappings"]]
    assert shares == 2 * [{"MaximumConcurrency": 3}]


async def test_deploying_twice_leaves_one_function_and_one_trigger_with_the_last_limits(
    ministack, resizer
):
    assert resizer.command("lambda", "package", "resize", "--no-dependencies").returncode == 0
    with zipfile.ZipFile(resizer.directory / "resize.zip") as archive:
        assert {"lib/scale.py", "workers/resize/__init__.py"} < set(archive.namelist())
        assert not [name for name in archive.namelist() if ".env" in name]

    async with account_on(ministack) as account:
        name = account.prefix
        await account.s3.call("create_bucket", Bucket=name)
        for options in (f"--bucket {name}", "--memory 256 --concurrency 3 --setting UNIT"):
            words = f"lambda deploy resize --zip resize.zip --function {name} --role {ROLE}"
            done = resizer.command(*words.split(), *options.split(), **account.settings)
            assert done.returncode == 0, done.stderr

        call = account.functions.call
        function = await call("get_function_configuration", FunctionName=name)
        concurrency = await call("get_function_concurrency", FunctionName=name)
        recursion = await call("get_function_recursion_config", FunctionName=name)
        triggers = await call("list_event_source_mappings", FunctionName=name)
        queue = await account.transport.queue(TYPE).attributes("All")

    assert (function["MemorySize"], function["Timeout"]) == (256, 115)
    assert function["Environment"]["Variables"] == {"REGISTRY_URL": account.url, "UNIT": "px"}
    assert concurrency["ReservedConcurrentExecutions"] == 3
    assert recursion["RecursiveLoop"] == "Allow"  # or a task's 16th retry would be its last
    [trigger] = triggers["EventSourceMappings"]
    assert trigger["EventSourceArn"] == queue["QueueArn"]
    assert trigger["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert queue["VisibilityTimeout"] == "230" and "stash--images" in queue["RedrivePolicy"]


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_deployed_function_serves_its_queue_a_workflow_and_a_state_machine(
    account, resizer, mongo_url
):
    settings = {**account.settings, "MONGO_URL": mongo_url, "STEPFUNCTIONS_ROLE": ROLE}
    here = "arm64" if platform.machine() in ("aarch64", "arm64") else "x86_64"
    words = f"lambda deploy resize --function {account.prefix} --role {ROLE} --setting UNIT --json"
    deploying = resizer.start(
        *words.split(), "--architecture", here, "--setting", "MONGO_URL", **settings
    )
    assert deploying.wait(400) == 0, deploying.output
    arn = json.loads(deploying.output)["arn"]

    async with Client(env=account.env) as client:
        await client.submit(TYPE, -1)
        result = await client.call(TYPE, 21, timeout=120)
    assert (result["size"], result["unit"]) == (42, "px")
    assert not result["code"].startswith(str(resizer.directory))
    [kept] = await account.stashed(TYPE)
    assert kept.headers[REASON] == "a size is positive"

    async with Twice(settings), WorkflowClient(env=Env(settings)) as workflows:
        run = await workflows.start(Twice, 5)
        assert await workflows.result(run, timeout=120) == 20

    step = {"Type": "Task", "Resource": arn, "InputPath": "$.size", "End": True}
    machine = json.dumps({"StartAt": "Resize", "States": {"Resize": step}})
    async with open_manager("stepfunctions://", settings) as manager:
        await manager.deploy(account.prefix, machine)

        async def execute(size):
            started = await manager.start(account.prefix, {"size": size})

            async def ended():
                instance = await manager.instance(started.id)
                return instance.state != "running" and instance

            return await eventually(ended, 120, 0.2)

        assert (await execute(4)).output["size"] == 8
        assert "a size is positive" in (await execute(-4)).error
