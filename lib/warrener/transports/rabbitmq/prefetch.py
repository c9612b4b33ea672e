"""How much a consumer may hold. AMQP limits only the count, so the count follows the sizes."""

import math


class Prefetch:
    """It outlives a channel, so that a reconnect does not start with too high a count."""

    def __init__(self, max_count: int, max_bytes: int, *, adapts: bool = True) -> None:
        self.max_count = max_count
        self.max_bytes = max_bytes
        self.adapts = adapts
        """Whether the count may change on an open channel. That can reorder messages."""
        self.count = max_count
        """What the broker is asked for."""
        self._messages = self._bytes = 0

    def observe(self, size: int) -> bool:
        """Note a message's size, and return whether `count` has changed."""
        self._messages += 1
        self._bytes += size
        may_grow = self.count < self.max_count and self._messages >= self.count
        if self._bytes < self.max_bytes and not may_grow:
            return False
        fitting = min(math.ceil(self.max_bytes * self._messages / self._bytes), self.max_count)
        self._messages = self._bytes = 0
        # A change takes a new consumer, so a small one is not worth making.
        if self.count / 2 < fitting < min(self.count * 2, self.max_count) or fitting == self.count:
            return False
        self.count = min(fitting, self.count * 4)
        return True

    def fit(self, size: int) -> None:
        """Lower the count so that messages of this size need no spool."""
        self.count = max(min(self.count // 2, self.max_bytes // size), 1)
