"""A run in memory: applies new events, and collects the transitions to record."""

import time
from collections.abc import Awaitable, Callable, Iterable
from itertools import takewhile

from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from warrener.errors import WarrenerError
from warrener.workflows import events
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import RULES, Command, Event, Transition
from warrener.workflows.replay.execution import Execution, child_id
from warrener.workflows.replay.history import History
from warrener.workflows.replay.replayer import Replayer
from warrener.workflows.replay.resume import ResumePlan

_EXTERNAL = events.Started | events.Signalled | events.Cancelled
_CHANGE_STATE = events.Started, events.Resumed, events.Paused
_CHANGE_END = *_CHANGE_STATE, events.Released
_SIGNALS_REMEMBERED = 500  # ids, across `continue_as_new`


class Run:
    def __init__(
        self,
        id: str,
        token: str,
        new_execution: Callable[[str, str], Execution],
        fetch: Callable[[str, str], Awaitable[bytes]],
    ) -> None:
        self.id = id
        self.token = token
        self.history = History()
        self.position = 0
        """The position of its next journal entry."""
        self.size = 0
        """An estimate of the bytes that it holds."""
        self.contended = False
        """True if another process writes to its journal too."""
        self.unsaved: list[Transition] = []
        self.blobs: dict[str, bytes] = {}
        """The blobs that the unsaved transitions refer to."""
        self.error: BaseException | None = None
        self.is_mismatched = False
        """True if this process has found that its code does not match the journal."""
        self._fetch = fetch
        self._replayer = Replayer(id, lambda: new_execution(id, token), self._blob)

    def load(self, transitions: list[Transition]) -> None:
        """Add one entry's transitions. They are replayed only once the code has to run."""
        for transition in transitions:
            if isinstance(transition.event, events.Resumed | events.Continued):
                self.close()
            self.history.add(transition)

    def changes_state(self) -> bool:
        """Whether the unsaved transitions may change the state that clients are shown."""
        kinds = _CHANGE_END if self.history.finish else _CHANGE_STATE
        return any(events.ends(each) or isinstance(each.event, kinds) for each in self.unsaved)

    def forget_before(self, entry: list[Transition]) -> None:
        """If the run has continued as new in this entry, free what is left of the earlier ones."""
        if any(map(events.begins_again, entry)):
            by_cause = self.history.by_cause
            self.history.by_cause = {each.cause: by_cause[each.cause] for each in entry}
            self.size = 0

    def is_news(self, event: Event) -> bool:
        """Whether the run `accepts` the event, or learns from it that a withdrawn step is over."""
        is_result = isinstance(event, events.Completed | events.Failed)
        step = getattr(event, "step", None) if is_result else None
        return step in self.history.withdrawals.active or self.accepts(event)

    def accepts(self, event: Event) -> bool:
        state, parent = self.history.state, self.history.parent
        match event:
            case events.Cancelled(by=str(by)) | events.Terminated(by=str(by)) if (
                parent is None or parent.token != by
            ):
                return False
            case events.Completed(step) | events.Failed(step):
                # A failed run records late results, so that a resume need not repeat their steps.
                return step in self.history.open and state in ("running", "paused", "failed")
            case events.Ended(steps):
                return any(step in self.history.withdrawals.active for step in steps)
            case events.WakeUp():
                return event == self.history.wake_up
            case events.Started():
                return state == "pending"
            case events.Stashed(event=events.Started()) if state == "pending":
                return True
            case events.Signalled() | events.Stashed():
                return state in ("running", "paused", "failed")
            case events.Cancelled():
                return state in ("running", "paused") and not self.history.cancelled
            case events.Terminated(state="terminated", by=None):
                return self.history.reported_state in ("running", "paused")
            case events.Terminated():
                return state in ("running", "paused")
            case events.Resumed(is_automatic=is_automatic):
                return state == "paused" or (state == "failed" and not is_automatic)
            case events.Adopted(adopter):
                return parent is not None and parent.token == adopter.token
        return False

    async def catch_up(self, cause: str, event: Event | None = None) -> None:
        """Replay the journal, unless the event needs no code. Raises `MismatchError`."""
        if event is None or self._needs_code(event):
            await self._replay_to(len(self.history.transitions), cause)

    async def apply(self, event: Event, cause: str, at: float = 0, held: str = "") -> None:
        """Make the transitions that follow from an event that the run `accepts`.

        `at` is when it happened, if known. It raises `MismatchError` unless `catch_up` has passed.
        """
        history = self.history
        match event:
            case events.Terminated() if history.finish:
                self.record(events.Ended(tuple(history.withdrawals.active)), cause, held=held)
            case events.Terminated(reason, state):
                ending: list[Command] = [events.CancelStep(step) for step in history.open]
                self.record(event, cause, [*ending, events.Finish(state, error=reason)], at, held)
            case events.Cancelled() if history.continuing:  # `begin_again` passes it on.
                tasks = (step for step in history.open.values() if type(step) is events.RunTask)
                self.record(event, cause, [events.CancelStep(t.step) for t in tasks], at, held)
            case events.Resumed():
                await self.resume(cause)
            case events.Stashed():
                self._record_stashed(event, cause)
            case events.Adopted():
                self.record(event, cause)
                if history.state == "failed":
                    await self.resume(cause)
            case _ if self._needs_code(event):
                await self.catch_up(cause)
                await self._advance(event, cause, at, held=held)
            case _:
                self.record(event, cause, at=at, held=held)

    def record(
        self,
        event: Event,
        cause: str,
        commands: list[Command] | None = None,
        at: float = 0,
        held: str = "",
    ) -> None:
        """Record a transition without running the code."""
        self._append(Transition(_now(), event, commands or [], cause, at, RULES, held))

    def end(self, steps: Iterable[int], cause: str) -> None:
        """Record that these steps can no longer act, if they were withdrawn."""
        if ended := tuple(sorted(self.history.withdrawals.active.keys() & set(steps))):
            self.record(events.Ended(ended), cause)

    def pause(self, error: MismatchError, cause: str) -> None:
        self.close()
        self.is_mismatched = True
        self.record(events.Paused(str(error)), cause)

    async def begin_again(self, cause: str) -> list[events.Held]:
        """Carry out `continue_as_new`. Returns the events that the new code has yet to get."""
        history, request = self.history, self.history.continuing
        assert request is not None
        at = max(history.deadlines.clock, history.transitions[-1].clock)
        signals = dict(history.signals)
        unread = [
            signal if id in request.early else replace(signal, after=None)
            for id in (*request.unread, *request.early)
            if (signal := signals.pop(id))
        ]
        children = [each for each in history.open.values() if isinstance(each, events.RunChild)]
        continued = events.Continued(
            request.input,
            history.next_step,
            request.ahead,
            tuple(signals)[-_SIGNALS_REMEMBERED:],
            tuple(children),
            history.limit,
            history.parent,
            history.deadlines.lag_at(at),
        )
        since = takewhile(lambda each: request not in each.commands[-1:], history.transitions[::-1])
        cancels = [each.event for each in since if isinstance(each.event, events.Cancelled)]
        self.close()
        await self._advance(continued, cause, at)
        carried = [events.Held(f"signal {signal.id}", at, signal) for signal in unread]
        return carried + [events.Held("cancellation", at, event) for event in cancels]

    def log_failure(self, log: FilteringBoundLogger) -> None:
        """Log an error if the run is paused, or has just failed."""
        if self.history.state == "paused":
            log.error("run paused", run=self.id, reason=self.history.error)
        elif error := self.error:
            self.error = None
            trace = {} if isinstance(error, WarrenerError) else {"exc_info": error}
            log.error("run failed", run=self.id, reason=self.history.error, **trace)

    def close(self) -> None:
        self._replayer.close()

    def _needs_code(self, event: Event) -> bool:
        history = self.history
        if history.state not in ("pending", "running") or history.continuing:
            return False
        return not isinstance(event, events.Terminated)

    async def _replay_to(self, count: int, cause: str) -> None:
        for amendment in await self._replayer.replay(self.history, count):
            self.record(amendment, cause)

    async def _advance(
        self,
        event: Event,
        cause: str,
        at: float = 0,
        before: list[Command] | None = None,
        plan: ResumePlan | None = None,
        held: str = "",
    ) -> None:
        """Run the code on an event. It reuses the values in `before`."""
        execution, now = await self._replayer.ready_for(event), _now()
        commands = execution.advance(event, at or now, before or ())
        if plan:
            commands = [await self._reuse_child(event, each, plan) for each in commands]
            for command in commands:
                if isinstance(command, events.StartStep):
                    plan.add_reissued(command)
        self._append(Transition(now, event, commands, cause, at, RULES, held))
        self._replayer.count = len(self.history.transitions)
        self.error = execution.error
        self.blobs |= execution.blobs
        execution.blobs.clear()

    async def _blob(self, run: str, key: str) -> bytes:
        content = self.blobs.get(key) or await self._fetch(run, key)
        self.size += len(content)
        return content

    def _append(self, transition: Transition) -> None:
        self.history.add(transition)
        self.unsaved.append(transition)

    def _record_stashed(self, stashed: events.Stashed, cause: str) -> None:
        state = self.history.state
        if not isinstance(stashed.event, events.Resumed):  # the next resume replaces a stashed one
            self.record(stashed, cause)
            if state == "failed":
                return
        reason = f"a message for it was stashed ({stashed.reason}). Fix that, and resume the run"
        self.record(events.Paused(reason), cause)
        if state == "pending":
            self.record(stashed.event, cause, at=stashed.at)

    async def resume(self, cause: str) -> None:
        """Roll back to just before the run stopped, and apply the later events again."""
        history = self.history
        keep, first_new = history.restart_point(), history.next_step
        rolled_back, sent_until = history.transitions[keep:], history.sent_until()
        recorded = [history.commands_at(index) for index in range(keep, sent_until)]
        was_open, failed = set(history.open), history.finish
        # If a stash replay caused this resume, resending that message would send steps twice.
        resend = tuple(each for each in history.stashed if each.id != cause)
        self.close()
        try:
            await self._replay_to(keep, cause)
        except MismatchError as error:
            return self.pause(error, cause)
        self.is_mismatched = False
        plan = ResumePlan(rolled_back)
        await self._advance(events.Resumed(keep, first_new, resend), cause)
        for index, transition in enumerate(rolled_back):
            event, before = transition.event, recorded[index] if index < len(recorded) else None
            at = 0 if before is None else transition.clock
            if isinstance(event, events.Completed | events.Failed):
                step = self._current_number(plan.origin(event.step), plan)
                if step and not (failed and isinstance(event, events.Failed)):
                    await self._advance(replace(event, step=step), cause, at, before, plan)
            elif isinstance(event, events.Continued):
                await self._advance(replace(event, again=True), cause, at, before, plan)
            elif isinstance(event, _EXTERNAL):
                await self._advance(event, cause, at, before, plan)
        for step in [step for step in history.open if step < first_new and step not in was_open]:
            if history.state == "running":
                await self._advance(events.Retried(step), cause, plan=plan)

    async def _reuse_child(self, event: Event, command: Command, plan: ResumePlan) -> Command:
        """If the command starts a rolled-back child again, point it at the existing run."""
        if not isinstance(command, events.RunChild):
            return command
        default_id = child_id(self.id, self.token, command.step)
        if isinstance(event, events.Retried):
            old = self.history.issued[event.step]
            assert isinstance(old, events.RunChild)
            child = plan.reattach(old, command, default_id)
            if not child.again and (key := child.input.blob):  # a new child needs its own copy
                self.blobs[key] = await self._fetch(old.id, key)
            return child
        claimed = plan.claim(command, default_id)
        return plan.reattach(claimed, command, default_id) if claimed else command

    def _current_number(self, step: int, plan: ResumePlan) -> int | None:
        """The step's number now. One issued after the restart point has been renumbered."""
        history = self.history
        return step if step in history.open else plan.successor(history.issued[step], history.open)


def _now() -> float:
    return round(time.time(), 3)
