"""What a test asserts on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from warrener.errors import WarrenerError
from warrener.protocol import payloads
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Retry, Stash
from warrener.runtime.failures import describe

_decode: payloads.Decoder[Any] = payloads.Decoder()


class SandboxError(WarrenerError):
    """The test cannot go on: its fleet never finishes, or it lacks a server."""


@dataclass(frozen=True)
class Sent:
    """A task that was sent. Two are equal if their type, payload and delay are."""

    type: str
    payload: Any
    """As decoded JSON."""
    delay: float = 0
    id: str | None = field(default=None, compare=False, repr=False)
    headers: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, queue: str, message: Message, delay: float) -> Self:
        return cls(queue, _payload_in(message), delay, message.id, message.headers)


@dataclass(frozen=True)
class Handled:
    """One attempt at a task, and what came of it."""

    type: str
    message: Message
    outcome: Outcome

    @property
    def payload(self) -> Any:
        return _payload_in(self.message)

    @property
    def done(self) -> bool:
        return isinstance(self.outcome, Done)

    @property
    def retried(self) -> bool:
        return isinstance(self.outcome, Retry)

    @property
    def stashed(self) -> bool:
        return isinstance(self.outcome, Stash)

    @property
    def error(self) -> BaseException | None:
        return self.outcome.error if isinstance(self.outcome, Retry | Stash) else None

    @property
    def reason(self) -> str:
        """The error in one line, as the stash shows it. Empty if there was none."""
        return "" if self.error is None else describe(self.error, self.message)

    @property
    def value(self) -> Any:
        """What the handler returned. Raises `AssertionError` if the task failed."""
        if not isinstance(self.outcome, Done):
            raise AssertionError(f"the task was not done: {self.reason}") from self.error
        return self.outcome.value


@dataclass(frozen=True)
class Result(Handled):
    """The attempt that `sandbox.handle` made, with the tasks that it sent."""

    sent: list[Sent]


def _payload_in(message: Message) -> Any:
    try:
        return _decode(message.body)
    except WarrenerError:
        return message.body  # it is not JSON
