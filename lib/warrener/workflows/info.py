"""What clients are shown of a run and its steps."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from warrener.workflows import events
from warrener.workflows.blobs import Packed
from warrener.workflows.errors import RunError
from warrener.workflows.events import State, Transition


class RunInfo(msgspec.Struct, frozen=True):
    id: str
    type: str
    state: State
    started: datetime
    since: datetime
    """When it entered this state."""
    error: str | None = None
    parent: str | None = None


def check_completed(run: RunInfo) -> None:
    if run.state != "completed":
        raise RunError(run.id, run.state, run.error)


class StepInfo(msgspec.Struct, frozen=True):
    number: int
    kind: Literal["task", "child", "timer", "signal"]
    name: str
    """The name given, or else the type, the signal's name or the timer's length."""
    type: str | None
    started: datetime
    depends_on: list[int]
    """In a graph, its dependencies. Otherwise, the steps that ended just before it began."""
    child: str | None = None
    state: Literal["running", "completed", "failed", "cancelled"] = "running"
    finished: datetime | None = None
    error: str | None = None


class Timeline:
    """A run's steps, built from its transitions. It includes those that a resume rolled back."""

    def __init__(self) -> None:
        self.steps: dict[int, StepInfo] = {}
        self._named: dict[str, int] = {}
        self._signals: dict[str, Packed] = {}
        self._just_ended: list[int] = []

    def add(self, transitions: Iterable[Transition]) -> list[tuple[StepInfo, Packed]]:
        """Returns the steps that have newly completed, with their values."""
        completed: list[tuple[StepInfo, Packed]] = []
        for transition in transitions:
            at = datetime.fromtimestamp(transition.at, UTC)
            event, happened = transition.event, transition.clock
            if isinstance(event, events.Held):  # A paused run's steps go on finishing.
                happened, event = event.at or happened, event.event
            ended = datetime.fromtimestamp(happened, UTC)
            match event:
                case events.Completed(step, value) if self._end(step, "completed", ended):
                    completed.append((self.steps[step], value))
                case events.Failed(step, error):
                    self._end(step, "failed", ended, error)
                case events.Continued(again=False):
                    self.steps, self._named, self._signals, self._just_ended = {}, {}, {}, []
                case events.Retried(step):
                    self._just_ended = [step]
                case events.Signalled(id, _, value):
                    self._signals[id] = value
            began = False
            for command in transition.commands:
                if isinstance(command, events.StartStep | events.AwaitSignal):
                    self._begin(command, at)
                    began = True
                elif isinstance(command, events.CancelStep):
                    self._end(command.step, "cancelled", at)
                elif isinstance(command, events.TakeSignal):
                    if began:
                        self._just_ended, began = [], False
                    if self._end(command.step, "completed", at):
                        value = self._signals.get(command.signal, Packed())
                        completed.append((self.steps[command.step], value))
                elif isinstance(command, events.Finish) and command.state != "failed":
                    for each in list(self.steps.values()):
                        if each.kind in ("signal", "timer"):
                            self._end(each.number, "cancelled", at)
            if began:
                self._just_ended = []
        return completed

    def _begin(self, command: events.StartStep | events.AwaitSignal, at: datetime) -> None:
        step, after = command.step, self._just_ended  # shared by all that begin together
        match command:
            case events.RunTask(type=type, name=name, needs=needs):
                if needs is not None:
                    after = [self._named[each] for each in needs if each in self._named]
                self._named[name or type] = step
                info = StepInfo(step, "task", name or type, type, at, after)
            case events.RunChild(type=type, id=id):
                info = StepInfo(step, "child", type, type, at, after, child=id)
            case events.StartTimer(_, seconds, name):
                info = StepInfo(step, "timer", name or f"{seconds:.10g} s", None, at, after)
            case events.AwaitSignal(_, name):
                info = StepInfo(step, "signal", name, None, at, after)
        self.steps[step] = info

    def _end(self, step: int, state: Any, at: datetime, error: str | None = None) -> bool:
        if step not in self.steps or self.steps[step].state != "running":
            return False
        at = max(at, self.steps[step].started)
        self.steps[step] = replace(self.steps[step], state=state, finished=at, error=error)
        if state != "cancelled":
            self._just_ended.append(step)
        return True
