"""A run in memory: applies new events, and collects the transitions to record."""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from warrener.errors import WarrenerError
from warrener.workflows import events
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import Command, Event, Transition, blob_in
from warrener.workflows.replay.execution import Execution, child_id
from warrener.workflows.replay.history import History
from warrener.workflows.replay.resume import ResumePlan

_EXTERNAL = events.Started | events.Signalled | events.Cancelled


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
        self._new_execution = new_execution
        self._fetch = fetch
        self._execution: Execution | None = None
        self._replayed = 0
        self._mismatched = False

    def load(self, transitions: list[Transition]) -> None:
        """Add recorded transitions. They are replayed only once the code has to run."""
        for transition in transitions:
            if isinstance(transition.event, events.Resumed):
                self.close()
            self.history.add(transition)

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
            case events.Started():
                return state == "pending"
            case events.Stashed(event=events.Started()) if state == "pending":
                return True
            case events.Signalled() | events.Stashed():
                return state in ("running", "paused", "failed")
            case events.Cancelled():
                return state in ("running", "paused") and not self.history.cancelled
            case events.Terminated():
                return state in ("running", "paused")
            case events.Resumed():
                return state in ("paused", "failed")
            case events.Adopted(adopter):
                return parent is not None and parent.token == adopter.token
        return False

    async def apply(self, event: Event, cause: str) -> None:
        """Make the transitions that follow from an event that the run `accepts`."""
        history = self.history
        match event:
            case events.Terminated(reason, state):
                cancels: list[Command] = [events.CancelStep(step) for step in history.open]
                self._record(event, cause, [*cancels, events.Finish(state, error=reason)])
            case events.Resumed():
                await self._resume(cause)
            case events.Stashed():
                self._record_stashed(event, cause)
            case events.Adopted():
                self._record(event, cause)
                if history.state == "failed":
                    await self._resume(cause)
            case _ if history.state in ("pending", "running"):
                try:
                    await self._replay_to(len(history.transitions))
                except MismatchError as error:
                    self._pause(error, cause)
                    self._record(event, cause)
                else:
                    await self._advance(event, cause, plan=None)
            case _:
                self._record(event, cause)
                if history.state == "paused" and not self._mismatched:
                    await self._resume(cause)  # this process may have matching code

    def log_failure(self, log: FilteringBoundLogger) -> None:
        """Log an error if the run is paused, or has just failed."""
        if self.history.state == "paused":
            log.error("run paused", run=self.id, reason=self.history.error)
        elif error := self.error:
            self.error = None
            trace = {} if isinstance(error, WarrenerError) else {"exc_info": error}
            log.error("run failed", run=self.id, reason=self.history.error, **trace)

    def close(self) -> None:
        if self._execution is not None:
            self._execution.close()
        self._execution, self._replayed = None, 0

    async def _replay_to(self, count: int) -> None:
        execution = self._execution = self._execution or self._new_execution(self.id, self.token)
        for transition in self.history.transitions[self._replayed : count]:
            await self._load_blob(execution, transition.event)
            execution.replay(transition)
        self._replayed = count

    async def _advance(
        self, event: Event, cause: str, plan: ResumePlan | None, old: Transition | None = None
    ) -> None:
        """Run the code on an event. It reuses the time and values of `old`, if given."""
        execution, at = self._execution, round(time.time(), 3)
        assert execution is not None
        await self._load_blob(execution, event)
        first_at = old.clock if old else 0
        commands = execution.advance(event, first_at or at, old.commands if old else ())
        if plan:
            commands = [await self._reuse_child(event, each, plan) for each in commands]
            for command in commands:
                if isinstance(command, events.StartStep):
                    plan.add_reissued(command)
        self._append(Transition(at, event, commands, cause, first_at))
        self._replayed = len(self.history.transitions)
        self.error = execution.error
        self.blobs |= execution.blobs
        execution.blobs.clear()

    async def _load_blob(self, execution: Execution, event: Event) -> None:
        if key := blob_in(event):
            execution.blobs[key] = self.blobs.get(key) or await self._fetch(self.id, key)
            self.size += len(execution.blobs[key])

    def _record(self, event: Event, cause: str, commands: list[Command] | None = None) -> None:
        """Record a transition without running the code."""
        self._append(Transition(round(time.time(), 3), event, commands or [], cause))

    def _append(self, transition: Transition) -> None:
        self.history.add(transition)
        self.unsaved.append(transition)

    def _record_stashed(self, stashed: events.Stashed, cause: str) -> None:
        state = self.history.state
        if not isinstance(stashed.event, events.Resumed):  # the next resume replaces a stashed one
            self._record(stashed, cause)
            if state == "failed":
                return
        reason = f"a message for it was stashed ({stashed.reason}). Fix that, and resume the run"
        self._record(events.Paused(reason), cause)
        if state == "pending":
            self._record(stashed.event, cause)

    def _pause(self, error: MismatchError, cause: str) -> None:
        self.close()
        self._mismatched = True
        self._record(events.Paused(str(error)), cause)

    async def _resume(self, cause: str) -> None:
        """Roll back to just before the run stopped, and apply the later events again."""
        history = self.history
        keep, first_new = history.restart_point(), history.next_step
        rolled_back, sent_until = history.transitions[keep:], history.sent_until()
        was_open, failed = set(history.open), history.finish
        # If a stash replay caused this resume, resending that message would send steps twice.
        resend = tuple(each for each in history.stashed if each.id != cause)
        self.close()
        try:
            await self._replay_to(keep)
        except MismatchError as error:
            return self._pause(error, cause)
        self._mismatched = False
        plan = ResumePlan(rolled_back)
        await self._advance(events.Resumed(keep, first_new, resend), cause, plan=None)
        for index, transition in enumerate(rolled_back, keep):
            event, old = transition.event, transition if index < sent_until else None
            if isinstance(event, events.Completed | events.Failed):
                step = self._current_number(plan.origin(event.step), plan)
                if step and not (failed and isinstance(event, events.Failed)):
                    await self._advance(replace(event, step=step), cause, plan, old)
            elif isinstance(event, _EXTERNAL):
                await self._advance(event, cause, plan, old)
        for step in [step for step in history.open if step < first_new and step not in was_open]:
            if history.state == "running":
                await self._advance(events.Retried(step), cause, plan)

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
