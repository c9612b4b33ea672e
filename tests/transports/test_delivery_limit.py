"""Looking at a quorum stash loses nothing, although a policy counts each look as a delivery."""

import asyncio
import json

import aio_pika
import pytest
from pamqp.commands import Basic

from tests.support.waiting import eventually
from warrener import Message
from warrener.client.stash import Selection, StashedTask, StashQueue, fingerprint


def set_limit(rabbit, url, limit):
    policy = json.dumps({"delivery-limit": limit})
    rabbit.ctl("set_policy", "-p", url.rpartition("/")[2], "limit", ".*", policy)


async def look(stash, **selection):
    seen = []
    await stash.browse(Selection(**selection), seen.append)
    return seen


@pytest.mark.parametrize(("limit", "knows_type"), [(0, True), (1, False), (20, False)])
async def test_looking_at_a_stash_loses_nothing_under_a_delivery_limit_policy(
    connect, rabbit, amqp_url, limit, knows_type
):
    set_limit(rabbit, amqp_url, limit)
    worker = connect(amqp_url, QUEUE_TYPE="quorum")
    ids = [f"id-{n}" for n in range(8)]
    for id in ids:
        await worker.publish("stash/t", Message(b"1", id))
    stash = StashQueue(worker if knows_type else connect(amqp_url), "t")

    for _ in range(limit + 2):
        assert [each.id for each in await look(stash, limit=3)] == ids[:3]
    for _ in range(3):
        assert await stash.replay(Selection(reason="matches none")) == 0
    assert await stash.purge(Selection(ids=["id-4"])) == 1

    assert [each.id for each in await look(stash)] == ids[:4] + ids[5:]


async def test_a_long_stash_keeps_its_order_when_its_head_is_looked_at(connect, amqp_url):
    transport = connect(amqp_url, QUEUE_TYPE="quorum")
    ids = [str(n) for n in range(2500)]
    await transport.publish("stash/t", Message(b"1", ids[0]))
    await asyncio.gather(*(transport.publish("stash/t", Message(b"1", id)) for id in ids[1:]))

    await look(StashQueue(transport, "t"), limit=2)

    got = []
    consumer = await transport.consume("stash/t", got.append, 5000)
    await eventually(lambda: len(got) >= len(ids), 60)
    assert [each.message.id for each in got] == ids
    await consumer.close()


async def test_a_dead_lettered_task_is_the_same_at_each_look(connect, amqp_url):
    transport = connect(amqp_url, QUEUE_TYPE="quorum")
    await transport.declare("stash/t")
    async with await aio_pika.connect(amqp_url) as connection:
        channel = await (await connection.channel()).get_underlay_channel()
        properties = Basic.Properties(headers={"x-first-death-reason": "rejected"})
        await channel.basic_publish(b"1", routing_key="stash/t", properties=properties)
    stash = StashQueue(transport, "t")

    [first], [second] = await look(stash), await look(stash)

    assert fingerprint(first) == fingerprint(second)
    assert StashedTask.from_message(second).reason == "dead-lettered by the broker: rejected"
