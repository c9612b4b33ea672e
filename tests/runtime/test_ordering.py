"""What can go wrong with a line. Order across real processes is in tests/failures/test_order.py."""

import asyncio
from collections import defaultdict

import pytest

from tests.support.waiting import eventually
from warrener import Message, RetryPolicy, Worker
from warrener.db import Mongo
from warrener.errors import SettingError
from warrener.protocol.message import CRASHES
from warrener.runtime.stages.crashes import STASH
from warrener.runtime.stages.ordering import turns
from warrener.runtime.stages.ordering.lines import WINDOW
from warrener.runtime.stages.ordering.store import OrderStore, TurnId
from warrener.transports.memory import Memory


class Ordered(Worker):
    type = "t"
    simultaneous_tasks = 4
    order_by = lambda task: task["key"]  # noqa: E731

    async def setup(self):
        self.done, self.held, self.go = [], False, asyncio.Event()

    async def handle(self, task):
        if self.held:
            return self.requeue(0.5)
        if task.get("waits"):
            await self.go.wait()
        self.done.append(task["n"])


@pytest.fixture
def bench(bench, mongo_url):
    bench.settings["MONGO_URL"] = mongo_url
    return bench


def count_rows(worker, **more):
    return worker.db["warrener.line"].count_documents(more)


async def test_tasks_that_can_run_at_once_are_not_stored(bench):
    worker = await bench.start(Ordered)

    await bench.client.submit_all("t", [{"key": n % 3, "n": n} for n in range(30)])

    await eventually(lambda: len(worker.done) == 30)
    for key in range(3):
        assert [n for n in worker.done if n % 3 == key] == list(range(key, 30, 3))
    assert await count_rows(worker) == 0


async def test_other_keys_pass_a_backlog_that_is_longer_than_the_leader_holds(bench):
    worker = await bench.start(Ordered)
    backlog = [{"key": "big", "n": n, "waits": n == 0} for n in range(WINDOW + 20)]

    await bench.client.submit_all("t", [*backlog, {"key": "small", "n": -1}])

    assert await eventually(lambda: worker.done, 30) == [-1]
    worker.go.set()
    await eventually(lambda: len(worker.done) > 20, 60)
    assert worker.done[:21] == list(range(-1, 20))


async def test_a_key_goes_back_to_memory_once_its_stored_line_is_empty(bench):
    class FailsOnce(Ordered):
        retry = RetryPolicy(delay=0.1)
        attempts = defaultdict(list)  # noqa: RUF012

        async def handle(self, task):
            self.attempts[task["n"]].append(self.message.attempt)
            assert task["n"] > 0 or self.message.attempt > 1
            self.done.append(task["n"])

    worker = await bench.start(FailsOnce)
    await bench.client.submit_all("t", [{"key": "k", "n": n} for n in range(3)])

    async def is_stored_and_done():
        return await count_rows(worker, done={"$exists": True}) == 3

    await eventually(is_stored_and_done)
    await bench.client.submit_all("t", [{"key": "k", "n": n} for n in range(3, 6)])

    await eventually(lambda: len(worker.done) == 6)
    assert worker.done == list(range(6))
    assert worker.attempts == {0: [1, 2]} | {n: [1] for n in range(1, 6)}
    assert await count_rows(worker) == 3


async def test_a_row_has_one_owner_and_a_retry_makes_its_earlier_turn_void(bench):
    async with Mongo(bench.settings) as db:
        store = OrderStore(db, "t")
        rows = [store.make_row(key, Message(b"{}")) for key in "abc"]
        await store.append(rows)
        await store.append(rows)  # As after a write whose answer was lost.
        a, b, c = (TurnId(row["_id"], row["key"]) for row in rows)
        assert await store.claim(b, "theirs")
        await store.record_retry(b._replace(number=1), "a dead one", Message(b"{}"), 0)
        await store.record_retry(retry := c._replace(number=1), "ours", Message(b"{}"), 0)

        claims = [store.claim(turn, "ours") for turn in (a, b, c)]
        assert await asyncio.gather(*claims) == [True, False, False]
        assert await store.claim(retry, "ours")
        assert await db["warrener.line"].count_documents({}) == 3


async def test_a_turn_that_the_broker_lost_is_sent_again(bench, monkeypatch):
    monkeypatch.setattr(turns, "OVERDUE", 1)
    worker = await bench.start(Ordered)
    worker.held = True
    await bench.client.submit_all("t", [{"key": "k", "n": n} for n in range(3)])
    store = bench.client.transport.store
    lose = "DELETE FROM messages WHERE queue = 'turns/t' AND borrower IS NULL RETURNING 1"
    await eventually(lambda: store.run(lose))
    worker.held = False

    await eventually(lambda: worker.done == [0, 1, 2], 30)


async def test_a_redelivery_is_dropped_only_if_that_very_task_has_been_stored(bench):
    worker = await bench.start(Ordered)
    worker.held = True
    await bench.client.submit("t", {"key": "k", "n": 0}, id="reused")
    await eventually(lambda: count_rows(worker))
    worker.held = False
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
    assert await eventually(bench.reasons) == ["KeyError: 'key'"]


async def test_a_suspect_whose_turn_is_over_does_not_run_again(bench):
    turn = {"warrener-turn": "gone:key", "warrener-crashes": 3}
    await bench.client.transport.publish("suspects/turns/t", Message(b'{"n": 0}', "id", turn))

    worker = await bench.start(Ordered)

    store = bench.client.transport.store
    await eventually(lambda: "suspects/turns/t" not in dict(store.unfinished()))
    assert worker.done == []


async def test_a_suspect_from_before_order_by_still_runs(bench):
    suspect = Message(b'{"key": "k", "n": 0}', "id", {"warrener-crashes": 3})
    await bench.client.transport.publish("suspects/t", suspect)

    worker = await bench.start(Ordered)

    assert await eventually(lambda: worker.done) == [0]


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


async def store_line(bench, messages, **first_row):
    """Leave a stored line, as a leader would, and return its first turn."""
    async with Mongo(bench.settings) as db:
        store = OrderStore(db, "t")
        rows = [store.make_row("k", message) for message in messages]
        rows[0] |= first_row
        await store.append(rows)
        return await store.first_turn("k", again=False)


async def test_a_spare_copy_of_a_turn_does_not_give_a_crashing_task_more_tries(bench):
    killer = Message(b'{"key": "k", "n": 0}', "killer", {CRASHES: STASH - 1})
    turn = await store_line(bench, [killer, Message(b'{"key": "k", "n": 1}', "next")], owner="dead")
    await bench.client.transport.publish("turns/t", turn.with_headers({CRASHES: None}))

    worker = await bench.start(Ordered)

    await eventually(lambda: 1 in worker.done)
    assert worker.done == [1]
    assert [each.id for each in await bench.waiting("stash/t")] == ["killer"]


async def test_tasks_that_were_stored_but_not_acked_run_once_when_order_is_removed(bench):
    class Unordered(Ordered):
        order_by = None

    messages = [Message(b'{"n": %d}' % n, f"task-{n}") for n in range(3)]
    await store_line(bench, messages[:2])
    await bench.client.transport.publish("turns/t", TurnId("gone", "old").attach_to(Message(b"{}")))
    for message in messages:  # They are redelivered.
        await bench.client.transport.publish("t", message.with_headers({CRASHES: 1}))

    worker = await bench.start(Unordered)

    async def line_is_finished():
        return await count_rows(worker, key="k") == 0 and 2 in worker.done

    await eventually(line_is_finished)
    assert sorted(worker.done) == [0, 1, 2]
