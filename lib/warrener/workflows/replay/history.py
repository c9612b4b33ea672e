"""A run's state, computed from its transitions without running its code."""

from warrener.workflows import events
from warrener.workflows.events import StartStep, State, Transition


class History:
    def __init__(self) -> None:
        self.next_step = 1
        self.parent: events.Parent | None = None
        self.notify: str | None = None
        self.by_cause: dict[str, list[Transition]] = {}
        """The transitions that each message caused, by its id. This detects a redelivery."""
        self.issued: dict[int, StartStep] = {}
        self.stashed: list[events.Stashed] = []
        """The run's messages that were stashed since it was last resumed."""
        self._reset()

    def add(self, transition: Transition) -> None:
        self.by_cause.setdefault(transition.cause, []).append(transition)
        match transition.event:
            case events.Resumed(keep):
                kept, self.stashed = self.transitions[:keep], []
                self._reset()
                for each in kept:
                    self._apply(each)
            case events.Started(parent=parent, notify=notify):
                self.parent, self.notify = self.parent or parent, notify
            case events.Adopted(parent):
                self.parent = parent
            case events.Stashed() as stashed:
                self.stashed.append(stashed)
        self._apply(transition)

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

    def _reset(self) -> None:
        self.transitions: list[Transition] = []
        """The transitions in effect, without those that a resume rolled back."""
        self.open: dict[int, StartStep] = {}
        self.state: State = "pending"
        self.error: str | None = None
        self.finish: events.Finish | None = None
        self.cancelled = False
        self._stopped_at: int | None = None

    def _apply(self, transition: Transition) -> None:
        match transition.event:
            case events.Completed(step) | events.Failed(step) | events.Retried(step):
                self.open.pop(step, None)
            case events.Started() if self.state == "pending":
                self.state = "running"
            case events.Cancelled():
                self.cancelled = True
            case events.Paused(reason):
                self._stop("paused", reason)
        for command in transition.commands:
            if isinstance(command, events.StartStep):
                self.open[command.step] = self.issued[command.step] = command
            elif isinstance(command, events.CancelStep):
                self.open.pop(command.step, None)
            elif isinstance(command, events.Finish):
                self.finish = command
                self._stop(command.state, command.error)
            self.next_step = max(self.next_step, (getattr(command, "step", 0) or 0) + 1)
        self.transitions.append(transition)

    def _stop(self, state: State, error: str | None) -> None:
        self.state, self.error = state, error
        if self._stopped_at is None:
            self._stopped_at = len(self.transitions)
