"""Workers and clients on SQS."""

import asyncio
import base64
import random
import time
from collections import Counter

import pytest

from tests.support.aws import aws_settings
from tests.support.aws_account import account_on
from tests.support.ports import LOOPBACK, free_port
from tests.support.waiting import eventually
from warrener import (
    Client,
    CriticalError,
    NonCriticalError,
    OperationsWorker,
    SettingError,
    Worker,
    operation,
)
from warrener.env import Env
from warrener.errors import BrokerError, TooLargeError
from warrener.protocol.message import CRASHES, REASON, Message
from warrener.transports import open_transport
from warrener.transports.aws.client import Aws, AwsRefusedError
from warrener.transports.aws.sqs import queue, wire

TYPE = "billing/invoices"


@pytest.fixture
async def account(moto):
    async with account_on(moto) as account:
        yield account


@pytest.fixture
async def client(account):
    async with Client(env=account.env, timeout=120) as client:
        yield client


@pytest.fixture
def requests(monkeypatch):
    """botocore's own retries are off, so each call is one request."""
    made, call = Counter(), Aws.call

    async def counted(self, operation, /, **parameters):
        made[operation] += 1
        return await call(self, operation, **parameters)

    monkeypatch.setattr(Aws, "call", counted)
    return made


class Keeper(Worker):
    type = TYPE

    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    async def handle(self, task):
        self.seen.append(task)
        return await self.work(task)

    async def work(self, task):
        return task


@pytest.mark.parametrize("at_once", [1, 32])
async def test_a_backlog_takes_at_most_a_quarter_of_a_request_for_each_task(
    ministack, requests, at_once
):
    async with account_on(ministack) as account, Client(env=account.env) as client:
        await client.submit_all(TYPE, range(1500))
        assert requests["send_message_batch"] <= 1500 / 8
        requests.clear()

        async with Keeper({**account.settings, "SIMULTANEOUS_TASKS": str(at_once)}) as worker:
            await eventually(lambda: len(worker.seen) >= 1500, 120)

        print(requests)
        assert requests.total() <= 0.25 * 1500
        assert sorted(worker.seen) == list(range(1500))
        assert await account.all_in(TYPE) == 0


@pytest.mark.slow
async def test_a_task_that_outlasts_its_lease_runs_once(account, client):
    class Slow(Keeper):
        simultaneous_tasks = 2  # so that it would take the task again

        async def work(self, task):
            await asyncio.sleep(9)

    async with Slow({**account.settings, "REGISTRY_URL": f"{account.url}&lease=6"}) as worker:
        await client.submit(TYPE, 1)
        await account.empties(TYPE)

    assert worker.seen == [1]


async def test_a_slow_worker_leaves_the_rest_to_others_and_gives_back_without_blame(
    account, client
):
    class Stuck(Keeper):
        async def work(self, task):
            await asyncio.Event().wait()

    await client.submit_all(TYPE, range(5))
    async with Stuck({**account.settings, "SHUTDOWN_TIMEOUT": "0"}) as worker:
        await eventually(lambda: worker.seen, 60)
        assert await account.transport.count(TYPE) == 4

    async with account.transport.read(TYPE) as reader:
        back = [await reader.take() for _ in range(5)]
    assert sorted(int(each.message.body) for each in back) == [0, 1, 2, 3, 4]
    assert not any(each.redelivered for each in back)


async def test_what_was_read_ahead_is_given_up_when_the_worker_gets_stuck(account, client):
    class QuickThenStuck(Keeper):
        async def work(self, task):
            if len(self.seen) > 12:
                await asyncio.Event().wait()

    async def the_rest_is_ready():
        return await account.transport.count(TYPE) == 40 - 13

    await client.submit_all(TYPE, range(40))
    async with QuickThenStuck({**account.settings, "SHUTDOWN_TIMEOUT": "0"}) as worker:
        await eventually(lambda: len(worker.seen) == 13, 60)
        await eventually(the_rest_is_ready, 60, 0.2)


async def test_the_task_of_a_killed_worker_comes_back_with_the_death_counted(
    account, client, fleet
):
    source = """
        import os
        from warrener import Worker

        class Dies(Worker):
            type = "billing/invoices"

            async def handle(self, task):
                os._exit(9)
        """
    fleet.add_worker("dies", source)
    await client.submit(TYPE, 1)
    process = fleet.run("dies", **account.settings | {"REGISTRY_URL": f"{account.url}&lease=2"})
    assert process.wait() == 9

    class Heir(Keeper):
        async def handle(self, task):
            self.seen.append(self.message.number(CRASHES))

    async with Heir(account.settings) as worker:
        assert await eventually(lambda: worker.seen, 60) == [1]


