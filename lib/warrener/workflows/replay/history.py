"""A run's state, computed from its transitions without running its code."""

from warrener.workflows import events
from warrener.workflows.events import StartStep, State, Transition
from warrener.workflows.replay.deadlines import RUN_LIMIT, Deadlines
from warrener.workflows.replay.withdrawals import Withdrawals


class History:
    signals: dict[str, events.Signalled | None]

    def __init__(self) -> None:
        self.next_step = 1
        self.parent: events.Parent | None = None
        self.notify: str | None = None
        self.limit: events.TimeLimit | None = None
        self.by_cause: dict[str, list[Transition]] = {}
        """The transitions that each message caused, by its id. This detects a redelivery."""
        self._forget()

    @property
    def reported_state(self) -> State:
        """A run has not ended for others while a step that it withdrew can still act."""
        return "running" if self.finish and self.withdrawals.is_blocking else self.state

    def add(self, transition: Transition) -> None:
        self.by_cause.setdefault(transition.cause, []).append(transition)
        self.held.pop(transition.held, None)
        match transition.event:
            case events.Resumed(keep):
                self._roll_back(keep, transition.at)
            case events.Started(time_limit=seconds, parent=parent, notify=notify):
                self.parent, self.notify = self.parent or parent, notify
                if seconds and not self.limit:
                    self._set_limit(events.TimeLimit(seconds, transition.clock + seconds))
            case events.Continued() as continued if not continued.again:
                self.parent, self.limit = continued.parent, continued.limit
                self.next_step = continued.next_step
                self._forget()
                self.signals = dict.fromkeys(continued.signals)
            case events.Adopted(parent):
                self.parent = parent
            case events.Stashed() as stashed:
                self.stashed.append(stashed)
            case events.Signalled() as signal:
                self.signals.setdefault(signal.id, signal)
                self.missing_signals.discard(signal.id)
                if signal.after and signal.after not in self.signals:
                    self.missing_signals.add(signal.after)
        if isinstance(transition.event, events.Bookkeeping):
            self._note(transition.event, transition.at)
        else:
            self._apply(transition)
        self.withdrawals.add(transition, self.issued)

    def restart_point(self) -> int:
        """How many transitions remain in effect when a paused or failed run is resumed."""
        assert self._stopped_at is not None
        step = self.finish.step if self.finish else None
        for index, transition in enumerate(self.transitions):
            if isinstance(transition.event, events.Failed) and transition.event.step == step:
                return index
        return self._stopped_at

    def sent_until(self) -> int:
        """How many transitions may have sent steps. A resume keeps their times and values."""
        assert self._stopped_at is not None
        last = self.transitions[self._stopped_at].commands
        return self._stopped_at + any(isinstance(each, events.StartStep) for each in last)

    def commands_at(self, index: int) -> list[events.Command]:
        """A transition's commands, with the values that later code has added to it."""
        return [*self.transitions[index].commands, *self._amendments.get(index, ())]

    def _forget(self) -> None:
        """Set what a resume keeps, but `continue_as_new` does not."""
        self.issued: dict[int, StartStep] = {}
        self.stashed: list[events.Stashed] = []
        """The run's messages that were stashed since it was last resumed."""
        self.held: dict[str, events.Held] = {}
        self.wake_up: events.WakeUp | None = None
        """The one that is on its way."""
        self.signals = {}
        """Those that it has had, by id. Of those from before it continued, only the id is kept."""
        self.missing_signals: set[str] = set()
        """The ids of signals that were sent before one that it has had."""
        self.withdrawals = Withdrawals()
        self._amendments: dict[int, tuple[events.RecordValue, ...]] = {}
        self._reset()

    def _reset(self) -> None:
        self.transitions: list[Transition] = []
        """The transitions in effect, without bookkeeping or those that a resume rolled back."""
        self.open: dict[int, StartStep] = {}
        self.awaited_signals: set[int] = set()
        self.deadlines = Deadlines()
        self.state: State = "pending"
        self.error: str | None = None
        self.finish: events.Finish | None = None
        self.continuing: events.Continue | None = None
        self.cancelled = False
        self._stopped_at: int | None = None
        self._set_limit(self.limit)

    def _set_limit(self, limit: events.TimeLimit | None) -> None:
        self.limit = limit
        if limit:
            self.deadlines.set(RUN_LIMIT, limit.due)

    def _roll_back(self, keep: int, at: float) -> None:
        if self.finish and self.limit and self.limit.due <= at:
            self.limit = None
        kept, self.stashed = self.transitions[:keep], []
        self._amendments = {i: values for i, values in self._amendments.items() if i < keep}
        self._reset()
        for each in kept:
            self._apply(each)

    def _note(self, event: events.Bookkeeping, at: float) -> None:
        match event:
            case events.Held():
                self.held[event.id] = event
            case events.Scheduled(wake_up):
                self.wake_up = wake_up
            case events.WakeUp():
                self.wake_up = None
            case events.Released(steps):
                for step in steps:
                    self.deadlines.send_late(step, at)
            case events.Amended(index, values):
                self._amendments[index] = self._amendments.get(index, ()) + values

    def _apply(self, transition: Transition) -> None:
        match transition.event:
            case events.Completed(step) | events.Failed(step) | events.Retried(step):
                self.open.pop(step, None)
            case events.Started() | events.Continued() if self.state == "pending":
                self.state = "running"
            case events.Cancelled():
                self.cancelled = True
            case events.Paused(reason):
                self._stop("paused", reason)
        for command in transition.commands:
            if isinstance(command, events.StartStep):
                self.open[command.step] = self.issued[command.step] = command
            elif isinstance(command, events.AwaitSignal):
                self.awaited_signals.add(command.step)
            elif isinstance(command, events.CancelStep | events.TakeSignal):
                self.open.pop(command.step, None)
                self.awaited_signals.discard(command.step)
            elif isinstance(command, events.Continue):
                self.continuing = command
            elif isinstance(command, events.Finish):
                self.finish = command
                self._stop(command.state, command.error)
            self.next_step = max(self.next_step, (getattr(command, "step", 0) or 0) + 1)
        self.deadlines.add(transition)
        self.transitions.append(transition)

    def _stop(self, state: State, error: str | None) -> None:
        self.state, self.error = state, error
        if self._stopped_at is None:
            self._stopped_at = len(self.transitions)
