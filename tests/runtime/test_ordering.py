"""What can go wrong with a line. Order across real processes is in test_replicas.py."""

import asyncio

import pytest

from tests.support.waiting import eventually
from warrener import Message, Worker
from warrener.db import Mongo
from warrener.errors import SettingError
from warrener.runtime.stages.ordering import stage as ordering
from warrener.runtime.stages.ordering import store as line
from warrener.transports.memory import Memory


class Ordered(Worker):
    type = "t"
    simultaneous_tasks = 4
    order_by = lambda task: task["key"]  # noqa: E731

    async def setup(self):
        self.done, self.held = [], False

    async def handle(self, task):
        if self.held:
            return self.requeue(0.5)
        self.done.append(task["n"])


@pytest.fixture
def bench(bench, mongo_url):
    bench.settings["MONGO_URL"] = mongo_url
    return bench


async def test_of_claims_made_together_each_row_goes_to_one(bench):
    async with Mongo(bench.settings) as db:
        ours, theirs = line.OrderStore(db, "t"), line.OrderStore(db, "t")
        rows = [ours.row_for(key, Message(b"{}")) for key in "abc"]
        await ours.join(rows, ())
        a, b, c = (row["_id"] for row in rows)
        assert await theirs.claim(b)

        assert await asyncio.gather(*map(ours.claim, [a, b, a, c])) == [True, False, False, True]


async def test_a_turn_that_the_broker_lost_is_sent_again(bench, monkeypatch):
    monkeypatch.setattr(line, "OVERDUE", 1)
    monkeypatch.setattr(ordering, "OVERDUE", 1)
    worker = await bench.start(Ordered)
    worker.held = True
    await bench.client.submit_all("t", [{"key": "k", "n": n} for n in range(3)])
    store = bench.client.transport.store
    lose = "DELETE FROM messages WHERE queue = 'turns/t' AND borrower IS NULL RETURNING 1"
    await eventually(lambda: store.run(lose))
    worker.held = False

    await eventually(lambda: worker.done == [0, 1, 2], 30)


async def test_a_redelivery_is_dropped_only_if_that_very_task_has_stood_in_line(bench):
    worker = await bench.start(Ordered)
    await bench.client.submit("t", {"key": "k", "n": 0}, id="reused")
    await eventually(lambda: worker.done)
    await worker.stop()
    for n in (0, 1):
        await bench.client.submit("t", {"key": "k", "n": n}, id="reused")
    await bench.waiting("t")  # both are now marked as redelivered

    worker = await bench.start(Ordered)

    assert await eventually(lambda: worker.done) == [1]


async def test_a_task_with_no_key_runs_and_one_whose_key_cannot_be_read_is_stashed(bench):
    worker = await bench.start(Ordered)

    await bench.client.submit_all("t", [{"n": 0}, {"key": None, "n": 1}])

    assert await eventually(lambda: worker.done) == [1]
    assert await bench.reasons() == ["KeyError: 'key'"]


async def test_a_suspect_whose_turn_is_over_does_not_run_again(bench):
    turn = {"warrener-turn": "gone:key", "warrener-crashes": 3}
    await bench.client.transport.publish("suspects/turns/t", Message(b'{"n": 0}', "id", turn))

    worker = await bench.start(Ordered)

    store = bench.client.transport.store
    await eventually(lambda: "suspects/turns/t" not in dict(store.unfinished()))
    assert worker.done == []


async def test_a_transport_that_keeps_no_order_says_so_once(bench, monkeypatch, capsys):
    asked = []

    async def refuse(_transport, queue, *_, **__):
        asked.append(queue)
        raise SettingError("it keeps no order")

    monkeypatch.setattr(Memory, "consume", refuse)

    with pytest.raises(SettingError, match="keeps no order"):
        await bench.start(Ordered)

    assert asked == ["turns/t"]
    assert "a background task failed" not in capsys.readouterr().err
