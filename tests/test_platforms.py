"""One worker file on four platforms. AWS is moto, and Camunda our fake, unless others are named."""

import asyncio
import json
import uuid

import pytest

from tests.camunda.engine import running_engine
from tests.support.aws import ROLE
from tests.support.waiting import eventually
from warrener import Client
from warrener.env import Env
from warrener.transports.aws.client import Aws
from warrener.transports.aws.sqs.names import aws_name
from warrener.transports.manager import open_manager

LEASE = 5  # seconds

WORKER = """
    import asyncio
    import msgspec
    from warrener import Worker

    class Order(msgspec.Struct):
        name: str
        price: int
        seconds: float

    class Totals(Worker[Order]):
        type = "shop/totals"

        async def handle(self, task):
            with open("calls", "a") as calls:
                print(task.name, file=calls)
            await asyncio.sleep(task.seconds)
            return {"total": task.price * 2}
"""


async def through_a_queue(settings, order):
    async with Client(env=Env(settings)) as client:
        return await client.call("shop/totals", order, timeout=120)


async def through_an_engine(settings, process, order):
    async with open_manager(settings["SOURCE_URL"], settings) as manager:
        id = (await manager.start(process, order)).id

        async def ended():
            instance = await manager.instance(id)
            return instance.state != "running" and instance

        instance = await eventually(ended, timeout=120, interval=0.25)
        assert instance.state == "completed", instance
        return {"total": instance.output["total"]}


async def deploy_state_machine(settings, name):
    sqs = Aws("sqs", Env(settings))
    queue = await sqs.call("create_queue", QueueName=aws_name("shop/totals", name))
    await sqs.close()
    state = {
        "Type": "Task",
        "Resource": "arn:aws:states:::sqs:sendMessage.waitForTaskToken",
        "HeartbeatSeconds": LEASE,
        "Parameters": {
            "QueueUrl": queue["QueueUrl"],
            "MessageBody": {"taskToken.$": "$$.Task.Token", "input.$": "$"},
        },
        "End": True,
    }
    definition = json.dumps({"StartAt": "Total", "States": {"Total": state}})
    async with open_manager(settings["SOURCE_URL"], settings) as manager:
        await manager.deploy(f"{name}.json", definition)


@pytest.mark.slow
async def test_one_worker_file_serves_every_platform_and_a_task_that_outlasts_its_lease_runs_once(
    fleet, amqp_url, moto
):
    fleet.add_worker("totals", WORKER)
    name = f"t{uuid.uuid4().hex[:8]}"
    async with running_engine() as engine:
        rabbitmq = {"REGISTRY_URL": amqp_url}
        sqs = moto | {"REGISTRY_URL": f"sqs:///{name}q?lease={LEASE}&wait=1"}
        states = moto | {
            "SOURCE_URL": f"stepfunctions:///{name}?lease={LEASE}&wait=1&heartbeat=1",
            "STEPFUNCTIONS_ROLE": ROLE,
        }
        camunda = engine.settings | {"CAMUNDA_LOCK_TIME": str(LEASE)}
        await deploy_state_machine(states, name)
        await engine.deploy()
        # Two of each, so that one is idle and would take a task whose lease ran out.
        for settings in 2 * [rabbitmq, sqs, states, camunda]:
            fleet.run("totals", **settings)
        for process in fleet.processes:
            await asyncio.to_thread(process.wait_for, "consuming", 120)

        def order(platform, price):
            return {"name": platform, "price": price, "seconds": 2.2 * LEASE}

        totals = await asyncio.gather(
            through_a_queue(rabbitmq, order("rabbitmq", 1)),
            through_a_queue(sqs, order("sqs", 2)),
            through_an_engine(states, name, order("stepfunctions", 3)),
            through_an_engine(camunda, engine.process, order("camunda", 4)),
        )

    assert totals == [{"total": 2}, {"total": 4}, {"total": 6}, {"total": 8}]
    calls = (fleet.directory / "calls").read_text().split()
    assert sorted(calls) == ["camunda", "rabbitmq", "sqs", "stepfunctions"]
