"""One exclusive consumer at a time holds a queue's messages."""

import asyncio

import pytest

from tests.support.proxy import Proxy
from tests.support.rabbitmq import RabbitCluster, RabbitMQ
from tests.support.waiting import eventually
from warrener import Message
from warrener.protocol import queues
from warrener.transports.rabbitmq import lock

LOCK = queues.lock("t")


class Contender:
    def __init__(self, transport):
        self.got = []
        self.starting = asyncio.create_task(
            transport.consume("t", self.got.append, 3, exclusive=True)
        )

    async def holds(self, numbers, timeout=30):
        def held():
            assert [int(each.message.body) for each in self.got if each.held] == numbers
            return True

        await eventually(held, timeout)
        return await self.starting


async def fill(transport, count=6):
    for n in range(count):
        await transport.publish("t", Message(b"%d" % n))


async def until_contenders(rabbit, url, count):
    async def counted():
        consumers = await asyncio.to_thread(rabbit.list, "consumers", "queue_name", url=url)
        assert consumers.count({"queue_name": LOCK}) == count
        return True

    await eventually(counted, 90)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_the_lock_is_kept_through_cancel_and_passes_on_at_close(
    connect, rabbit, amqp_url, kind, monkeypatch
):
    monkeypatch.setattr(lock, "_RENEW_EVERY", 0.1)
    one, other = connect(amqp_url, QUEUE_TYPE=kind), connect(amqp_url, QUEUE_TYPE=kind)
    await fill(one)
    first = Contender(one)
    consumer = await first.holds([0, 1, 2])
    second = Contender(other)
    await until_contenders(rabbit, amqp_url, 2)

    await consumer.cancel()
    await first.got[0].ack()
    await asyncio.sleep(1.5)  # long enough for many renewals, and for a handover
    assert second.got == [] and first.got[1].held
    await consumer.close()

    consumer = await second.holds([1, 2, 3])
    again = Contender(one)
    await consumer.close()
    await (await again.holds([1, 2, 3])).close()


async def test_a_contender_can_give_up_and_another_takes_over_from_a_lost_holder(
    connect, amqp_url, rabbit
):
    transport = connect(amqp_url)
    await fill(transport)
    with Proxy(rabbit.port) as proxy:
        first = Contender(connect(proxy.route(amqp_url)))
        lost = await first.holds([0, 1, 2])
        impatient = Contender(transport)
        await until_contenders(rabbit, amqp_url, 2)
        impatient.starting.cancel()
        await until_contenders(rabbit, amqp_url, 1)
        second = Contender(transport)
        await until_contenders(rabbit, amqp_url, 2)

        proxy.cut()

        consumer = await second.holds([0, 1, 2])
        await until_contenders(rabbit, amqp_url, 2)  # the first has reconnected, and waits
        await first.holds([])
        assert impatient.got == [] and not lost.consuming
        await consumer.close()
        await first.holds([0, 1, 2])
        await lost.close()


async def test_a_holder_that_loses_only_the_lock_lets_go_of_its_messages(connect, amqp_url, rabbit):
    transport = connect(amqp_url)
    await fill(transport)
    holder = Contender(transport)
    consumer = await holder.holds([0, 1, 2])

    await asyncio.to_thread(rabbit.ctl, "delete_queue", "-p", amqp_url.rpartition("/")[2], LOCK)

    await eventually(lambda: consumer.reconnects == 1, 30)
    await holder.holds([0, 1, 2])
    assert not holder.got[0].held
    await consumer.close()


@pytest.mark.slow
async def test_the_lock_passes_on_under_a_broker_alarm(connect, monkeypatch):
    monkeypatch.setattr(lock, "_RENEW_EVERY", 0.1)
    with RabbitMQ() as rabbit:
        transport = connect(rabbit.url)
        await fill(transport)
        consumer = await Contender(transport).holds([0, 1, 2])
        await asyncio.to_thread(rabbit.ctl, "set_vm_memory_high_watermark", "0.000001")

        async def has_no_spare_token():
            return await transport.count(LOCK) == 0 and transport.stalled

        async def keep_publishing():
            while True:
                await transport.publish("other", Message(b"1"))

        blocked = asyncio.create_task(keep_publishing())
        await eventually(has_no_spare_token, 60)
        second = Contender(connect(rabbit.url))

        assert consumer.reconnects == 0
        await consumer.close()

        await (await second.holds([0, 1, 2])).close()
        blocked.cancel()


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_lock_passes_on_when_its_holders_node_dies(connect):
    with RabbitCluster() as cluster:
        # The first node leads both queues, and has the holder's connection.
        one, other = (connect(url, QUEUE_TYPE="quorum") for url in cluster.urls[:2])
        await fill(one)
        first = Contender(one)
        lost = await first.holds([0, 1, 2], timeout=90)
        second = Contender(other)
        await until_contenders(cluster.nodes[0], None, 2)

        cluster.nodes[0].kill()

        consumer = await second.holds([0, 1, 2], timeout=90)
        await first.holds([])
        await asyncio.gather(lost.close(), consumer.close())
