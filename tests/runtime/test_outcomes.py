"""What becomes of a task, for everything that a handler can do."""

import asyncio
import contextvars
import io
import threading
from typing import ClassVar

import pymongo.errors
import pytest
import redis

from tests.support.waiting import eventually
from warrener import (
    BatchWorker,
    CriticalError,
    Done,
    NonCriticalError,
    RetryPolicy,
    TaskFailedError,
    Worker,
)
from warrener.protocol.message import Message
from warrener.runtime.failures import outcome_for

QUICK = RetryPolicy(delay=0.01)
ENDLESS = RetryPolicy(attempts=None, delay=0.01, factor=1)


class Quick(Worker):
    type = "t"
    retry = QUICK
    retry_on: ClassVar = {CriticalError: ENDLESS}


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Busy(CriticalError): ...


class Hopeless(NonCriticalError): ...


def waits(error, worker=None, most=9):
    """The delays that a task is given before it is stashed."""
    message, delays = Message(b"{}"), []
    while len(delays) < most and hasattr(
        outcome := outcome_for(worker or Worker(), message, error), "delay"
    ):
        message = outcome.message
        delays.append(outcome.delay)
    return delays


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (Busy(), [1, 2, 4, 8, 16, 32, 60, 60, 60]),
        (Busy(delay=10), [10, 10, 10, 10, 16, 32, 60, 60, 60]),
        (Busy(delay=float("nan")), [1, 2, 4, 8, 16, 32, 60, 60, 60]),
        (pymongo.errors.AutoReconnect(), [1, 2, 4, 8, 16, 32, 60, 60, 60]),
        (
            ExceptionGroup("", [Hopeless(), redis.ConnectionError()]),
            [1, 2, 4, 8, 16, 32, 60, 60, 60],
        ),
        (Hopeless(), []),
        (ExceptionGroup("", [Hopeless()]), []),
        (KeyError(), [1, 2]),
    ],
)
def test_the_default_schedule_of_each_kind_of_error(error, expected):
    assert waits(error) == expected


