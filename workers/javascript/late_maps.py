"""How long an event waits for maps that are uploaded just after a deploy."""

import time
from collections.abc import Iterable

from cachetools import LRUCache

from .finder import LOOKUP_TTL

_MAX_REMEMBERED = 20_000


class LateMaps:
    """Only the first events that lack a map wait, since it may never come."""

    def __init__(self, longest_wait: float) -> None:
        self._longest_wait = longest_wait
        self._first_missed: LRUCache[int, float] = LRUCache(_MAX_REMEMBERED)

    def delay(self, project_id: str, expected: Iterable[str], arrived: float) -> float:
        """Seconds until the event should look again, or 0 if it should go on without them."""
        now = time.time()
        keys = (hash((project_id, each)) for each in expected)
        missed = max(self._first_missed.setdefault(key, now) for key in keys)
        # Time in a backlog counts, and a restart does not begin an event's wait again.
        waited = now - min(missed, arrived)
        left = self._longest_wait - waited
        # The pauses double, so that a flood of events passes through the broker only a few times.
        return min(max(waited, LOOKUP_TTL), left) if left > 0 else 0
