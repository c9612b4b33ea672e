"""Everyday changes to the code are safe with runs in flight, and ordinary Python replays."""

import asyncio
import dataclasses
import datetime
import gc
import random
import time
import uuid
from pathlib import Path

import msgspec
import pydantic
import pytest

from tests.workflows.stage import workflow
from tests.workflows.test_transitions import begin, give, result_of
from warrener.workflows import Workflow, events
from warrener.workflows.blobs import pack
from warrener.workflows.errors import MismatchError
from warrener.workflows.replay.run import Run


async def restart(run, flow):
    """The run as a new process with this code would have it."""
    blobs = run.blobs

    async def fetch(_run, key):
        return blobs[key]

    again = Run(run.id, run.token, flow()._new_execution, fetch)
    again.load(events.read_transitions(msgspec.json.encode(run.unsaved)))
    again.unsaved = list(run.unsaved)
    await again.catch_up("")
    return again


def typed(input_type, run):
    return Workflow.__class__(
        "Flow",
        (Workflow[input_type].__origin__,),
        {"type": "flow", "run": run, "__orig_bases__": (Workflow[input_type],)},
    )


def inputs_of(run):
    return [msgspec.json.decode(step.input.json) for step in run.history.open.values()]


async def test_changing_a_timer_that_has_fired_does_not_move_the_clock():
    def flow(seconds):
        async def run(self, _):
            began = self.now()
            await self.sleep(seconds)
            await self.signal("go")
            return (self.now() - began).total_seconds()

        return workflow(run)

    run = await begin(flow(1))
    await give(run, events.Completed(1))
    run = await restart(run, flow(86400))
    await give(run, events.Signalled("s", "go"))
    assert 1 <= result_of(run) < 600


async def test_as_completed_and_wait_keep_the_order_that_they_were_given():
    async def run(self, _):
        async def part(n):
            return await self.task("t", n)

        groups = [asyncio.gather(asyncio.sleep(0, n)) for n in range(30)]
        done, _ = await asyncio.wait(groups)
        order = [each.result()[0] for each in done]
        return order, [await each for each in asyncio.as_completed(map(part, range(30)))]

    started = await begin(workflow(run))
    assert inputs_of(started) == list(range(30))
    for step in reversed(range(1, 31)):
        started = await restart(started, workflow(run))
        await give(started, events.Completed(step, pack(step, {})))
    assert result_of(started) == [list(range(30)), list(range(30, 0, -1))]


@pytest.mark.parametrize("in_a_cycle", [False, True])
async def test_an_abandoned_generator_cleans_up_at_the_same_point_at_a_replay(in_a_cycle):
    async def run(self, _):
        async def pages():
            try:
                yield 1
            finally:
                await self.task("t", "release")

        holder = [pages()]
        holder += [holder] * in_a_cycle
        await anext(holder[0])
        del holder
        await self.signal("go")

    started = await begin(workflow(run))
    gc.collect()
    await give(started, events.Signalled("s", "other"))
    assert inputs_of(started) == ["release"]
    started = await restart(started, workflow(run))
    await give(started, events.Signalled("go", "go"))
    assert started.history.state == "running"
    await give(started, events.Completed(*started.history.open))
    assert result_of(started) is None


def struct(**defaults):
    fields = [
        (name, kind, msgspec.field(default_factory=value) if callable(value) else value)
        for name, (kind, value) in defaults.items()
    ]
    return msgspec.defstruct("Order", [("total", int), *fields], rename="camel")


def dataclass(**defaults):
    fields = [
        (name, kind, dataclasses.field(default_factory=value) if callable(value) else value)
        for name, (kind, value) in defaults.items()
    ]
    return dataclasses.make_dataclass("Order", [("total", int), *fields])


def model(**defaults):
    fields = {
        name: (kind, pydantic.Field(default_factory=value) if callable(value) else value)
        for name, (kind, value) in defaults.items()
    }
    return pydantic.create_model("Order", total=(int, ...), **fields)


CLASSES = pytest.mark.parametrize("make", [struct, dataclass, model])
KEY = uuid.UUID, uuid.uuid4


@CLASSES
async def test_an_input_keeps_the_defaults_that_it_took(make):
    async def run(self, orders):
        await self.task("t", [orders[0].order_key, orders[0].currency])
        await self.task("t", getattr(orders[0], "added", None))
        return orders[0].currency

    started = await begin(
        typed(list[make(order_key=KEY, currency=(str, "EUR"))], run), [{"total": 1}]
    )
    changed = typed(list[make(order_key=KEY, currency=(str, "USD"), added=KEY)], run)
    for step in (1, 2):
        started = await restart(started, changed)
        await give(started, events.Completed(step))
    assert result_of(started) == "EUR"


