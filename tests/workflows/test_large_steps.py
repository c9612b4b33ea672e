"""A step whose input is in GridFS keeps the promises that its worker makes for any task."""

import asyncio

from warrener import BatchWorker, RetryPolicy, Worker
from warrener.env import Env
from warrener.transports import open_transport

SIZE = 300_000


async def send_six(self, _):
    tasks = [{"key": "k", "n": n, "padding": "x" * SIZE} for n in range(6)]
    return await asyncio.gather(*(self.task("large", task) for task in tasks))


async def test_large_steps_run_in_the_order_of_their_key(stage):
    seen = []

    class Ordered(Worker):
        type = "large"
        order_by = "key"
        simultaneous_tasks = 4
        retry = RetryPolicy(delay=0.01)

        async def handle(self, task):
            seen.append(task["n"])
            if task["n"] == 1 and self.message.attempt == 1:
                raise ValueError
            return task["n"]

    await stage.add(Ordered)
    await stage.begin(send_six)

    assert await stage.result() == [0, 1, 2, 3, 4, 5]
    assert seen == [0, 1, 1, 2, 3, 4, 5]


async def test_large_steps_are_fetched_only_up_to_the_workers_limit(stage):
    running, most = [], []

    class Batches(BatchWorker):
        type = "large"
        simultaneous_tasks, batch_size = 2, 4

        async def handle_batch(self, tasks):
            running.extend(tasks)
            most.append(len(running))
            await asyncio.sleep(0.2)
            for task in tasks:
                running.remove(task)
                task.value = [task.payload["n"], task.message.attempt]

    await stage.begin(send_six)
    transport = open_transport(Env(stage.settings))

    async def all_are_queued():
        return await transport.count("large") == 6

    await stage.until(all_are_queued)
    await transport.close()
    await stage.add(Batches, PREFETCH_BYTES=str(2 * SIZE))

    assert await stage.result() == [[n, 1] for n in range(6)]
    assert max(most) <= 2
