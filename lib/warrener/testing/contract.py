"""What every transport must do, as tests for pytest and pytest-asyncio to run on yours.

class TestMine(TransportContract):
    @pytest.fixture
    def settings(self):
        return {"REGISTRY_URL": f"mine://localhost/{uuid.uuid4()}"}
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import ClassVar

import pytest
import pytest_asyncio

from warrener.env import Env
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Release, Retry, Stash
from warrener.transports import Consumer, Delivery, Reader, Transport, open_transport

__all__ = ["TransportContract"]

TYPE = "contract/tasks"

Consume = Callable[..., Awaitable[tuple[Consumer, list[Delivery]]]]


class TransportContract:
    """Subclass it and add a `settings` fixture whose REGISTRY_URL names an empty broker."""

    keeps_order: ClassVar[bool] = True
    """Tasks come in the order they were sent. Without this, workers cannot use `order_by`."""
    timeout: ClassVar[float] = 30
    """Seconds to wait for each expected condition."""

    pytestmark = pytest.mark.asyncio

    @pytest_asyncio.fixture
    async def transport(self, settings: Mapping[str, str]) -> AsyncIterator[Transport]:
        transport = open_transport(Env(settings))
        yield transport
        await transport.close()

    @pytest_asyncio.fixture
    async def consume(self, transport: Transport) -> AsyncIterator[Consume]:
        consumers: list[Consumer] = []

        async def consume(prefetch: int = 100) -> tuple[Consumer, list[Delivery]]:
            got: list[Delivery] = []
            consumers.append(await transport.consume(TYPE, got.append, prefetch))
            return consumers[-1], got

        yield consume
        for consumer in consumers:
            await consumer.close()

    async def test_a_task_sent_before_any_consumer_arrives_whole(
        self, transport: Transport, consume: Consume
    ) -> None:
        body = bytes(range(256)) * 2000
        headers = {"tenant": "ü", "sent": 1767225600.123, "nested": {"list": [1, "two"]}}
        await transport.publish(TYPE, Message(body, "the-id", headers))
        consumer, got = await consume()

        await self._wait_for_deliveries(got, 1)

        [delivery] = got
        assert (delivery.message.body, delivery.message.id) == (body, "the-id")
        assert {name: delivery.message.headers[name] for name in headers} == headers
        assert consumer.consuming and delivery.held and not delivery.redelivered

    async def test_tasks_come_in_order_and_no_more_than_the_prefetch_at_once(
        self, transport: Transport, consume: Consume
    ) -> None:
        await _publish(transport, 10)
        _, got = await consume(prefetch=4)
        await self._wait_for_count(transport, TYPE, 6)
        await self._wait_for_deliveries(got, 4)

        await got[2].ack()

        await self._wait_for_count(transport, TYPE, 5)
        await self._wait_for_deliveries(got, 5)
        self._assert_first(got, 5)
        assert not got[2].held

    async def test_only_what_was_not_acknowledged_comes_back(
        self, transport: Transport, consume: Consume
    ) -> None:
        await _publish(transport, 50)
        first, got = await consume()
        await self._wait_for_deliveries(got, 50)
        self._assert_first(got, 50)
        got.sort(key=_number)
        for delivery in got:
            if _number(delivery) not in (7, 30):
                await delivery.ack()
                await delivery.ack()  # twice is harmless
        await first.close()
        assert not got[7].held
        await got[7].ack()  # too late to count

        await self._wait_for_count(transport, TYPE, 2)
        _, again = await consume()

        await self._wait_for_deliveries(again, 2)
        assert sorted(_numbers(again)) == [7, 30]
        assert all(delivery.redelivered for delivery in again)

    async def test_a_cancelled_consumer_gets_no_more_but_can_still_settle(
        self, transport: Transport, consume: Consume
    ) -> None:
        await _publish(transport, 3)
        consumer, got = await consume(prefetch=1)
        await self._wait_for_deliveries(got, 1)

        await consumer.cancel()
        await transport.settle(TYPE, got[0], Done())
        await consumer.flush()
        assert not consumer.consuming
        await consumer.close()

        await self._wait_for_count(transport, TYPE, 2)
        assert len(got) == 1

    async def test_a_short_delay_is_not_stuck_behind_a_long_one_and_is_never_early(
        self, transport: Transport, consume: Consume
    ) -> None:
        _, got = await consume()
        await transport.publish(TYPE, Message(b"60", "long"), delay=60)
        began = time.monotonic()
        await transport.publish(TYPE, Message(b"3", "two-hops"), delay=3)
        await transport.publish(TYPE, Message(b"1", "short"), delay=1)

        await self._until(lambda: len(got) > 0, "no task arrived")
        assert time.monotonic() - began >= 1
        await self._wait_for_deliveries(got, 2)
        assert time.monotonic() - began >= 3
        assert (_numbers(got) if self.keeps_order else sorted(_numbers(got))) == [1, 3]

    async def test_each_outcome_is_settled_where_it_belongs(
        self, transport: Transport, consume: Consume
    ) -> None:
        await _publish(transport, 4)
        consumer, got = await consume()
        await self._wait_for_deliveries(got, 4)
        self._assert_first(got, 4)
        done, retried, stashed, released = sorted(got, key=_number)
        error = ValueError()

        await transport.settle(TYPE, done, Done())
        retry = Retry(retried.message.with_headers({"n": 2}), 1, error)
        await transport.settle(TYPE, retried, retry)
        stash = Stash(stashed.message.with_headers({"why": "x"}), error)
        await transport.settle(TYPE, stashed, stash)
        await transport.settle(TYPE, released, Release())

        await self._wait_for_deliveries(got, 6)
        assert sorted(_numbers(got[4:])) == [1, 3]
        again = {delivery.message.id: delivery for delivery in got[4:]}
        assert again["id-1"].message.headers["n"] == 2
        assert not again["id-3"].redelivered
        await consumer.close()
        await self._wait_for_count(transport, TYPE, 2)
        async with transport.read(f"stash/{TYPE}") as reader:
            kept = (await _take(reader)).message
            assert (kept.id, kept.body, kept.headers["why"]) == ("id-2", b"2", "x")
            assert await reader.take() is None

    async def test_reading_again_and_again_removes_only_what_is_acknowledged(
        self, transport: Transport
    ) -> None:
        queue = f"stash/{TYPE}"
        await _publish(transport, 3, queue)
        for _ in range(25):  # RabbitMQ 4 would discard after 20
            await self._wait_for_count(transport, queue, 3)
            async with transport.read(queue) as reader:
                self._assert_first([await _take(reader) for _ in range(3)], 3)

        await self._wait_for_count(transport, queue, 3)
        async with transport.read(queue) as reader:
            await _take(reader)
            await (await _take(reader)).ack()
        await self._wait_for_count(transport, queue, 2)

    async def test_many_publishes_at_once_with_one_id_all_arrive(
        self, transport: Transport
    ) -> None:
        await asyncio.gather(*(transport.publish(TYPE, Message(b"1", "same")) for _ in range(1500)))

        await self._wait_for_count(transport, TYPE, 1500)

    async def test_a_queue_that_was_never_used_is_empty(self, transport: Transport) -> None:
        assert await transport.count("never/used") == 0

    def _assert_first(self, deliveries: list[Delivery], count: int) -> None:
        """Assert that these are the first `count` tasks, or any `count` if order is not kept."""
        numbers = _numbers(deliveries)
        assert len(numbers) == len(set(numbers)) == count, f"these came: {numbers}"
        if self.keeps_order:
            assert numbers == list(range(count)), f"they came in the order {numbers}"

    async def _wait_for_deliveries(self, got: list[Delivery], count: int) -> None:
        await self._until(lambda: len(got) >= count, f"fewer than {count} tasks arrived")
        assert len(got) == count, f"{len(got)} tasks arrived, not {count}"

    async def _until(self, condition: Callable[[], bool], failure: str) -> None:
        deadline = time.monotonic() + self.timeout
        while not condition():
            assert time.monotonic() < deadline, failure
            await asyncio.sleep(0.02)

    async def _wait_for_count(self, transport: Transport, queue: str, count: int) -> None:
        deadline = time.monotonic() + self.timeout
        while (found := await transport.count(queue)) != count:
            assert time.monotonic() < deadline, f"{queue} holds {found} tasks, not {count}"
            await asyncio.sleep(0.02)


async def _publish(transport: Transport, count: int, queue: str = TYPE) -> None:
    for n in range(count):
        await transport.publish(queue, Message(b"%d" % n, f"id-{n}"))


async def _take(reader: Reader) -> Delivery:
    delivery = await reader.take()
    assert delivery is not None, "the queue has no more"
    return delivery


def _number(delivery: Delivery) -> int:
    return int(delivery.message.body)


def _numbers(deliveries: Iterable[Delivery]) -> list[int]:
    return [_number(delivery) for delivery in deliveries]
