"""How many events a project may send."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

RATE_FIELD = "rateLimitSettings"


class Rate(NamedTuple):
    events: int
    seconds: int

    @classmethod
    def of(cls, document: Mapping[str, Any]) -> Self | None:
        """The rate that a project, workspace or plan sets. None if it is zero or malformed."""
        try:
            rate = cls(int(document[RATE_FIELD]["N"]), int(document[RATE_FIELD]["T"]))
        except (KeyError, TypeError, ValueError, OverflowError):
            return None
        return rate if min(rate) > 0 else None

    def stored(self) -> dict[str, int]:
        return {"N": self.events, "T": self.seconds}
