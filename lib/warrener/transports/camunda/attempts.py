"""A task's attempts. The engine keeps `retries`; the rest we keep in its `errorDetails`."""

from typing import Annotated, Any

import msgspec

from warrener.protocol.message import ATTEMPT, FAILURES, MAX_ATTEMPTS
from warrener.protocol.outcome import Retry
from warrener.retry import RetryPolicy

_MARK = "warrener: "

Count = Annotated[int, msgspec.Meta(ge=0)]


class Attempts(msgspec.Struct, frozen=True):
    """The first line of `errorDetails`. Waiting tasks carry it, so its fields never change."""

    next: Count = 1
    failures: Count = 0
    limit: Count = 0
    """Set by a person, through `retries`. With 0, the worker's own policy applies."""
    retries: int | None = None
    """What we told the engine."""

    @classmethod
    def of(cls, task: dict[str, Any]) -> "Attempts":
        line = (task.get("errorDetails") or "").partition("\n")[0]
        try:
            ours = msgspec.json.decode(line.removeprefix(_MARK), type=cls)
        except msgspec.DecodeError:
            ours = cls()
        retries = task.get("retries")
        if retries is None or retries == ours.retries:
            return ours
        return cls(ours.next, 0, max(retries, 0), retries)  # someone set it, so that many remain

    def before(self, retry: Retry) -> "Attempts":
        """A failure under no limit leaves `retries` as it is, and above 0, which is an incident."""
        retries = retry.attempts_left or self.retries or RetryPolicy().attempts
        return Attempts(retry.message.attempt, retry.message.number(FAILURES), self.limit, retries)

    def spent(self) -> "Attempts":
        return Attempts(self.next + 1, retries=0)

    def headers(self) -> dict[str, int]:
        counts = {ATTEMPT: self.next, FAILURES: self.failures, MAX_ATTEMPTS: self.limit}
        return {header: count for header, count in counts.items() if count}

    def line(self) -> str:
        return _MARK + msgspec.json.encode(self).decode()
