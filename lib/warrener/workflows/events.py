"""Events, which happen to a run, and commands, which its code issues in response.

Both are stored as JSON in journals and queues. Never change a tag or a field's name, and give
every new field a default.
"""

from typing import Literal, TypeAlias

import msgspec

from warrener.retry import RetryPolicy
from warrener.workflows.blobs import Packed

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


# Events


class Started(_Stored, frozen=True):
    input: Packed = Packed()
    time_limit: float | None = None
    parent: Parent | None = None
    notify: str | None = None
    """The queue of a client that is to be notified when the run ends or pauses."""


class Completed(_Stored, frozen=True, omit_defaults=False):
    step: int
    value: Packed = Packed()


class Failed(_Stored, frozen=True, omit_defaults=False):
    step: int
    error: str
    error_type: str = ""


class Signalled(_Stored, frozen=True):
    id: str
    name: str
    value: Packed = Packed()
    after: str | None = None
    """The id of the previous signal, which restores their order if this one arrives first."""


class Cancelled(_Stored, frozen=True):
    by: str | None = None
    """Set to a parent's token when it cancels its child. Any other run ignores the event."""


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
    """How many transitions remain in effect. The later ones are rolled back."""
    next_step: int = 0
    """Where step numbers continue, so that those of rolled-back steps are not reused."""
    resend: tuple[Stashed, ...] = ()


class Retried(_Stored, frozen=True):
    """The step is to be issued again, under a new number."""

    step: int


class Adopted(_Stored, frozen=True):
    """The parent was resumed, and waits for this child again."""

    parent: Parent


# Commands


class RunTask(_Stored, frozen=True, tag="task"):
    step: int
    type: str
    input: Packed
    time_limit: float | None = None
    retry: RetryPolicy | None = None
    name: str | None = None
    needs: tuple[str, ...] | None = None
    """In a graph, the names of the steps that it depends on."""


class RunChild(_Stored, frozen=True, tag="child"):
    step: int
    type: str
    input: Packed
    id: str
    time_limit: float | None = None
    again: bool = False
    """True if the child exists already, and is to be adopted instead of started."""


class StartTimer(_Stored, frozen=True, tag="timer"):
    step: int
    seconds: float
    name: str | None = None


class AwaitSignal(_Stored, frozen=True, tag="await"):
    step: int
    name: str


class TakeSignal(_Stored, frozen=True, tag="take"):
    step: int
    signal: str


class RecordValue(_Stored, frozen=True, tag="record"):
    step: int
    value: Packed
    source: str = ""
    """The name of the function that made it."""


class RecordVersion(_Stored, frozen=True, tag="version"):
    name: str
    version: int


class CancelStep(_Stored, frozen=True, tag="drop"):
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
StartStep: TypeAlias = RunTask | RunChild | StartTimer
"""The commands that are answered by `Completed` or `Failed`."""
Command: TypeAlias = (
    StartStep | AwaitSignal | TakeSignal | RecordValue | RecordVersion | CancelStep | Finish
)


class Transition(msgspec.Struct, frozen=True, omit_defaults=True):
    """One event, and the commands that the code issued before it had to wait again."""

    at: float
    event: Event
    commands: list[Command] = []
    cause: str = ""
    """The id of the message that carried the event."""
    first_at: float = 0
    """The event's original time, if a resume has applied it again."""

    @property
    def clock(self) -> float:
        """The time that the workflow's code sees."""
        return self.first_at or self.at


def blob_in(event: Event) -> str | None:
    """The key of the blob that must be loaded before this event can be applied."""
    if isinstance(event, Completed | Signalled):
        return event.value.blob
    return event.input.blob if isinstance(event, Started) else None


def changes_state(transition: Transition) -> bool:
    ends = bool(transition.commands) and isinstance(transition.commands[-1], Finish)
    return ends or isinstance(transition.event, Started | Resumed | Paused)