@CLASSES
@pytest.mark.parametrize("size", [1, 300_000])
async def test_a_steps_payload_may_gain_fields_and_change_defaults(make, size):
    def flow(order_class, total=1):
        async def run(self, _):
            order = order_class(total=total)
            await self.task("t", {"orders": [order], "tags": set("abc"), "text": "x" * size})
            await self.task("t", order.key if size == 1 else None)

        return workflow(run)

    started = await begin(flow(make(key=KEY, currency=(str, "EUR"))))
    await give(started, events.Completed(1))
    changed = make(key=KEY, currency=(str, "USD"), coupon=(str | None, None))
    await restart(started, flow(changed))
    with pytest.raises(MismatchError, match=r"\$.orders\[0\].total was 1, and now is 2"):
        await restart(started, flow(changed, total=2))


async def test_a_mismatch_does_not_show_a_secret():
    def flow(password):
        async def run(self, _):
            await self.task("t", {"password": password})

        return workflow(run)

    with pytest.raises(MismatchError, match=r"\$.password was a secret") as raised:
        await restart(await begin(flow("hunter2")), flow("hunter3"))
    assert "hunter" not in str(raised.value)


@pytest.mark.parametrize("added", ["random", "record"])
async def test_a_new_recorded_value_leaves_the_others_alone_and_is_kept(added):
    def flow(is_new):
        async def run(self, _):
            extra = is_new and (self.random() if added == "random" else self.record(time.time_ns))
            await self.task("t", self.uuid())
            await self.task("t", extra)
            return extra

        return workflow(run)

    started = await restart(await begin(flow(False)), flow(True))
    await give(started, events.Completed(2))
    (extra,) = inputs_of(started)
    started = await restart(started, flow(True))
    await give(started, events.Completed(*started.history.open))
    assert result_of(started) == extra != False  # noqa: E712


async def test_a_recording_function_may_be_renamed_but_a_value_never_goes_to_another_call():
    async def old(self, _):
        await self.task("t", self.record(lambda: uuid.uuid4().hex))

    async def renamed(self, _):
        await self.task("t", self.record(lambda: uuid.uuid4().hex))

    async def doubled(self, _):
        self.record(lambda: 1)
        await old(self, None)

    def two(first):
        async def run(self, _):
            values = [self.record(lambda: 1) for _ in range(first + 1)]
            await self.signal("go")
            return values

        return workflow(run)

    await restart(await begin(workflow(old)), workflow(renamed))
    await restart(await begin(workflow(old)), workflow(doubled))
    with pytest.raises(MismatchError, match="more or less often"):
        await restart(await begin(two(0)), two(1))


async def test_old_code_that_ran_past_a_version_keeps_the_run_on_the_old_path():
    def flow(is_new):
        async def run(self, _):
            version = is_new and self.version("change")
            await self.task("first")
            return await self.task("new" if version else "old")

        return workflow(run)

    started = await restart(await begin(flow(True)), flow(False))
    await give(started, events.Completed(1))
    started = await restart(started, flow(True))
    await give(started, events.Completed(2, pack("done", {})))
    assert result_of(started) == "done"


async def reads_the_clock(self, _):
    await self.task("t", datetime.datetime.now())


async def makes_an_id(self, _):
    await self.task("t", uuid.uuid4())


async def hides_its_chance(self, _):
    try:
        await self.sleep(random.uniform(1, 2))
    except Exception:
        return None


async def reads_a_file(self, _):
    return Path(__file__).read_text()


async def loops_over_a_set(self, _):
    names = ["a", "b", "c"]
    for name in set(names):
        await self.task("t", name)


@pytest.mark.parametrize(
    ("run", "line", "cure"),
    [
        (reads_the_clock, "datetime.now()", "self.now()"),
        (makes_an_id, "uuid.uuid4()", "self.uuid()"),
        (hides_its_chance, "random.uniform", "self.random()"),
        (reads_a_file, "read_text()", "self.task("),
        (loops_over_a_set, "in set(names)", "sorted("),
    ],
)
async def test_what_cannot_be_replayed_is_refused_at_once_with_its_line(run, line, cure):
    history = (await begin(workflow(run))).history
    assert (history.state, history.issued) == ("failed", {})
    assert all(part in history.error for part in ("test_changes.py, line", line, cure))


async def test_what_can_be_replayed_is_not_refused():
    async def run(self, _):
        names = {"a", "b"}
        self.logger.debug("output may use the clock", at=time.time())
        for name in sorted(names):
            self.task("t", [name, self.record(lambda: time.time()), random.Random(1).random()])
        for number in {1, 2}:
            self.task("t", number)
        return sum(len(name) for name in names)

    assert result_of(await begin(workflow(run))) == 2
