"""What can go wrong with a run."""

from warrener.errors import CriticalError, TaskFailedError, WarrenerError


class StepFailedError(TaskFailedError):
    """Raised in a workflow when a step has failed for good, or a child has not completed."""

    def __init__(self, step: int, type: str, reason: str, error_type: str) -> None:
        super().__init__(f"{type} failed: {reason}")
        self.step = step
        self.type = type
        self.reason = reason
        self.error_type = error_type
        """The name of the class that the handler raised, or the state that a child ended in."""


class MismatchError(WarrenerError):
    """A workflow's code does not do what the journal says it did."""

    PREFIX = "the code no longer matches the journal"

    def __init__(self, difference: str, step: int | None = None) -> None:
        super().__init__(
            f"{self.PREFIX}{f' at step {step}' if step else ''}: {difference}. Restore the code or "
            "guard the change with self.version(...), and the run goes on by itself. "
            "To end it without its code, terminate it"
        )
        self.is_outdated = False
        """True if the journal has a `version` that this code does not know."""


class NondeterminismError(WarrenerError):
    """A workflow's code did something that a replay could not repeat."""


class LaterFormatError(CriticalError):
    """The journal has a newer format. The run's events are retried until a process can read it."""

    def __init__(self, id: str) -> None:
        super().__init__(f"the run {id!r} was written by a later Warrener; upgrade this one")


class RunError(WarrenerError):
    """The run whose result was awaited is paused, or has ended without one."""

    def __init__(self, id: str, state: str, reason: str | None) -> None:
        verb = "is" if state == "paused" else "ended as"
        super().__init__(f"the run {id!r} {verb} {state}" + (f": {reason}" if reason else ""))
        self.id = id
        self.state = state
        self.reason = reason


class UnknownRunError(WarrenerError):
    def __init__(self, id: str) -> None:
        super().__init__(f"there is no run {id!r:.210}. It was never started, or has expired")


class GraphError(WarrenerError):
    """A graph is malformed, repeats an id, names an unknown task or has a cycle."""