async def test_a_result_comes_back_after_a_retry_and_its_queue_goes_with_the_client(account):
    class Flaky(Keeper):
        async def work(self, task):
            if self.message.attempt == 1:
                raise CriticalError("not yet")
            return {"attempt": self.message.attempt}

    async with Flaky(account.settings), Client(env=account.env) as client:
        assert await client.call(TYPE, 1, timeout=60) == {"attempt": 2}

    await account.transport.publish("reply/gone", Message(b"{}", "late"))
    assert not [url for url in await account.queue_urls() if "reply" in url]


async def test_the_commands_send_list_and_replay(account, fleet):
    class Refuses(Keeper):
        async def work(self, task):
            raise NonCriticalError("no such invoice")

    def command(*words):
        done = fleet.command(*words, **account.settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    command("send", TYPE, '{"n": 7}')
    async with Refuses(account.settings):
        [kept] = await account.stashed(TYPE)

    listed = command("stash", "list", TYPE, "--json")
    assert kept.id in listed and "no such invoice" in listed
    command("stash", "replay", TYPE)
    assert await account.all_in(f"stash/{TYPE}") == 0
    async with account.transport.read(TYPE) as reader:
        again = (await reader.take()).message
    assert (again.id, again.body, again.attempt) == (kept.id, kept.body, 1)


async def test_it_reads_what_async_sqs_tasks_sends(account):
    seen = []

    class Mail(OperationsWorker):
        type = "legacy-mail"

        @operation("SendEmail")
        async def send(self, payload: dict):
            seen.append((self.message.id, payload, self.message.headers["tenant"]))

    made = await account.sqs.call("create_queue", QueueName=f"{account.prefix}--legacy-mail")
    await account.sqs.call(
        "send_message",
        QueueUrl=made["QueueUrl"],
        MessageBody='{"taskId": "9b1d", "operationName": "SendEmail", "payload": {"to": "ü"}}',
        MessageAttributes={"tenant": {"DataType": "String", "StringValue": "acme"}},
    )

    async with Mail(account.settings):
        assert await eventually(lambda: seen, 60) == [("9b1d", {"to": "ü"}, "acme")]


async def test_a_bulk_is_split_by_bytes_and_only_the_oversized_item_fails(account, client):
    sizes = [400_000, 400_000, 1_000_001, 400_000, 100_000, 5_000_000]

    results = await client.submit_all(TYPE, ["x" * size for size in sizes])

    assert [n for n, result in enumerate(results) if not isinstance(result, str)] == [2, 5]
    assert isinstance(results[2], TooLargeError) and "1,000,000" in str(results[2])
    assert await account.all_in(TYPE) == 4


async def test_a_message_that_another_producer_filled_to_the_brim_still_reaches_the_stash(account):
    body = base64.b64encode(random.Random(1).randbytes(2**20 // 4 * 3)).decode()
    await account.send_as_another_producer(TYPE, body)

    async with Keeper(account.settings):
        [kept] = await account.stashed(TYPE)

    assert kept.body == body.encode() and "not JSON" in kept.headers[REASON]


async def test_a_message_too_large_to_copy_stays_in_its_queue_and_frees_its_slot(account, client):
    printable = [chr(code) for code in range(32, 127)]
    body = "".join(random.Random(1).choices(printable, k=2**20))
    await account.send_as_another_producer(TYPE, body)
    hidden = "ApproximateNumberOfMessagesNotVisible"

    async def only_it_is_lent():
        return (await account.transport.queue(TYPE).attributes(hidden))[hidden] == "1"

    async with Keeper(account.settings | {"SIMULTANEOUS_TASKS": "1"}) as worker:
        await eventually(only_it_is_lent)
        await client.submit(TYPE, "next")
        await eventually(lambda: worker.seen == ["next"], timeout=15)

    assert await account.all_in(TYPE) == 1


async def test_bodies_that_sqs_forbids_arrive_unchanged(ministack):
    bodies = [b"", b"\0", b"\xff\xfe", '"\uffff"'.encode(), "\r\n😀".encode()]
    async with account_on(ministack) as account:  # which refuses them, as SQS does
        for body in bodies:
            await account.transport.publish("stash/ü ü", Message(body, "id"))

        kept = await account.stashed("ü ü", len(bodies))

    assert sorted(message.body for message in kept) == sorted(bodies)


async def test_a_delay_longer_than_sqs_allows_is_served_in_hops(account, client, monkeypatch):
    await client.submit(TYPE, "next month", delay=30 * 24 * 3600)  # moto refuses over 900 s
    monkeypatch.setattr(wire, "MAX_SQS_DELAY", 1)
    async with Keeper(account.settings) as worker:
        began = time.time()
        await client.submit(TYPE, "soon", delay=3)

        assert await eventually(lambda: worker.seen, 60) == ["soon"]
        assert time.time() - began >= 3
    assert await account.all_in(TYPE) == 1


async def test_a_deleted_queue_is_made_again_with_the_longest_retention(account, client):
    async with Keeper(account.settings) as worker:
        await client.submit(TYPE, 1)
        await account.empties(TYPE)
        await account.transport.queue(TYPE).call("delete_queue")

        await client.submit(TYPE, 2)

        await eventually(lambda: worker.seen == [1, 2], 120)
    kept_for = await account.transport.queue(TYPE).attributes("MessageRetentionPeriod")
    assert kept_for == {"MessageRetentionPeriod": str(14 * 24 * 3600)}


async def test_a_new_queue_is_not_used_before_sqs_knows_it(account, client, monkeypatch):
    made_at, call = [], Aws.call

    async def lagging(self, operation, /, **parameters):
        if made_at and time.monotonic() < made_at[0] + 0.2:
            raise AwsRefusedError("no such queue", "QueueDoesNotExist")
        reply = await call(self, operation, **parameters)
        if operation == "create_queue":
            made_at.append(time.monotonic())
        return reply

    monkeypatch.setattr(Aws, "call", lagging)
    monkeypatch.setattr(queue, "_TIME_TO_APPEAR", 0.3)
    try:
        await client.submit(TYPE, 1)
    finally:
        made_at.clear()  # so that the account can be tidied

    assert await account.all_in(TYPE) == 1


async def test_a_queue_that_another_has_just_made_in_its_own_way_is_used(account, client, quirks):
    await account.transport.declare(TYPE)
    quirks["get_queue_url"].append("QueueDoesNotExist")
    quirks["create_queue"].append("QueueNameExists")

    await client.submit(TYPE, 1)

    assert await account.all_in(TYPE) == 1


async def test_a_worker_that_needs_order_is_refused(account, mongo_url):
    class Ordered(Keeper):
        order_by = "customer"

    with pytest.raises(SettingError, match="SQS keeps no order"):
        await Ordered({**account.settings, "MONGO_URL": mongo_url}).start()


async def test_an_unreachable_sqs_is_an_outage():
    env = Env({**aws_settings(f"http://{LOOPBACK}:{free_port()}"), "REGISTRY_URL": "sqs://"})
    async with Client(env=env) as client:
        with pytest.raises(BrokerError, match="Could not connect"):
            await client.submit(TYPE, 1)


async def test_a_malformed_endpoint_is_named_and_not_quoted():
    env = Env({**aws_settings("http://not a host/hunter2"), "REGISTRY_URL": "sqs://"})
    async with Client(env=env) as client:
        with pytest.raises(SettingError, match=r"^AWS_ENDPOINT_URL or AWS_REGION is not valid$"):
            await client.submit(TYPE, 1)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("sqs://key:hunter2@eu-west-1", "AWS_SECRET_ACCESS_KEY"),
        ("sqs://localhost:4566", "AWS_ENDPOINT_URL"),
        ("sqs://[", "REGION"),
        ("sqs://eu-west-1?leese=5", "it has: lease, wait"),
        ("sqs://eu-west-1?lease=soon", "whole number"),
        ("sqs://eu-west-1?wait=21", "at most 20"),
        ("stepfunctions://eu-west-1", "SOURCE_URL"),
    ],
)
def test_a_wrong_url_is_refused_with_advice(url, advice):
    with pytest.raises(SettingError, match=advice) as refusal:
        open_transport(Env({"REGISTRY_URL": url}))
    assert "hunter2" not in str(refusal.value)
