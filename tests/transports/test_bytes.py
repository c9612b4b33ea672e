"""A consumer hands over no more than PREFETCH_BYTES, and loses nothing by it."""

import asyncio
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from warrener import Message
from warrener.transports.rabbitmq import consumer_channel, spool

SIZE = 100_000
THREE = str(SIZE * 5 // 2)  # the third message passes it


def body(n, size=SIZE):
    return (b"%d " % n).ljust(size, b"%d" % (n % 10))


def number(delivery):
    return int(delivery.message.body.split()[0])


async def fill(transport, numbers, size=SIZE):
    for n in numbers:
        await transport.publish("t", Message(body(n, size), f"id-{n}"))


async def until_count(transport, count):
    async def counted():
        assert await transport.count("t") == count
        return True

    await eventually(counted, 30)


async def ack_one_by_one(got, count):
    """Return the most deliveries that were held at once."""
    most = 0
    for _ in range(count):
        held = await eventually(lambda: [each for each in got if each.held], 30, interval=0.005)
        most = max(most, len(held))
        await held[0].ack()
    return most


@pytest.fixture(params=["classic", "quorum"])
def transport(request, connect, amqp_url):
    return connect(amqp_url, QUEUE_TYPE=request.param, PREFETCH_BYTES=THREE)


@pytest.mark.parametrize("exclusive", [False, True])
async def test_a_backlog_comes_whole_and_in_order_within_the_limit(
    transport, exclusive, monkeypatch
):
    monkeypatch.setattr(spool, "_FILE_SIZE", 4 * SIZE)
    await fill(transport, range(40))
    got = []
    consumer = await transport.consume("t", got.append, 20, exclusive=exclusive)
    await eventually(lambda: len(got) >= 3)

    assert await ack_one_by_one(got, 40) == 3

    assert [each.message.body for each in got] == [body(n) for n in range(40)]
    assert not any(each.redelivered for each in got)
    await consumer.close()
    await until_count(transport, 0)


async def test_the_memory_transport_keeps_the_limit(connect):
    transport = connect(f"memory://{uuid.uuid4()}", PREFETCH_BYTES=THREE)
    await fill(transport, range(10))
    await fill(transport, [10], size=10 * SIZE)
    got = []
    consumer = await transport.consume("t", got.append, 20)

    assert await ack_one_by_one(got, 11) == 3

    assert list(map(number, got)) == list(range(11))
    await consumer.close()


@pytest.mark.parametrize("in_memory", [False, True])
async def test_suspects_are_read_within_the_limit(connect, amqp_url, in_memory):
    transport = connect(f"memory://{uuid.uuid4()}" if in_memory else amqp_url, PREFETCH_BYTES=THREE)
    for n in range(5):
        await transport.publish("suspects/t", Message(body(n)))

    async with transport.read("suspects/t") as reader:
        group = [await reader.take() for _ in range(3)]
        assert await reader.take() is None
        await group[0].ack()
        assert number(await reader.take()) == 3


async def test_the_prefetch_falls_while_bodies_are_large_and_then_recovers(
    connect, amqp_url, rabbit
):
    transport = connect(amqp_url, PREFETCH_BYTES=THREE)
    await fill(transport, range(10))
    got = []
    consumer = await transport.consume("t", got.append, 20)

    def prefetch():
        rows = rabbit.list("consumers", "queue_name", "prefetch_count", url=amqp_url)
        return [row["prefetch_count"] for row in rows if row["queue_name"] == "t"]

    async def has_fallen():
        return await asyncio.to_thread(prefetch) == [3]

    await eventually(has_fallen, 60)
    await ack_one_by_one(got, 10)
    await fill(transport, range(100), size=10)

    await ack_one_by_one(got, 50)

    await eventually(lambda: sum(each.held for each in got) >= 20)
    assert sum(each.held for each in got) == 20
    await consumer.close()


async def test_what_waits_on_disk_at_a_clean_stop_is_not_counted_as_a_crash(transport):
    await fill(transport, range(15))
    got = []
    consumer = await transport.consume("t", got.append, 20)
    await eventually(lambda: len(got) == 3)
    await until_count(transport, 0)

    await consumer.cancel()
    for delivery in got:
        await delivery.ack()
    await consumer.close()

    await until_count(transport, 12)
    async with transport.read("t") as reader:
        left = [await reader.take() for _ in range(12)]
    assert sorted(map(number, left)) == list(range(3, 15))
    assert not any(each.redelivered for each in left)


async def test_tasks_do_not_wait_on_disk_behind_long_ones_while_a_replica_is_idle(
    connect, amqp_url, monkeypatch
):
    monkeypatch.setattr(consumer_channel, "_LONGEST_WAIT", 0.1)
    transport = connect(amqp_url, PREFETCH_BYTES=THREE)
    await fill(transport, range(15))
    busy, idle = [], []
    first = await transport.consume("t", busy.append, 20)
    await until_count(transport, 0)

    second = await connect(amqp_url).consume("t", idle.append, 20)

    await eventually(lambda: len(idle) == 12, 60)
    assert sorted(map(number, busy + idle)) == list(range(15))
    await asyncio.gather(first.close(), second.close())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
async def test_with_no_disk_to_wait_on_the_backlog_still_drains_within_the_limit(
    transport, monkeypatch
):
    def full_disk(**_):
        return Path("/dev/full").open("r+b", buffering=0)

    monkeypatch.setattr(tempfile, "TemporaryFile", full_disk)
    await fill(transport, range(30))
    got = []
    consumer = await transport.consume("t", got.append, 20)

    assert await ack_one_by_one(got, 30) <= 3

    assert sorted(map(number, got)) == list(range(30))
    await consumer.close()
    await until_count(transport, 0)


async def test_delayed_tasks_are_forwarded_within_the_limit(connect, amqp_url, monkeypatch):
    transport = connect(amqp_url, PREFETCH_BYTES=THREE)
    for n in range(30):
        await transport.publish("due/t", Message(body(n)))
    move, moving, most = transport.move, set(), 0

    async def watched_move(delivery, *arguments):
        nonlocal most
        moving.add(delivery)
        most = max(most, len(moving))
        await asyncio.sleep(0.02)
        await move(delivery, *arguments)
        moving.remove(delivery)

    monkeypatch.setattr(transport, "move", watched_move)
    got = []
    consumer = await transport.consume("t", got.append, 1)

    await ack_one_by_one(got, 30)

    assert most <= 3
    await consumer.close()
