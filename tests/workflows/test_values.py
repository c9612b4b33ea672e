import asyncio

import msgspec
import numpy
import pytest

from tests.support.ports import free_port
from tests.workflows.stage import Echo, workflow
from warrener import BatchWorker, InvalidTaskError, RetryPolicy, Worker
from warrener.transports.memory.store import Store
from warrener.workflows import RunError
from warrener.workflows.blobs import pack


class Picture(msgspec.Struct):
    pixels: numpy.ndarray
    raw: bytes


class Doubles(Worker[Picture]):
    type = "double"

    def handle(self, picture):
        if self.message.attempt == 1:
            raise ValueError("a retry must not carry the value either")
        return {"pixels": picture.pixels * 2, "raw": picture.raw}


class Totals(Worker[numpy.ndarray]):
    type = "total"
    cpu_bound = True

    def handle(self, pixels):
        return pixels.sum()


class Measures(BatchWorker[str]):
    type = "measure"

    async def handle_batch(self, tasks):
        for task in tasks:
            task.value = len(task.payload)


async def test_large_and_binary_values_never_pass_through_the_broker(stage, monkeypatch):
    async def child(self, picture):
        return await self.task("double", picture, retry=RetryPolicy(delay=0.01))

    async def run(self, pixels):
        doubled = await self.child("child", {"pixels": pixels, "raw": b"\xff\x00"})
        text = await self.task("echo", "x" * 300_000)
        await self.sleep(0)  # it leaves memory, and is replayed
        return [doubled, await self.task("measure", text)]

    sizes, put = [], Store.put

    def measure(store, queue, message, delay):
        sizes.append(len(message.body))
        put(store, queue, message, delay)

    monkeypatch.setattr(Store, "put", measure)
    pixels = numpy.arange(60_000, dtype="float32").reshape(200, 300)
    for worker in (Doubles, Measures, workflow(child, "child")):
        await stage.add(worker)
    await stage.begin(run, pixels)
    doubled, length = await stage.result()
    numpy.testing.assert_array_equal(doubled["pixels"], pixels * 2, strict=True)
    assert (doubled["raw"], length) == (b"\xff\x00", 300_000)
    assert max(sizes) < 1000


@pytest.mark.parametrize("value", [numpy.array([object()]), object()])
def test_what_only_pickle_could_carry_is_refused(value):
    with pytest.raises(InvalidTaskError, match="cannot be sent"):
        pack(value, {})


async def test_a_result_that_cannot_be_sent_fails_its_step(stage):
    class Odd(Worker):
        type = "odd"

        async def handle(self, task):
            return object()

    async def run(self, _):
        await self.task("odd")

    await stage.add(Odd)
    await stage.begin(run)
    with pytest.raises(RunError, match="object is not JSON, bytes or a NumPy array"):
        await stage.result()


async def test_a_worker_without_mongodb_runs_steps(stage):
    async def run(self, _):
        return await self.task("echo", 1, retry=RetryPolicy(delay=0.01))

    class Flaky(Echo):
        async def handle(self, task):
            return task / (self.message.attempt - 1)  # a second attempt looks for the journal

    await stage.echo.stop()
    nowhere = f"mongodb://127.0.0.1:{free_port()}/x?serverSelectionTimeoutMS=100"
    await stage.add(Flaky, MONGO_URL=nowhere)
    await stage.begin(run)
    assert await stage.result() == 1


@pytest.mark.slow
async def test_a_move_too_large_for_a_document_is_still_recorded(stage):
    async def run(self, _):
        texts = await asyncio.gather(*(self.task("echo", ["x" * 250_000]) for _ in range(70)))
        await self.sleep(0)
        return len(texts)

    await stage.begin(run)
    assert await stage.result() == 70
    assert len(await stage.client.steps("r")) == 71


async def test_an_array_reaches_a_worker_in_a_child_process(stage):
    async def run(self, pixels):
        return await self.task("total", pixels)

    await stage.add(Totals)
    await stage.begin(run, numpy.arange(5))
    assert await stage.result() == 10


async def test_a_result_that_cannot_be_read_raises_in_the_workflow(stage):
    class Wide(Worker):
        type = "wide"

        async def handle(self, task):  # NumPy writes this header, but will not read it
            return numpy.zeros(1, dtype=[(f"column{n}", "f4") for n in range(2000)])

    async def run(self, _):
        await self.task("wide")

    await stage.add(Wide)
    await stage.begin(run)
    with pytest.raises(RunError, match="wide failed: its result cannot be read"):
        await stage.result()
