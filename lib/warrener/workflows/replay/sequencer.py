"""Gives a run its events in the order in which they happened, whenever they arrive.

Timers are fired from the journal, so that no later event overtakes one. An event that must not be
applied yet is held in the journal, and a wake-up message brings the run back to it.
"""

from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from warrener.workflows import events
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import Held
from warrener.workflows.replay.deadlines import LATE, RUN_LIMIT
from warrener.workflows.replay.run import Run

GRACE = 2.0
"""Seconds for the messages of earlier events to arrive, after an outage."""
TIME_TO_SHOW = 2.5
"""Seconds within which a worker shows that it is running a step."""

_CLOCK_ERROR = 0.05  # seconds by which a timer may arrive early
_MAX_TRIES = 30  # wake-ups spent on waiting for a signal, or for a process with newer code
_MAX_EVENTS = 2_000  # in one go, so that a run which is catching up lets others have a turn
_Result = events.Completed | events.Failed


@dataclass
class Conditions:
    """What the engine knows that the journal does not."""

    now: float
    serving_since: float = 0
    """An event from before this time has waited out an outage."""
    is_complete: bool = False
    """True if every event up to `now` is known to have arrived, as on SWF."""
    last_signal: str | None = None
    """The id of the latest signal that a client has sent to the run."""
    has_ended: Callable[[int], bool] = frozenset[int]().__contains__
    """Whether a withdrawn step is known to be over."""
    is_full: Callable[[], bool] = bool
    """True once no more transitions fit in one write."""


