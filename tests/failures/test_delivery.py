import asyncio
import itertools
import json
import struct

import psutil
import pytest
from pamqp import encode
from pamqp.commands import Basic

from tests.failures.scene import TYPE, Scene
from tests.support.waiting import eventually
from warrener.protocol.message import CRASHES, Message


async def supervise(scene, until, **env):
    """Restart the worker whenever it dies. Returns the number of deaths."""
    worker, deaths = scene.start(False, **env), 0

    async def finished():
        nonlocal worker, deaths
        if not worker.running:
            worker, deaths = scene.start(False, **env), deaths + 1
        return await until()

    await eventually(finished, 100, interval=0.1)
    assert worker.stop() == 0
    return deaths


@pytest.mark.parametrize(
    ("queue_type", "env"),
    [
        ("classic", {"SIMULTANEOUS_TASKS": 1}),
        ("classic", {"SIMULTANEOUS_TASKS": 20}),
        ("classic", {"KIND": "batch"}),
        ("quorum", {"SIMULTANEOUS_TASKS": 20}),
    ],
    ids=["alone", "among-20", "batch", "quorum"],
)
async def test_the_task_that_kills_its_worker_is_stashed_and_no_other(
    fleet, amqp_url, queue_type, env
):
    scene = Scene(fleet, amqp_url, QUEUE_TYPE=queue_type)
    await scene.send(range(10), "wait", amount=0.02)
    await scene.send([10], "die")
    await scene.send(range(11, 40), "wait", amount=0.02)

    async def settled():
        return len(scene.done()) == 39 and await scene.count(f"stash/{TYPE}")

    deaths = await supervise(scene, settled, **env)

    [message] = await scene.stashed(1)
    assert message.id == "job-10"
    assert "died" in message.headers["warrener-reason"]
    assert deaths == len(scene.events("began", 10)) <= 6


async def test_a_worker_that_shares_the_killers_process_loses_no_task_to_the_stash(scene):
    bystander = """
        import asyncio, os, warrener
        class Bystander(warrener.Worker):
            type = "bystander"
            async def handle(self, task):
                await asyncio.sleep(0.7)
                open("bystander-done", "w").close()
    """
    scene.fleet.add_worker("bystander", bystander)
    scene.fleet.command("send", "bystander", "{}")
    await scene.send([1], "die")
    scene.names = ("bystander", "jobs")

    async def settled():
        finished = (scene.fleet.directory / "bystander-done").exists()
        return finished and await scene.count(f"stash/{TYPE}")

    await supervise(scene, settled)

    assert await scene.count("stash/bystander") == 0


async def test_a_slow_suspect_holds_up_other_work_only_briefly(scene):
    other = """
        import warrener
        class Other(warrener.Worker):
            type = "other"
            async def handle(self, task):
                open("other-done", "w").close()
    """
    scene.fleet.add_worker("other", other)
    scene.names = ("other", "jobs")
    async with scene.transport() as transport:
        suspect = Message(b'{"n": 1, "do": "wait", "amount": 600}', "id", {CRASHES: 4})
        await transport.publish(f"suspects/{TYPE}", suspect)
        scene.start(SIMULTANEOUS_TASKS=2)
        await eventually(lambda: scene.events("began", 1))

        await transport.publish("other", Message(b"{}"))
        await scene.send([2])

    await eventually((scene.fleet.directory / "other-done").exists)
    await scene.until_done([2])


async def test_two_kills_in_a_row_do_not_make_a_worker_run_its_tasks_one_by_one(scene):
    await scene.send(range(50), "wait once")
    for kills in (1, 2):
        worker = scene.start(SIMULTANEOUS_TASKS=50)
        await eventually(lambda: len(scene.events("began")) == 50 * kills)  # noqa: B023
        worker.kill()

    scene.start(SIMULTANEOUS_TASKS=50)

    await eventually(lambda: scene.metric("warrener_tasks_in_flight") == 50)


async def test_attempts_are_counted_across_workers_and_restarts_with_no_message_id(scene):
    workers = [scene.start(), scene.start()]
    body = b'{"n": 1, "do": "fail"}'
    await publish_foreign(scene, body)
    await eventually(lambda: any("will be retried" in each.output for each in workers))
    assert [worker.stop() for worker in workers] == [0, 0]
    worker = scene.start()

    [message] = await scene.stashed(1)

    runs = scene.events("began")
    assert [run["attempt"] for run in runs] == [1, 2, 3]
    assert runs[0]["id"] is None and runs[1]["id"] == runs[2]["id"] == message.id
    assert runs[1]["time"] - runs[0]["time"] >= 1 and runs[2]["time"] - runs[1]["time"] >= 2
    assert (message.body, message.attempt) == (body, 3)
    assert message.headers["warrener-reason"] == "KeyError: 'missing'"
    assert 'raise KeyError("missing")' in message.headers["warrener-traceback"]
    assert "Traceback" in worker.output


async def test_a_critical_error_backs_off_without_end_even_past_a_delivery_limit(scene):
    await scene.declare(TYPE, x_queue_type="quorum", x_delivery_limit=1)
    await scene.send([1], "fail critically")
    await scene.send([2], "fail")
    scene.start()

    await eventually(lambda: len(scene.events("began", 1)) == 4, timeout=60)

    times = [run["time"] for run in scene.events("began", 1)]
    waits = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(wait >= least for wait, least in zip(waits, (1, 2, 4), strict=True))
    await scene.until_count(f"delay/{TYPE}/8s", 1)
    assert [message.id for message in await scene.stashed(1)] == ["job-2"]


