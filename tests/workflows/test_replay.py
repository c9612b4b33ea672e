"""The replay core alone: no broker and no database."""

import asyncio
import contextlib
import gc
import itertools
import signal
import sys
import threading
import time

import msgspec
import pytest

from tests.workflows.stage import workflow
from warrener import RetryPolicy
from warrener.workflows import events
from warrener.workflows.blobs import pack
from warrener.workflows.engine import messages
from warrener.workflows.errors import MismatchError, StepFailedError
from warrener.workflows.events import Transition
from warrener.workflows.replay import cpu_limit, execution


class Script:
    def __init__(self, run, past=()):
        self.execution = workflow(run)()._new_execution("r", "token")
        self.transitions = list(past)
        for transition in past:
            self.execution.replay(transition)
        if not past:
            self.give(events.Started())

    def give(self, event):
        self.transitions.append(Transition(100.0, event, self.execution.advance(event, 100.0)))
        return self.transitions[-1].commands

    def complete(self, step, value=None):
        return self.give(events.Completed(step, pack(value, {})))

    def signal(self, id, name, after=None):
        return self.give(events.Signalled(id, name, pack(id, {}), after))

    def issued(self, kind):
        return [
            c for transition in self.transitions for c in transition.commands if isinstance(c, kind)
        ]

    def stored(self):
        return msgspec.json.decode(msgspec.json.encode(self.transitions), type=list[Transition])

    @property
    def result(self):
        (finish,) = self.issued(events.Finish)
        assert finish.state == "completed", finish.error
        return msgspec.json.decode(finish.value.json)


async def branches(self, _):
    async def branch(name):
        return await self.task("t", await self.task("t", name))

    return await asyncio.gather(*map(branch, "abc"))


@pytest.mark.parametrize("order", sorted(set(itertools.permutations("aabbcc")))[::9])
def test_each_step_gets_its_own_result_whatever_order_branches_finish_in(order):
    script = Script(branches)
    for name in order:
        script = Script(branches, script.stored())
        task = [t for t in script.issued(events.RunTask) if name.encode() in bytes(t.input.json)][
            -1
        ]
        script.complete(task.step, msgspec.json.decode(task.input.json) + "!")
    assert script.result == ["a!!", "b!!", "c!!"]


@pytest.mark.parametrize(
    ("type", "payload", "complaint"),
    [("other", 1, "now would run the task 'other'"), ("t", 2, "with other input")],
)
def test_changed_code_is_told_what_differs(type, payload, complaint):
    async def old(self, _):
        await self.task("t", 1)

    async def new(self, _):
        await self.task(type, payload)

    with pytest.raises(MismatchError, match=f"at step 1: it used to run the task 't'.*{complaint}"):
        Script(new, Script(old).stored())


def test_a_version_marker_keeps_old_and_new_runs_on_their_own_paths():
    async def old(self, _):
        return await self.task("old")

    async def new(self, _):
        return await self.task("new" if self.version("rename") else "old")

    for first, type in ((old, "old"), (new, "new")):
        script = Script(new, Script(first).stored())
        script.complete(1, 7)
        assert (script.issued(events.RunTask)[0].type, script.result) == (type, 7)


def test_time_and_random_values_are_the_same_at_a_replay():
    seen = []

    async def run(self, _):
        seen.append((self.now().timestamp(), self.random(), self.uuid()))
        await self.sleep(50)
        return self.now().timestamp()

    script = Script(run, Script(run).stored())
    Script(run)
    script.complete(3)
    assert seen[0] == seen[1] != seen[2]
    assert script.result == 150


def test_signals_wait_by_name_in_the_order_sent_and_a_lost_race_takes_none():
    async def run(self, _):
        await self.task("t")
        first = await self.race(self.signal("a"), self.signal("b"))
        return [first, await self.signal("b"), await self.signal("b")]

    script = Script(run)
    script.signal("b2", "b", after="b1")
    script.signal("b1", "b")
    script.signal("b1", "b", after="b1")  # sent again
    script.signal("a1", "a", after="b2")
    script.complete(1)
    assert Script(run, script.stored()).result == [[0, "a1"], "b1", "b2"]


def test_asyncio_timeouts_and_task_groups_are_durable():
    async def run(self, _):
        try:
            async with asyncio.timeout(60), asyncio.TaskGroup() as group:
                for number in range(20):
                    group.create_task(self.task("t", number))
        except TimeoutError:
            return "too slow"

    script = Script(run)
    script.complete(script.issued(events.StartTimer)[0].step)
    assert len(script.issued(events.CancelStep)) == 20
    assert Script(run, script.stored()).result == "too slow"