class Sequencer:
    """Handles the events that have arrived for one run in one batch."""

    def __init__(self, run: Run, conditions: Conditions) -> None:
        self._run = run
        self._history = run.history
        self._conditions = conditions
        self._now = conditions.now
        self._waiting: list[Held] = []
        self._arrived: set[str] = set()
        self._unsent: list[int] = []  # the tasks that were issued in this batch
        self._cause = ""
        self._horizon = conditions.now if conditions.is_complete else 0.0  # Timers fire up to it.
        self._woken_at = 0.0
        self._settled_until = 0.0
        self._tries = 0
        for held in run.history.held.values():
            self._enqueue(held)

    async def finish(self) -> None:
        """Apply what can be applied, and hold the rest."""
        run, history = self._run, self._history
        if not (self._arrived or self._conditions.is_complete):
            return
        wake_up = await self._apply_in_order()
        for held in [each for each in self._waiting if _ends_at_once(each.event)]:
            if run.accepts(held.event):
                await self._apply(held)
                wake_up = await self._apply_in_order()
        for held in self._waiting:
            # SWF's history has the events that have arrived, and presents them again.
            is_stored = self._conditions.is_complete and held.id in self._arrived
            if held.id not in history.held and not is_stored and run.accepts(held.event):
                run.record(held, self._cause_of(held))
        if wake_up and not (history.wake_up and history.wake_up.at <= wake_up.at):
            run.record(events.Scheduled(wake_up), self._cause)

    async def admit(self, arrival: Held) -> None:
        """Take an event that is news to the run, under the id of its message."""
        run, history, event = self._run, self._history, arrival.event
        self._arrived.add(arrival.id)
        if not self._conditions.is_complete:
            self._cause = arrival.id
        is_waiting_for_code = history.state == "paused" and not run.is_mismatched
        match event:
            case events.WakeUp():
                self._wake(event)
                run.record(event, arrival.id)
            case events.Started() if not history.transitions:
                await self._apply_first(arrival)
            case events.Ended(steps):
                run.end(steps, arrival.id)
            case events.Resumed() | events.Stashed() | events.Adopted():
                if run.accepts(event):
                    await run.apply(event, arrival.id)
                self._horizon = self._now
                return
            case _ if (step := self._deadline_of(event)) is not None:
                due = history.deadlines.due[step]
                if due < self._now + _CLOCK_ERROR:
                    self._now = max(self._now, due)
                self._horizon = max(self._horizon, min(due, self._now))
                # A test that skips time delivers a timer early, and then it counts from now.
                if due > self._now or history.state == "failed" or _ends_paused(run, event):
                    self._enqueue(Held(arrival.id, self._now, event))
            case _:
                self._enqueue(Held(arrival.id, min(arrival.at, self._now), event))
        if is_waiting_for_code and not isinstance(event, events.Terminated):
            await run.resume(self._cause)  # This process may have matching code.
            self._horizon = self._now

    async def _apply_first(self, start: Held) -> None:
        """A start waits for nothing, and the run accepts no other event until it has had one."""
        self._enqueue(start := Held(start.id, min(start.at, self._now), start.event))
        await self._apply(start)

    def _wake(self, wake_up: events.WakeUp) -> None:
        self._tries, self._woken_at = wake_up.tries + 1, wake_up.at
        self._horizon = self._now  # The messages of some timers may have come in the meantime.
        if wake_up.settles and not self._missed(wake_up.at):
            self._settled_until = wake_up.at

    def _enqueue(self, held: Held) -> None:
        insort(self._waiting, held, key=attrgetter("at"))
        self._horizon = max(self._horizon, held.at)

    async def _apply_in_order(self) -> events.WakeUp | None:
        """Returns the wake-up that the run needs, if it has to wait."""
        for _ in range(_MAX_EVENTS):
            await self._settle_withdrawals()
            if self._conditions.is_full():
                break
            if self._is_kept_back() and not self._history.finish:
                return self._wait_for_withdrawals()
            if self._may_continue():
                self._waiting[:0] = await self._run.begin_again(self._cause)
                continue
            chosen = self._choose()
            if not isinstance(chosen, Held):
                return chosen or self._wait_for_withdrawals()
            try:
                await self._run.catch_up(self._cause, chosen.event)
            except MismatchError as error:
                if error.is_outdated and self._tries < _MAX_TRIES:  # Another replica may match.
                    return self._wake_soon(0.1 * self._tries)
                self._run.pause(error, self._cause)
            else:
                await self._apply(chosen)
        return self._wake_soon(0)

    async def _apply(self, held: Held) -> None:
        if held.id:
            self._waiting.remove(held)
        key = held.id if held.id in self._history.held else ""
        before = len(self._run.unsaved)
        await self._run.apply(held.event, self._cause_of(held), held.at, key)
        for transition in self._run.unsaved[before:]:
            self._unsent += (c.step for c in transition.commands if type(c) is events.RunTask)
        self._tries = 0
        if held.event == events.Terminated(getattr(held.event, "reason", "")):
            self._run.end(self._history.withdrawals.active, self._cause)  # A client will not wait.

    def _cause_of(self, held: Held) -> str:
        return held.id if held.id in self._arrived else self._cause

    # Which event is next

    def _choose(self) -> Held | events.WakeUp | None:
        run, history = self._run, self._history
        while self._waiting and not run.accepts(self._waiting[0].event):
            self._waiting.pop(0)
        usable = (each for each in self._waiting if run.accepts(each.event))
        if history.state == "paused":
            return next((each for each in usable if type(each.event) is events.Terminated), None)
        if history.continuing:  # Signals are for the code that comes next.
            usable = (each for each in usable if not isinstance(each.event, events.Signalled))
        head = next(usable, None)
        timer = history.deadlines.first() if history.state == "running" else None
        if timer is None or history.deadlines.due[timer] > self._horizon:
            return head and (self._wait_for_earlier(head, is_deadline=False) or head)
        if head and head.at <= history.deadlines.due[timer]:
            return self._wait_for_earlier(head, is_deadline=False) or head
        return self._before_deadline(timer)

    def _before_deadline(self, timer: int) -> Held | events.WakeUp:
        """The timer, unless a step that an outage delayed would have finished before it."""
        due, lags = self._history.deadlines.due, self._history.deadlines.lags
        first, own_lag = self._firing(timer), lags.get(timer, 0)
        mark = first.at - own_lag
        delayed = {step: lag for step, lag in lags.items() if lag > own_lag}
        results = {
            each.event.step: each for each in self._waiting if isinstance(each.event, _Result)
        }
        for step, lag in delayed.items():
            known = results.get(step) or (self._firing(step) if step in due else None)
            if known and known.at - lag < mark:
                first, mark = known, known.at - lag
        unknown = (lag for step, lag in delayed.items() if step not in results and step not in due)
        until = max(mark + max(unknown, default=0), first.at)
        if first.id:  # A result need not wait for other steps.
            return self._wait_for_earlier(first, is_deadline=False) or first
        if until > max(self._now, self._woken_at):
            return self._wake_at(until)
        if self._expects_signal() and self._tries < _MAX_TRIES:
            return self._wake_at(self._now)
        return self._wait_for_earlier(first, is_deadline=True) or first

    def _wait_for_earlier(self, held: Held, is_deadline: bool) -> events.WakeUp | None:
        """After an outage, messages may be spread over processes and retries, in any order."""
        history = self._history
        if self._conditions.is_complete or not self._settled_until < held.at < self._now - LATE:
            return None
        if history.state != "running":
            return None
        steps = history.open.values()
        if self._missed(held.at) or (
            is_deadline
            and (history.awaited_signals or any(type(s) is not events.StartTimer for s in steps))
        ):
            has_children = any(isinstance(step, events.RunChild) for step in steps)
            return self._wake_at(self._now + GRACE * 3 * has_children)  # They wait too.
        return None

    def _missed(self, at: float) -> bool:
        return at < self._conditions.serving_since - LATE

    def _expects_signal(self) -> bool:
        """Whether a signal is on its way, which may have been sent before a deadline."""
        history = self._history
        signals = [each.event for each in self._waiting if isinstance(each.event, events.Signalled)]
        sent = {self._conditions.last_signal, *history.missing_signals}
        sent.update(each.after for each in signals)
        sent.difference_update([None], (each.id for each in signals))
        return bool(history.awaited_signals) and any(id not in history.signals for id in sent)

    def _wake_at(self, at: float) -> events.WakeUp:
        return events.WakeUp(max(at, self._now + GRACE), self._tries, settles=True)

    def _wake_soon(self, delay: float) -> events.WakeUp:
        return events.WakeUp(self._now + delay, self._tries, settles=self._settled_until > 0)

    def _deadline_of(self, event: events.Event) -> int | None:
        """The timer or time limit that this event is the message of, if any."""
        step = event.step if isinstance(event, events.Completed) else None
        if isinstance(event, events.Terminated) and event.state == "timed_out":
            step = RUN_LIMIT
        return step if step in self._history.deadlines.due else None

    def _firing(self, timer: int) -> Held:
        limit = self._history.limit
        event = timed_out(limit) if limit and timer == RUN_LIMIT else events.Completed(timer)
        return Held("", self._history.deadlines.due[timer], event)

    # Withdrawn steps, and the end of a generation

    async def _settle_withdrawals(self) -> None:
        run, withdrawals = self._run, self._history.withdrawals
        if withdrawals.active:
            results = [each.event.step for each in self._waiting if isinstance(each.event, _Result)]
            ended = filter(self._conditions.has_ended, withdrawals.active)
            run.end([*ended, *results, *self._unsent], self._cause)
        if withdrawals.is_blocking and not withdrawals.active:
            steps = tuple(step for step in withdrawals.unsent if step in self._history.open)
            run.record(events.Released(steps), self._cause)

    def _is_kept_back(self) -> bool:
        """Whether a step, the run's end or its next generation waits for withdrawn steps."""
        withdrawals = self._history.withdrawals
        return bool(withdrawals.active and (withdrawals.is_blocking or self._history.continuing))

    def _wait_for_withdrawals(self) -> events.WakeUp | None:
        withdrawals = self._history.withdrawals
        if self._conditions.is_complete or not self._is_kept_back():
            return None
        shown = max(withdrawals.active.values()) + TIME_TO_SHOW
        return self._wake_at(shown) if self._tries or shown > self._now else self._wake_soon(0)

    def _may_continue(self) -> bool:
        history = self._history
        if not history.continuing or history.state != "running":
            return False
        return not any(isinstance(step, events.RunTask) for step in history.open.values())


def timed_out(limit: events.TimeLimit) -> events.Terminated:
    return events.Terminated(f"it passed its time limit of {limit.seconds:g} s", "timed_out")


def _ends_at_once(event: events.Event) -> bool:
    return isinstance(event, events.Terminated) and event.state == "terminated"


def _ends_paused(run: Run, event: events.Event) -> bool:
    return run.history.state == "paused" and isinstance(event, events.Terminated)
