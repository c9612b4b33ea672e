"""Finds out what a run's journal cannot tell it. An ordinary step needs none of these reads."""

import time

from warrener.workflows import events
from warrener.workflows.engine.journal import Journal
from warrener.workflows.engine.messages import IncomingEvent
from warrener.workflows.replay.history import History
from warrener.workflows.replay.run import Run
from warrener.workflows.replay.sequencer import TIME_TO_SHOW, Conditions
from warrener.workflows.steps.protocol import step_id


async def read_conditions(
    journal: Journal, runs: dict[str, Run], batch: dict[str, list[IncomingEvent]], since: float
) -> dict[str, Conditions]:
    now = time.time()
    conditions = {id: Conditions(now, since) for id in runs}
    woken = {
        id: run.history.wake_up
        for id, run in runs.items()
        if run.history.wake_up and any(each.event == run.history.wake_up for each in batch[id])
    }
    if racing := [id for id, run in runs.items() if id in woken or _races_signal(run.history, now)]:
        query = {"_id": {"$in": racing}}
        for request in await journal.requests.find(query, ["signal"]).to_list(None):
            conditions[request["_id"]].last_signal = request.get("signal")
    if withdrawing := [id for id in woken if runs[id].history.withdrawals.active]:
        running = await journal.leases.running_steps()
        for id in withdrawing:
            ended = await _ended(journal, runs[id], running, woken[id].at)
            conditions[id].has_ended = set(ended).__contains__
    return conditions


def _races_signal(history: History, now: float) -> bool:
    """Whether a deadline is due while the run waits for a signal."""
    timer = history.deadlines.first() if history.awaited_signals else None
    return timer is not None and history.deadlines.due[timer] < now + 1


async def _ended(journal: Journal, run: Run, running: set[str], now: float) -> list[int]:
    ended = []
    for number, withdrawn_at in run.history.withdrawals.active.items():
        if withdrawn_at + TIME_TO_SHOW > now:
            continue
        if isinstance(step := run.history.issued[number], events.RunChild):
            may_act = await _child_may_act(journal, step.id, run.token)
        else:
            may_act = step_id(run.token, number) in running
        if not may_act:
            ended.append(number)
    return ended


async def _child_may_act(journal: Journal, id: str, parent_token: str) -> bool:
    """Whether the steps that a cancelled child had under way may still be running.

    What the child goes on to do after that is not waited for, as it may take any time.
    """
    if (first := (await journal.first_entries([id])).get(id)) is None:
        return False
    history = await journal.history_of(first)
    if history.parent is None or history.parent.token != parent_token:
        return False
    if history.cancelled or history.finish:
        return bool(history.withdrawals.active) and history.withdrawals.is_blocking
    running = await journal.leases.running_steps()
    for step in history.open.values():  # The child is paused, or its own process is away.
        if isinstance(step, events.RunChild):
            if await _child_may_act(journal, step.id, first["token"]):
                return True
        elif step_id(first["token"], step.step) in running:
            return True
    return False
