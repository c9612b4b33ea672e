"""The steps that a run has cancelled and that may still act, and what has to wait for them."""

from warrener.workflows import events
from warrener.workflows.events import StartStep, Transition


class Withdrawals:
    def __init__(self) -> None:
        self.active: dict[int, float] = {}
        """When each was withdrawn, by step."""
        self.unsent: list[int] = []
        """The steps that were issued since, and are kept back."""
        self.is_blocking = False
        """True while a step, or the end of the run, is kept back."""
        self.deferred: dict[int, bool] = {}
        """Every step that was ever kept back, and whether it was then sent."""

    def add(self, transition: Transition, issued: dict[int, StartStep]) -> None:
        match transition.event:
            case events.Ended(steps):
                for step in steps:
                    self.active.pop(step, None)
            case events.Released(steps):
                self.deferred |= dict.fromkeys(steps, True)
                self.unsent, self.is_blocking = [], False
        if transition.rules == 1:
            return
        begun = {}
        for command in transition.commands:
            if isinstance(command, events.RunTask | events.RunChild):
                begun[command.step] = command
            elif isinstance(command, events.CancelStep):
                self._withdraw(begun.pop(command.step, None), issued.get(command.step), transition)
        if self.active or self.is_blocking:
            self.unsent += begun
            self.deferred |= dict.fromkeys(begun, False)
            self.is_blocking |= bool(begun) or events.ends(transition)

    def _withdraw(
        self, just_begun: StartStep | None, step: StartStep | None, transition: Transition
    ) -> None:
        if step is None or isinstance(step, events.StartTimer):
            return
        # A child is sent even if it is cancelled at once, but a task is not.
        if self.deferred.get(step.step, True) and not isinstance(just_begun, events.RunTask):
            self.active[step.step] = transition.at
