import asyncio
from collections import Counter
from typing import ClassVar

import pytest

from tests.support.waiting import eventually
from warrener import BatchWorker, CriticalError, NonCriticalError, RetryPolicy, TaskFailedError


class Numbers(BatchWorker[int]):
    type = "t"
    batch_size = 16
    retry = RetryPolicy(delay=0.01)
    retry_on: ClassVar = {CriticalError: RetryPolicy(attempts=None, delay=0.01)}

    async def setup(self):
        self.batches, self.done = [], {}

    async def handle_batch(self, tasks):
        self.batches.append([task.payload for task in tasks])
        await self.work(tasks)
        self.done |= {task.payload: task.message.attempt for task in tasks if not task.error}

    async def work(self, tasks): ...


async def test_batches_are_full_under_load_and_a_lone_task_does_not_wait(bench):
    await bench.client.submit_all("t", range(32))
    worker = await bench.start(Numbers)
    await eventually(lambda: len(worker.done) == 32)

    await bench.client.call("t", 99, timeout=2)

    assert worker.batches == [list(range(16)), list(range(16, 32)), [99]]


async def test_large_bodies_make_a_batch_full_sooner(bench, monkeypatch):
    monkeypatch.setattr("warrener.runtime.dispatcher._BATCH_BYTES", 8)
    await bench.client.submit_all("t", range(10, 22))
    worker = await bench.start(Numbers)
    await eventually(lambda: len(worker.done) == 12)

    assert max(map(len, worker.batches)) == 4


async def test_a_task_fails_alone_and_has_its_own_result(bench):
    class Picky(Numbers):
        async def validate(self, task):
            if task == 4:
                raise ValueError("four")

        async def work(self, tasks):
            for task in tasks:
                task.value = task.payload * 10
                if task.payload == 3:
                    task.fail(NonCriticalError("three"))

    await bench.start(Picky)

    calls = (bench.client.call("t", payload) for payload in (1, "two", 3, 4, 5))
    results = await asyncio.gather(*calls, return_exceptions=True)

    assert (results[0], results[4]) == (10, 50)
    assert [str(each).rpartition(" ")[2] for each in results[1:4]] == ["`str`", "three", "four"]


async def test_the_task_that_makes_a_batch_raise_is_found_and_the_rest_lose_nothing(bench):
    class Dividing(Numbers):
        async def work(self, tasks):
            return [1 / (task.payload - 11) for task in tasks]

    await bench.client.submit_all("t", range(16))
    worker = await bench.start(Dividing)

    assert await eventually(bench.reasons) == ["ZeroDivisionError: division by zero"]
    assert worker.done == {n: 1 for n in range(16) if n != 11}
    assert len(worker.batches) == 1 + 2 * 4 + 2


@pytest.mark.parametrize("error", [OSError, ValueError])
async def test_a_batch_in_which_every_task_fails_is_not_searched(bench, error):
    class Down(Numbers):
        batch_size = 100

        async def work(self, tasks):
            raise error("down")

    await bench.client.submit_all("t", range(100))
    worker = await bench.start(Down)

    await eventually(lambda: bench.client.transport.store.count("stash/t") == 100, 60)
    assert max(Counter(n for batch in worker.batches for n in batch).values()) <= 9
    alone = {batch[0] for batch in worker.batches if len(batch) == 1}
    assert len(alone) == 100


@pytest.mark.parametrize("bad", [{0, 15}, set(range(0, 16, 2)), set(range(16)) - {7}], ids=len)
async def test_however_many_tasks_make_a_batch_raise_the_rest_lose_nothing(bench, bad):
    class Fussy(Numbers):
        async def work(self, tasks):
            if any(task.payload in bad for task in tasks):
                raise ValueError

    await bench.client.submit_all("t", range(16))
    worker = await bench.start(Fussy)

    await eventually(lambda: bench.client.transport.store.count("stash/t") == len(bad))
    assert worker.done == {n: 1 for n in range(16) if n not in bad}


async def test_a_critical_error_retries_the_whole_batch_without_halving_it(bench):
    class Waiting(Numbers):
        async def work(self, tasks):
            if tasks[0].message.attempt == 1:
                raise CriticalError

    await bench.client.submit_all("t", range(8))
    worker = await bench.start(Waiting)

    await eventually(lambda: worker.done == dict.fromkeys(range(8), 2))
    assert set(Counter(n for batch in worker.batches for n in batch).values()) == {2}


async def test_the_task_that_makes_a_batch_hang_is_the_only_one_stashed(bench):
    class Hanging(Numbers):
        time_limit = 0.2

        async def work(self, tasks):
            await asyncio.sleep(60 * any(task.payload == 2 for task in tasks))

    await bench.client.submit_all("t", range(5))
    worker = await bench.start(Hanging)

    await eventually(bench.reasons)
    assert [each.body for each in await bench.waiting("stash/t")] == [b"2"]
    assert worker.done == {0: 1, 1: 1, 3: 1, 4: 1}


async def test_a_child_needs_its_parent_named(bench):
    class Forwarding(Numbers):
        async def work(self, tasks):
            for task in tasks:
                self.add_task("next", 0, **({"parent": task} if task.payload else {}))

    await bench.start(Forwarding)

    await bench.client.call("t", 1)
    assert len(await bench.waiting("next")) == 1
    with pytest.raises(TaskFailedError, match="parent=task"):
        await bench.client.call("t", 0)