@pytest.mark.slow
async def test_waiting_retries_are_in_the_broker_and_fresh_work_flows(scene):
    worker = scene.start(SIMULTANEOUS_TASKS=256, LOG_LEVEL="error", wait=False)
    await scene.send(range(10_000), "fail once", amount=600)
    await scene.until_count(f"delay/{TYPE}/512s", 10_000, timeout=60)
    memory = psutil.Process(worker.pid).memory_info().rss

    await scene.send(range(10_000, 50_000), "fail once", amount=600)
    await scene.until_count(f"delay/{TYPE}/512s", 50_000, timeout=120)

    assert psutil.Process(worker.pid).memory_info().rss < memory + 10 * 2**20
    await scene.send([-1])
    await scene.until_done([-1])
    worker.kill()
    assert await scene.count(f"delay/{TYPE}/512s") == 50_000


async def test_a_slow_task_holds_up_no_acks_and_is_not_covered_by_them(scene, rabbit):
    await scene.send([0], "wait once")
    await scene.send(range(1, 100))
    worker = scene.start(SIMULTANEOUS_TASKS=20)
    await scene.until_done(range(1, 100))

    def unacknowledged():
        queues = rabbit.list("queues", "name", "messages_unacknowledged", url=scene.url)
        return {queue["name"]: queue["messages_unacknowledged"] for queue in queues}[TYPE]

    await eventually(lambda: unacknowledged() == 1)
    worker.kill()

    await scene.until_count(TYPE, 1)
    assert [message.id for message in await scene.messages(TYPE)] == ["job-0"]


async def test_a_body_that_is_no_task_is_stashed_at_once_and_intact(scene):
    bodies = {
        b"": "it is empty",
        b'{"n": 1': "not JSON",
        b'{"n": 1, "do": "\xff"}': "not JSON in UTF-8",
        b"null": "Expected `object`, got `null`",
        b"[1]": "Expected `object`, got `array`",
        b'{"n": "1"}': "at `$.n`",
        b"[" * 100_000: "more than 256 levels",
    }
    scene.start()
    for body in bodies:
        await publish_foreign(scene, body)

    for message in await scene.stashed(len(bodies)):
        assert bodies.pop(message.body) in message.headers["warrener-reason"]
        assert message.attempt == 1
    assert not scene.events("began")


def field(name, kind, value):
    return bytes([len(name)]) + name + kind + value


def sized(data):
    return struct.pack(">I", len(data)) + data


def nested(depth):
    table = b""
    for _ in range(depth):
        table = field(b"x", b"F", sized(table))
    return table


HEADERS, MESSAGE_ID, TIMESTAMP, CORRELATION_ID = 0x2000, 0x80, 0x40, 0x400
ODD_PROPERTIES = {
    "microseconds": (TIMESTAMP, struct.pack(">Q", 1_800_000_000_000_000)),
    "end of time": (TIMESTAMP, b"\xff" * 8),
    "binary id": (MESSAGE_ID, b"\xff" + b"\xfe" * 255),
    "binary correlation id": (CORRELATION_ID, b"\xff" + b"\xfe" * 255),
    "binary header name": (HEADERS, sized(field(b"\xfe" * 200, b"S", sized(b"x")))),
    "binary header": (HEADERS, sized(field(b"key", b"S", sized(b"\xff\xfe")))),
    "time in a header": (HEADERS, sized(field(b"at", b"T", b"\x7f" * 8))),
    "huge number": (HEADERS, sized(field(b"big", b"d", struct.pack(">d", 1e300)))),
    "odd decimal": (HEADERS, sized(field(b"price", b"D", b"\xff" * 5))),
    "deep header": (HEADERS, sized(nested(3000))),
    "a frame full of headers": (HEADERS, sized(field(b"big", b"S", sized(b"x" * 130_900)))),
    "a huge id": (HEADERS, sized(field(b"warrener-id", b"S", sized(b"x" * 130_000)))),
    "our headers, garbled": (
        HEADERS,
        encode.field_table(
            {
                "warrener-id": [1],
                "warrener-attempt": "three",
                "warrener-failures": -5,
                "warrener-crashes": 99,
                "warrener-time-limit": {},
                "warrener-due": 2**52,
                "x-death": "yes",
            }
        ),
    ),
}


class RawProperties(Basic.Properties):
    """Exactly these bytes go on the wire."""

    def __init__(self, flags=0, data=b""):
        super().__init__()
        self.raw = struct.pack(">H", flags) + data

    def __len__(self):
        return 1

    def marshal(self):
        return self.raw


async def publish_foreign(scene, body, properties=None):
    async with scene.channel() as channel:
        await channel.basic_publish(
            body, routing_key=TYPE, properties=properties or RawProperties()
        )


async def test_no_property_of_a_foreign_producer_ends_a_connection_or_spoils_a_copy(scene):
    scene.start(SIMULTANEOUS_TASKS=8)

    for n, (name, raw) in enumerate(ODD_PROPERTIES.items()):
        body = json.dumps({"n": n, "do": "fail", "name": name}).encode()
        await publish_foreign(scene, body, RawProperties(*raw))

    stashed = await scene.stashed(len(ODD_PROPERTIES))
    by_name = {json.loads(message.body)["name"]: message for message in stashed}
    assert {name: each.attempt for name, each in by_name.items()} == dict.fromkeys(
        ODD_PROPERTIES, 3
    )
    assert by_name["binary header"].headers["key"] == b"\xff\xfe"
    assert by_name["huge number"].headers["big"] == 1e300
    assert scene.metric("warrener_reconnects_total") == 0
    listing = await asyncio.to_thread(scene.fleet.command, "stash", "list", TYPE, "--json")
    assert len(json.loads(listing.stdout)) == len(ODD_PROPERTIES)