def test_policies_are_per_worker_per_error_and_per_message():
    class Picky(Worker):
        retry = RetryPolicy(attempts=4, delay=5, factor=1)
        retry_on: ClassVar = {
            LookupError: RetryPolicy(attempts=1),
            CriticalError: RetryPolicy(attempts=2),
        }

    assert waits(ValueError(), Picky()) == [5, 5, 5]
    assert waits(KeyError(), Picky()) == []
    assert waits(Busy(), Picky()) == [1]
    once = Message(b"", headers={"warrener-max-attempts": 1})
    assert not hasattr(outcome_for(Picky(), once, ValueError()), "delay")


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (SystemExit(3), "SystemExit: 3"),
        (KeyboardInterrupt(), "KeyboardInterrupt"),
        (asyncio.CancelledError(), "CancelledError"),
        (GeneratorExit(), "GeneratorExit"),
        (StopIteration(), "raised StopIteration"),
        (Unprintable(), "Unprintable"),
        (ValueError("\ud800" + "x" * 10**6), "ValueError: \\ud800xx"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_whatever_is_raised_costs_three_attempts_and_no_other_task(
    bench, error, reason, in_thread
):
    attempts = []

    def work(self, task):
        if task == "sound":
            return "fine"
        attempts.append(self.message.attempt)
        raise error

    async def work_on_loop(self, task):
        return work(self, task)

    await bench.start(type("Raising", (Quick,), {"handle": work if in_thread else work_on_loop}))

    with pytest.raises(TaskFailedError) as failure:
        await bench.client.call("t", "bad", timeout=5)

    assert reason in str(failure.value) and len(str(failure.value)) < 600
    assert attempts == [1, 2, 3]
    assert await bench.client.call("t", "sound", timeout=5) == "fine"


async def test_an_outage_uses_up_none_of_the_three_attempts(bench):
    class Unlucky(Quick):
        async def handle(self, task):
            if self.message.attempt <= 7:
                raise ValueError if self.message.attempt > 5 else Busy
            return self.message.attempt

    await bench.start(Unlucky)

    assert await bench.client.call("t", {}, timeout=5) == 8


@pytest.mark.parametrize("in_thread", [False, True])
async def test_in_ones_own_program_a_stuck_attempt_keeps_its_task_and_slot(
    bench, in_thread, monkeypatch
):
    monkeypatch.setattr("warrener.runtime.interruption.interrupter.GRACE", 0)
    over = threading.Event()

    class Stubborn(Quick):
        time_limit = 0.1
        retry = RetryPolicy(attempts=1)

        async def handle(self, task):
            while task == "hang" and not over.is_set():
                try:  # noqa: SIM105
                    await asyncio.sleep(0.05)
                except asyncio.CancelledError:
                    pass
            return "free"

    class Stuck(Stubborn):
        def handle(self, task):
            return over.wait() if task == "hang" else "free"

    worker = await bench.start(Stuck if in_thread else Stubborn)
    [pipeline] = worker._runtime.pipelines
    await bench.client.submit("t", "hang")
    try:
        await eventually(lambda: "will not end" in (pipeline.not_ready_reason or ""))
        following = asyncio.create_task(bench.client.call("t", "next", timeout=30))
        await eventually(lambda: bench.waiting("t"))
        assert await bench.reasons() == []
    finally:
        over.set()

    assert await following == "free"
    assert await bench.reasons() == ["the handler passed its time limit of 0.1 s"]
    assert pipeline.not_ready_reason is None


async def test_stop_returns_but_a_task_is_not_given_back_while_its_thread_runs(bench):
    began, over = threading.Event(), threading.Event()

    class Stuck(Quick):
        def handle(self, task):
            began.set()
            over.wait()

    worker = await bench.start(Stuck)
    await bench.client.submit("t", "hang")
    try:
        await eventually(began.is_set)
        await asyncio.wait_for(worker.stop(), 30)
        assert await bench.waiting("t") == []
    finally:
        over.set()

    await eventually(lambda: worker._runtime is None)
    assert [each.headers for each in await bench.waiting("t")] == [{}]


@pytest.mark.parametrize("kind", [Worker, BatchWorker])
async def test_the_first_verdict_stands(bench, kind):
    class Undecided(kind):
        type = "t"

    def handle(self, task):
        self.send_to_stash("the first", task=task[0] if kind is BatchWorker else None)
        raise CriticalError("the second")

    setattr(Undecided, "handle_batch" if kind is BatchWorker else "handle", handle)
    await bench.start(Undecided)
    await bench.client.submit("t", {})

    assert await eventually(bench.reasons) == ["the first"]


async def test_a_message_may_carry_its_own_time_limit(bench):
    class Slow(Quick):
        async def handle(self, task):
            await asyncio.sleep(60)

    await bench.start(Slow)
    own = {"warrener-time-limit": 50, "warrener-max-attempts": 1}
    await bench.client.transport.publish("t", Message(b"1", "id", own))

    assert await eventually(bench.reasons) == ["the handler passed its time limit of 0.05 s"]


async def test_requeue_costs_no_attempt_and_send_to_stash_gives_its_reason(bench):
    attempts = []

    class Patient(Quick):
        async def handle(self, task):
            attempts.append(self.message.attempt)
            if len(attempts) < 6:
                return self.requeue(0.01)
            await self.send_to_stash("enough")

    await bench.start(Patient)
    await bench.client.submit("t", {})

    assert await eventually(bench.reasons) == ["enough"]
    assert attempts == [1] * 6


async def test_what_one_handler_binds_does_not_reach_the_next(bench):
    tenant = contextvars.ContextVar("tenant", default=None)

    class Binding(Quick):
        async def handle(self, task):
            before = tenant.get()
            tenant.set(task)
            return before

    await bench.start(Binding)

    assert await asyncio.gather(*(bench.client.call("t", n) for n in range(5))) == [None] * 5


async def test_children_keep_their_ids_whatever_order_a_repeated_parent_sends_them_in(bench):
    class Parent(Quick):
        async def handle(self, task):
            children = [("a", 1), ("a", 1), ("a", 2), ("b", 1)]
            async with asyncio.TaskGroup() as group:
                for type, payload in children[:: 1 if self.message.attempt == 1 else -1]:
                    group.create_task(self.add_task(type, payload))
            if self.message.attempt == 1:
                raise Busy

    await bench.start(Parent)
    await bench.client.call("t", {})
    await bench.client.call("t", {})

    sent = [each.id for queue in "ab" for each in await bench.waiting(queue)]
    assert len(sent) == 16 and len(set(sent)) == 8
    assert all(sent.count(id) == 2 for id in sent)


async def test_a_send_that_fails_fails_its_parent_even_unawaited(bench, monkeypatch):
    class Parent(Quick):
        async def handle(self, task):
            self.add_task("next", task)
            return self.message.attempt

    transport = (await bench.start(Parent))._runtime.transport
    publish, refusals = transport.publish, [Busy()]

    async def refuse_once(queue, message, delay=0):
        await asyncio.sleep(0.01)
        if queue == "next" and refusals:
            raise refusals.pop()
        await publish(queue, message, delay)

    monkeypatch.setattr(transport, "publish", refuse_once)

    assert await bench.client.call("t", 1) == 2
    assert len(await bench.waiting("next")) == 1


async def test_in_a_thread_what_a_worker_is_given_blocks(bench, mongo_url, redis_url):
    class Plain(Quick):
        def handle(self, task):
            self.db.notes.insert_one({"_id": task})
            self.redis.set("note", task)
            cached = self.cache.get("k", lambda: self.db.notes.find_one()["_id"])
            return [cached, int(self.redis.get("note")), self.add_task("next", task)]

    await bench.start(Plain, MONGO_URL=mongo_url, REDIS_URL=redis_url)

    cached, stored, child = await bench.client.call("t", 7)

    assert (cached, stored) == (7, 7)
    assert [each.id for each in await bench.waiting("next")] == [child]


async def test_hooks_and_interceptors_run_in_their_order(bench):
    seen = []

    def intercept(name):
        async def interceptor(task, proceed):
            seen.append(f"{name} gets {task.payload}")
            return f"{name}({await proceed()})"

        return interceptor

    def note(name):
        async def hook(self, *details):
            seen.append(name if len(details) < 2 else f"{name} {details[1]}")

        return hook

    class Hooked(Quick):
        interceptors = (intercept("outer"), intercept("inner"))

        async def make_context(self, message):
            return f"attempt {message.attempt}"

        async def handle(self, task):
            return self.context

    before = ["on_starting", "setup", "on_message"]
    after = ["on_stopping", "teardown", "on_stopped"]
    for name in (*before, *after, "on_success", "on_handled"):
        setattr(Hooked, name, note(name))
    worker = await bench.start(Hooked)

    value = await bench.client.call("t", 1)
    await eventually(lambda: len(seen) == 7)
    await worker.stop()

    assert value == "outer(inner(attempt 1))"
    during = ["outer gets 1", "inner gets 1", f"on_success {value}", f"on_handled {Done(value)}"]
    assert seen == before + during + after


async def test_strategies_change_an_outcome_only_when_they_say_so(bench):
    class Strategic(Quick):
        async def handle(self, task):
            return {"odd": 1, "even": 2}[task]

        async def on_success(self, message, value):
            if value % 2:
                raise NonCriticalError("odd")
            return Done(value * 10)

        def on_failure(self, message, error):
            return Done("fallback") if error.args == ("forgiven",) else None

    await bench.start(Strategic)

    assert await bench.client.call("t", "even") == 20
    assert await bench.client.call("t", "forgiven") == "fallback"
    for task in ("odd", "other"):
        with pytest.raises(TaskFailedError):
            await bench.client.call("t", task)
    await eventually(lambda: bench.client.transport.store.count("stash/t") == 2)
    assert await bench.reasons() == ["odd", "KeyError: 'other'"]


async def test_a_secret_of_the_workers_is_in_no_reason_traceback_or_log(bench, capsys):
    class Careless(Quick):
        async def handle(self, task):
            raise NonCriticalError(f"GET /v1/{self.env['API_TOKEN']}/x failed")

    await bench.start(Careless, API_TOKEN="s3cr3t-t0k3n")

    with pytest.raises(TaskFailedError, match=r"GET /v1/\[filtered\]/x"):
        await bench.client.call("t", {})
    [stashed] = await eventually(lambda: bench.waiting("stash/t"))
    assert "s3cr3t" not in str(stashed.headers) + capsys.readouterr().err


async def test_a_closed_log_stops_no_task(bench, monkeypatch):
    class Failing(Quick):
        async def handle(self, task):
            raise NonCriticalError("no")

    await bench.start(Failing)
    (closed := io.StringIO()).close()
    monkeypatch.setattr("sys.stderr", closed)

    await bench.client.submit_all("t", range(3))

    await eventually(lambda: bench.client.transport.store.count("stash/t") == 3)


async def test_a_strategy_that_is_cancelled_fails_its_task_and_no_more(bench):
    class Clumsy(Quick):
        async def handle(self, task):
            return task

        async def on_success(self, message, value):
            if value == "bad":
                raise asyncio.CancelledError

    await bench.start(Clumsy)

    with pytest.raises(TaskFailedError, match="CancelledError"):
        await bench.client.call("t", "bad", timeout=10)
    assert await bench.client.call("t", "good", timeout=10) == "good"


async def test_a_teardown_that_hangs_does_not_keep_a_worker_from_stopping(bench):
    class Lingering(Quick):
        stopped = False

        async def handle(self, task): ...

        async def teardown(self):
            await asyncio.Event().wait()

        async def on_stopped(self):
            self.stopped = True

    worker = await bench.start(Lingering)

    await asyncio.wait_for(worker.stop(), 20)

    assert worker.stopped
