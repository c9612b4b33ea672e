"""Matches the steps that a resume rolls back with those that the code then issues again."""

from collections import defaultdict, deque
from collections.abc import Container

from msgspec.structs import replace

from warrener.workflows import events
from warrener.workflows.events import RunChild, StartStep, Transition


class ResumePlan:
    """Made from the rolled-back transitions, so that their results and children are reused."""

    def __init__(self, transitions: list[Transition]) -> None:
        self._origins: dict[int, int] = {}
        self._latest: dict[int, RunChild] = {}  # by original step number
        self._unresumable: set[int] = set()  # children that ended and cannot be resumed
        self._unclaimed: defaultdict[object, deque[RunChild]] = defaultdict(deque)
        self._reissued: defaultdict[object, deque[int]] = defaultdict(deque)
        for transition in transitions:
            match transition.event:
                case events.Retried(step) if transition.commands:
                    (again,) = transition.commands
                    assert isinstance(again, events.StartStep)
                    self._origins[again.step] = self.origin(step)
                case events.Failed(step, _, state) if state != "failed":
                    self._unresumable.add(step)
            for command in transition.commands:
                if isinstance(command, events.CancelStep):
                    self._unresumable.add(command.step)
                elif isinstance(command, RunChild):
                    self._latest[self.origin(command.step)] = command
                    if command.step not in self._origins:
                        self._unclaimed[_match_key(command)].append(command)

    def origin(self, step: int) -> int:
        """The number that a step had before an earlier resume issued it again."""
        return self._origins.get(step, step)

    def add_reissued(self, step: StartStep) -> None:
        """Note a step that the code has issued since the resume."""
        self._reissued[_match_key(step)].append(step.step)

    def successor(self, old: StartStep, waiting: Container[int]) -> int | None:
        """The new number of a rolled-back step. Each number is returned only once."""
        alike = self._reissued[_match_key(old)]
        while alike:
            if (step := alike.popleft()) in waiting:
                return step
        return None

    def claim(self, child: RunChild, default_id: str) -> RunChild | None:
        """The rolled-back command that started this same child, if there is one."""
        alike = self._unclaimed[_match_key(child)]
        old = next((each for each in alike if child.id in (each.id, default_id)), None)
        if old is not None:
            alike.remove(old)
        return old

    def reattach(self, old: RunChild, new: RunChild, default_id: str) -> RunChild:
        """Point `new` at the run that `old` started, or at a new run if that cannot complete."""
        old = self._latest.get(old.step, old)
        if old.step in self._unresumable:
            return replace(new, id=default_id, again=False)
        return replace(new, id=old.id, again=True)


def _match_key(step: StartStep) -> object:
    if isinstance(step, events.StartTimer):
        return step.seconds
    return type(step), step.type, bytes(step.input.json), step.input.blob
