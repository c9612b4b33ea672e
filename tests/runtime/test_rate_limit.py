"""Tasks do not start in a burst after something has held the worker up."""

import asyncio
import time

import pytest

from tests.support.waiting import eventually
from warrener import BatchWorker, RateLimit, Worker
from warrener.protocol.message import CRASHES, Message
from warrener.runtime.stages.crashes import RUN_ALONE

RATE = 10


class Limited(Worker):
    type = "t"
    rate_limit = RateLimit(RATE)
    simultaneous_tasks = 20

    async def setup(self):
        self.starts, self.go = {}, asyncio.Event()

    async def handle(self, task):
        self.starts[task] = time.monotonic()


@pytest.fixture(autouse=True)
def with_redis(bench, redis_url):
    bench.settings["REDIS_URL"] = redis_url


async def test_tasks_are_still_spaced_after_a_resume(bench, monkeypatch):
    worker = await bench.start(Limited)
    [pipeline] = worker._runtime.pipelines
    await pipeline.pause()
    await bench.client.submit_all("t", range(10))
    transport = worker._runtime.transport
    consume = transport.consume

    async def consume_and_deliver(*arguments):
        consumer = await consume(*arguments)
        await asyncio.sleep(0.05)  # RabbitMQ's first deliveries come with its answer.
        return consumer

    monkeypatch.setattr(transport, "consume", consume_and_deliver)
    resumed = time.monotonic()
    await pipeline.start()

    await eventually(lambda: len(worker.starts) == 10)
    assert max(worker.starts.values()) - resumed > 8 / RATE


async def test_a_suspect_is_not_stuck_behind_the_tasks_that_it_holds_up(bench):
    await bench.client.transport.publish("t", Message(b'"suspect"', "s", {CRASHES: RUN_ALONE}))
    await bench.client.submit_all("t", range(12))
    worker = await bench.start(Limited)

    await eventually(lambda: len(worker.starts) == 13)


async def test_at_most_one_batch_is_admitted_while_the_slots_are_busy(bench):
    class Batches(BatchWorker, Limited):
        simultaneous_tasks, batch_size = 4, 2

        async def handle_batch(self, tasks):
            self.starts |= {task.payload: time.monotonic() for task in tasks}
            await self.go.wait()

    worker = await bench.start(Batches)
    for n in range(4):
        await bench.client.submit("t", n)
        await eventually(lambda n=n: n in worker.starts)
    await bench.client.submit_all("t", range(4, 10))
    await asyncio.sleep(8 / RATE)  # Long enough to admit them all.
    freed = time.monotonic()
    worker.go.set()

    await eventually(lambda: len(worker.starts) == 10)
    assert max(worker.starts.values()) - freed > 2.5 / RATE
