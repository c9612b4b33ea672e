"""What happens to a run, and what its code asks for in answer.

These are stored in journals and queued in the broker, as JSON. So a tag or a field is never
renamed, and a new field has a default.
"""

from typing import Literal, TypeAlias

import msgspec

from warrener.retry import RetryPolicy
from warrener.workflows.blobs import Packed
from warrener.workflows.steps.protocol import Completed as Completed
from warrener.workflows.steps.protocol import Failed as Failed

Ending: TypeAlias = Literal["completed", "failed", "cancelled", "terminated", "timed_out"]
State: TypeAlias = Literal["pending", "running", "paused"] | Ending


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="is", tag=str.lower):
    pass


class Parent(msgspec.Struct, frozen=True):
    """The step that waits for a child."""

    type: str
    run: str
    token: str
    step: int


# Events. A step ends with `Completed` or `Failed`; a timer is a step too.


class Started(_Stored, frozen=True):
    input: Packed = Packed()
    time_limit: float | None = None
    parent: Parent | None = None
    notify: str | None = None
    """The queue of a client that would hear at once when the run stops."""


class Signalled(_Stored, frozen=True):
    id: str
    name: str
    value: Packed = Packed()
    after: str | None = None
    """The signal that was sent before it. Processes may record the two in either order."""


class Cancelled(_Stored, frozen=True):
    by: str | None = None
    """The token of the parent that asks. Only its own child obeys."""


class Terminated(_Stored, frozen=True):
    reason: str
    state: Ending = "terminated"
    by: str | None = None


class Paused(_Stored, frozen=True):
    reason: str


class Stashed(_Stored, frozen=True):
    """A message for the run is in the stash."""

    id: str
    event: "Event"
    reason: str


class Resumed(_Stored, frozen=True):
    keep: int = 0
    """How many of the moves so far still count."""
    next_step: int = 0
    """No number is used twice, not even one from a move that no longer counts."""
    resend: tuple[Stashed, ...] = ()


class Retried(_Stored, frozen=True):
    """The step is to be issued again, under a new number."""

    step: int


class Adopted(_Stored, frozen=True):
    """The parent was resumed, and waits for this child again."""

    parent: Parent


# Commands


class Step(_Stored, frozen=True):
    """A command that is answered by `Completed` or `Failed`."""

    step: int


class RunTask(Step, frozen=True, tag="task"):
    type: str
    input: Packed
    time_limit: float | None = None
    retry: RetryPolicy | None = None
    name: str | None = None
    needs: tuple[str, ...] | None = None
    """In a graph, the names of the steps that it depends on."""


class RunChild(Step, frozen=True, tag="child"):
    type: str
    input: Packed
    id: str
    time_limit: float | None = None
    again: bool = False


class StartTimer(Step, frozen=True, tag="timer"):
    seconds: float
    name: str | None = None


class AwaitSignal(_Stored, frozen=True, tag="await"):
    step: int
    name: str


class TakeSignal(_Stored, frozen=True, tag="take"):
    step: int
    signal: str


class Record(_Stored, frozen=True):
    step: int
    value: Packed
    source: str = ""
    """The name of the function that made it."""


class Version(_Stored, frozen=True):
    name: str
    version: int


class Drop(_Stored, frozen=True):
    """The run no longer waits for this step."""

    step: int


class Finish(_Stored, frozen=True):
    state: Ending
    value: Packed = Packed()
    error: str | None = None
    step: int | None = None
    """The step whose failure ended the run."""


Event: TypeAlias = (
    Started
    | Completed
    | Failed
    | Signalled
    | Cancelled
    | Terminated
    | Paused
    | Stashed
    | Resumed
    | Retried
    | Adopted
)
Work: TypeAlias = RunTask | RunChild | StartTimer
Command: TypeAlias = Work | AwaitSignal | TakeSignal | Record | Version | Drop | Finish


class Move(msgspec.Struct, frozen=True, omit_defaults=True):
    """One event, and all that the code asked for before it had to wait again."""

    at: float
    event: Event
    commands: list[Command] = []
    cause: str = ""
    """The id of the message that brought it about."""
    first_at: float = 0
    """When the code first had the event, if a resume has given it again."""

    @property
    def clock(self) -> float:
        """The time that the code is told."""
        return self.first_at or self.at


def blob_in(event: Event) -> str | None:
    """The blob that must be at hand before code can be given this event."""
    if isinstance(event, Completed | Signalled):
        return event.value.blob
    return event.input.blob if isinstance(event, Started) else None


def changes_state(move: Move) -> bool:
    ends = bool(move.commands) and isinstance(move.commands[-1], Finish)
    return ends or isinstance(move.event, Started | Resumed | Paused)