def test_a_run_that_is_put_aside_does_not_clean_up_inside_another():
    async def guarded(self, _):
        try:
            await self.signal("never")
        finally:
            await asyncio.sleep(5)

    async def collects(self, _):
        gc.collect()

    Script(guarded).execution.close()
    assert Script(collects).issued(events.StartTimer) == []


@pytest.mark.parametrize("deed", [lambda w: w.db.things, lambda w: asyncio.to_thread(print)])
def test_a_workflow_that_does_io_fails_and_is_told_why(deed):
    async def run(self, _):
        await deed(self)

    assert "do that in a worker" in Script(run).issued(events.Finish)[0].error


def test_a_journal_in_the_first_format_still_replays():
    async def run(self, order):
        saved = await self.task("save", order)
        await self.sleep(5)
        return [saved, await self.signal("ok")]

    text = """[
      {"at":1,"event":{"is":"started","input":{"json":7}},"cause":"a",
       "commands":[{"is":"task","step":1,"type":"save","input":{"json":7}}]},
      {"at":2,"event":{"is":"completed","step":1,"value":{"json":"saved"}},
       "commands":[{"is":"timer","step":2,"seconds":5}]},
      {"at":7,"event":{"is":"completed","step":2},"commands":[{"is":"await","step":3,"name":"ok"}]}
    ]"""
    script = Script(run, msgspec.json.decode(text, type=list[Transition]))
    script.signal("yes", "ok")
    assert script.result == ["saved", "yes"]


def test_a_policy_that_the_journal_could_not_give_back_fails_the_run():
    async def run(self, _):
        await self.task("t", retry=RetryPolicy(attempts=5.0))

    (transition,) = Script(run).stored()
    assert "attempts is a whole number" in transition.commands[-1].error


def test_a_sleep_meant_for_ever_does_not_end_with_the_brokers_longest_delay():
    outgoing = messages.for_run("flow", "r", events.Completed(1), delay=float(sys.maxsize))
    assert outgoing.message.number(messages.REMAINING) > 1000 * 365 * 86400 * 1000


async def spins(self, _):
    while True:
        self.task("t")


async def spins_and_catches(self, _):
    while True:
        with contextlib.suppress(Exception):
            sum(range(1000))


async def spins_in_a_branch(self, _):
    await asyncio.gather(spins_and_catches(self, None), return_exceptions=True)


async def only_yields(self, _):
    while True:
        await asyncio.sleep(0)


@pytest.mark.parametrize("run", [spins, spins_and_catches, spins_in_a_branch, only_yields])
async def test_code_that_never_waits_fails_its_own_run_and_begins_nothing(run, monkeypatch):
    monkeypatch.setattr(cpu_limit, "LIMIT", 0.05)
    (finish,) = Script(run).transitions[0].commands
    assert "without awaiting a step" in finish.error
    assert len(Script(branches).issued(events.RunTask)) == 3
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


async def test_what_other_threads_compute_is_not_held_against_a_run(monkeypatch):
    def compute():
        while time.thread_time() < 0.4:
            sum(range(100_000))

    async def run(self, _):
        neighbour = threading.Thread(target=compute)
        neighbour.start()
        neighbour.join()
        return "done"

    monkeypatch.setattr(cpu_limit, "LIMIT", 0.1)
    assert Script(run).result == "done"


async def test_a_clean_up_that_never_ends_is_interrupted(monkeypatch):
    async def run(self, _):
        try:
            await self.signal("never")
        finally:
            entered.append(True)
            await spins_and_catches(self, None)

    entered = []
    monkeypatch.setattr(cpu_limit, "LIMIT", 0.05)
    Script(run).execution.close()
    assert entered


async def test_a_workflow_runs_outside_the_main_thread():
    assert len((await asyncio.to_thread(Script, branches)).issued(events.RunTask)) == 3


def test_a_long_chain_of_errors_still_names_the_first_step_that_failed():
    async def run(self, _):
        error = StepFailedError(1, "t", "it broke", "ValueError")
        for _ in range(3000):
            error, error.__cause__ = ValueError(), error
        raise error

    assert Script(run).issued(events.Finish)[0].step == 1


def test_a_run_with_too_many_steps_under_way_fails_and_is_told_what_to_do(monkeypatch):
    monkeypatch.setattr(execution, "MAX_OPEN_STEPS", 2)
    assert "share them among children" in Script(branches).issued(events.Finish)[0].error
