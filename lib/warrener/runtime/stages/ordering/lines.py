"""The lines in the leader's memory: which task may start, and which lines to move to MongoDB."""

import asyncio
from collections import deque
from collections.abc import Iterator
from time import monotonic

from warrener.runtime.stages.ordering.store import TurnId
from warrener.transports import Delivery

WINDOW = 256
"""How many tasks the leader holds, beyond those that it is running."""

# Seconds that a task may wait in memory.
_WAIT_WITH_PEERS = 0.25  # if it could run on another replica
_WAIT_WHEN_FULL = 1  # if it keeps other keys' tasks in the broker
_LONGEST_WAIT = 5

_FULL_BYTES = 2**20  # With large bodies, the transport stops delivering before WINDOW.
_ENOUGH_KEYS = 8  # This many stored lines keep MongoDB busy.
_FAST = 100  # tasks a second
_MEASURE_OVER = 0.25  # seconds


class KeyLine:
    __slots__ = ("head", "key", "must_store", "settling", "turn", "waiting")

    def __init__(self, key: str) -> None:
        self.key = key
        self.head: Delivery | None = None
        """The task that has been forwarded, and is not yet settled."""
        self.waiting: deque[tuple[float, Delivery]] = deque()
        """The tasks behind it, with the times at which they arrived."""
        self.settling = False
        self.must_store = False
        self.turn: asyncio.Future[TurnId] | None = None
        """Set if the line is to be stored while it has a head. It gives the head's row."""


class KeyLines:
    def __init__(self, capacity: int) -> None:
        self.room = capacity
        """How many more heads may be forwarded."""
        self.finished = 0
        """Tasks settled, from memory or as turns, since the rate was last measured."""
        self.is_catching_up = False
        """Stored lines are moving as fast as MongoDB lets them. Newer tasks then wait in memory,
        or a steady flow of them would keep their keys in MongoDB for ever."""
        self.stored: set[str] = set()
        """The keys that may have a line in MongoDB. Their newer tasks must wait for it."""
        self._enough_keys = min(capacity, _ENOUGH_KEYS)
        self._measured = monotonic()
        self._by_key: dict[str, KeyLine] = {}
        self._ready: deque[KeyLine] = deque()

    def __iter__(self) -> Iterator[KeyLine]:
        return iter(list(self._by_key.values()))

    def deliveries(self) -> Iterator[Delivery]:
        for line in self._by_key.values():
            if line.head is not None:
                yield line.head
            yield from (delivery for _, delivery in line.waiting)

    def add(self, key: str, delivery: Delivery) -> KeyLine:
        if (line := self._by_key.get(key)) is None:
            line = self._by_key[key] = KeyLine(key)
            if key not in self.stored:
                self._ready.append(line)
        line.waiting.append((monotonic(), delivery))
        return line

    def start_next(self) -> KeyLine | None:
        """Give a head to the line that has been ready for longest, and return that line."""
        while self._ready and self.room > 0:
            line = self._ready.popleft()
            if line.waiting and not line.must_store:
                line.head = line.waiting.popleft()[1]
                self.room -= 1
                return line
        return None

    def finish_head(self, line: KeyLine) -> None:
        line.head, line.settling = None, False
        if line.waiting:
            self._ready.append(line)
        else:
            self.remove(line)

    def remove(self, line: KeyLine) -> None:
        line.waiting.clear()
        if self._by_key.get(line.key) is line:
            del self._by_key[line.key]

    def behind_stored(self) -> set[str]:
        return self._by_key.keys() & self.stored

    def mark_emptied(self, keys: set[str]) -> None:
        """These keys have no stored line any more, so their tasks in memory may start."""
        self.stored -= keys
        self._ready += (line for key, line in self._by_key.items() if key in keys)

    def held_up(self, has_peers: bool) -> list[KeyLine]:
        """Return the lines that should be stored now."""
        if (now := monotonic()) - self._measured >= _MEASURE_OVER:
            is_fast = self.finished / (now - self._measured) >= _FAST
            self.is_catching_up = is_fast and len(self.stored) >= self._enough_keys
            self.finished, self._measured = 0, now
        sizes = [len(d.message.body) for line in self._by_key.values() for _, d in line.waiting]
        is_full = len(sizes) >= WINDOW or sum(sizes) >= _FULL_BYTES
        limit = _WAIT_WHEN_FULL if is_full and (self.room or has_peers) else _LONGEST_WAIT

        def has_waited_too_long(line: KeyLine) -> bool:
            waited = now - line.waiting[0][0]
            if line.key in self.stored:
                return waited >= limit or not self.is_catching_up
            return waited >= (_WAIT_WITH_PEERS if has_peers and line.head is None else limit)

        return [
            line
            for line in self
            if not line.settling
            and (line.must_store or (line.waiting and has_waited_too_long(line)))
        ]
