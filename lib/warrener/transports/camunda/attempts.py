"""Counts a task's attempts. The engine stores `retries`, and we put the rest in `errorDetails`."""

from typing import Annotated, Any

import msgspec

from warrener.protocol.message import ATTEMPT, FAILURES, MAX_ATTEMPTS
from warrener.protocol.outcome import Retry
from warrener.retry import RetryPolicy

_PREFIX = "warrener: "

Count = Annotated[int, msgspec.Meta(ge=0)]


class Attempts(msgspec.Struct, frozen=True):
    """The first line of `errorDetails`. Waiting tasks carry it, so its fields never change."""

    next: Count = 1
    failures: Count = 0
    limit: Count = 0
    """The limit that an operator set through `retries`. With 0, the worker's policy applies."""
    retries: int | None = None
    """The `retries` that we last sent to the engine."""

    @classmethod
    def from_task(cls, task: dict[str, Any]) -> "Attempts":
        line = (task.get("errorDetails") or "").partition("\n")[0]
        try:
            stored = msgspec.json.decode(line.removeprefix(_PREFIX), type=cls)
        except msgspec.DecodeError:
            stored = cls()
        retries = task.get("retries")
        if retries is None or retries == stored.retries:
            return stored
        return cls(stored.next, 0, max(retries, 0), retries)  # an operator changed `retries`

    def for_retry(self, retry: Retry) -> "Attempts":
        """A retry with no limit leaves `retries` unchanged, but never 0, which is an incident."""
        retries = retry.attempts_left or self.retries or RetryPolicy().attempts
        return Attempts(retry.message.attempt, retry.message.number(FAILURES), self.limit, retries)

    def exhausted(self) -> "Attempts":
        return Attempts(self.next + 1, retries=0)

    def headers(self) -> dict[str, int]:
        counts = {ATTEMPT: self.next, FAILURES: self.failures, MAX_ATTEMPTS: self.limit}
        return {header: count for header, count in counts.items() if count}

    def line(self) -> str:
        return _PREFIX + msgspec.json.encode(self).decode()
