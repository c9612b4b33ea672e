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


class TimeLimit(msgspec.Struct, frozen=True):
    """The limit of a whole run."""

    seconds: float
    due: float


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
    at: float = 0
    """When the event happened, if its message says so."""


class Resumed(_Stored, frozen=True):
    keep: int = 0
    """How many transitions remain in effect. The later ones are rolled back."""
    next_step: int = 0
    """Where step numbers continue, so that those of rolled-back steps are not reused."""
    resend: tuple[Stashed, ...] = ()
    is_automatic: bool = False
    """True if no client asked for it. Such a message does not resume a run that has failed."""


class Retried(_Stored, frozen=True):
    """The step is to be issued again, under a new number."""

    step: int


class Adopted(_Stored, frozen=True):
    """The parent was resumed, and waits for this child again."""

    parent: Parent


class Continued(_Stored, frozen=True):
    """The run begins again. This holds all that it needs of its earlier transitions."""

    input: Packed
    next_step: int
    ahead: float = 0
    """Seconds by which the run's clock is ahead of the real one, as a test can make it."""
    signals: tuple[str, ...] = ()
    """The ids of the latest signals that it has read, so that a repeat is still recognised."""
    children: tuple["RunChild", ...] = ()
    """Those still under way. A crash may have kept their starts from being sent."""
    limit: TimeLimit | None = None
    parent: Parent | None = None
    lag: float = 0
    """Seconds by which outages have delayed it, which do not count against its time limit."""
    again: bool = False
    """True if a resume has applied it again, in which case nothing is forgotten."""


# Bookkeeping, which the workflow's code never sees


class Held(_Stored, frozen=True):
    """An event that has arrived, and waits for its turn."""

    id: str
    at: float
    """When it happened. It is 0 if its message does not say."""
    event: "Event"


class WakeUp(_Stored, frozen=True):
    """A delayed message that makes a run look again at whatever it is holding back."""

    at: float
    tries: int = 0
    """How many in a row have come before it without letting the run go on."""
    settles: bool = False
    """True if it leaves time for the messages of all earlier events to arrive."""


class Scheduled(_Stored, frozen=True):
    wake_up: WakeUp


class Ended(_Stored, frozen=True):
    """These withdrawn steps can no longer act."""

    steps: tuple[int, ...]


class Released(_Stored, frozen=True):
    """No withdrawn step can act, so these steps are sent, and the run's end is reported."""

    steps: tuple[int, ...] = ()


class Amended(_Stored, frozen=True):
    """Changed code has recorded more values in the transition at this index."""

    index: int
    values: tuple["RecordValue", ...]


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


class CloseGenerator(_Stored, frozen=True, tag="close"):
    """The code has let go of this unfinished async generator, so its clean-up runs."""

    name: str


class Continue(_Stored, frozen=True):
    input: Packed
    unread: tuple[str, ...] = ()
    """The ids of the signals that the code has not read, in their order."""
    early: tuple[str, ...] = ()
    """The ids of the signals that still wait for an earlier one."""
    ahead: float = 0


class Finish(_Stored, frozen=True):
    state: Ending
    value: Packed = Packed()
    error: str | None = None
    step: int | None = None
    """The step whose failure ended the run."""


Bookkeeping: TypeAlias = Held | WakeUp | Scheduled | Ended | Released | Amended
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
    | Continued
    | Bookkeeping
)
StartStep: TypeAlias = RunTask | RunChild | StartTimer
"""The commands that are answered by `Completed` or `Failed`."""
Command: TypeAlias = (
    StartStep
    | AwaitSignal
    | TakeSignal
    | RecordValue
    | RecordVersion
    | CancelStep
    | CloseGenerator
    | Continue
    | Finish
)

RULES = 2
"""Under rules 1, an event counted from when it was recorded, and no withdrawn step was awaited."""


class Transition(msgspec.Struct, frozen=True, omit_defaults=True):
    """One event, and the commands that the code issued before it had to wait again."""

    at: float
    """When it was recorded."""
    event: Event
    commands: list[Command] = []
    cause: str = ""
    """The id of the message whose acknowledgement waits until the commands are sent."""
    first_at: float = 0
    """When the event happened, if that is known."""
    rules: int = 1
    held: str = ""
    """The id under which the event had been held."""

    @property
    def clock(self) -> float:
        """The time that the workflow's code sees."""
        return self.first_at or self.at


read_transitions = msgspec.json.Decoder(list[Transition]).decode


def blob_in(event: Event) -> str | None:
    """The key of the blob that must be loaded before this event can be applied."""
    if isinstance(event, Completed | Signalled):
        return event.value.blob
    return event.input.blob if isinstance(event, Started | Continued) else None


def arrival_in(transition: Transition) -> Event:
    """The event that the transition applies or holds."""
    return transition.event.event if isinstance(transition.event, Held) else transition.event


def begins_again(transition: Transition) -> bool:
    """Whether the run needs no transition before this one."""
    return isinstance(transition.event, Continued) and not transition.event.again


def ends(transition: Transition) -> bool:
    return bool(transition.commands) and isinstance(transition.commands[-1], Finish)
