"""A run's signals: the nth wait for a name gets the nth signal of that name."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from warrener.workflows.events import Signalled

Signal = tuple[str, Any]
"""A signal's id and value."""


class SignalBuffer:
    def __init__(self, seen: Iterable[str] = ()) -> None:
        self._unread: defaultdict[str, deque[Signal]] = defaultdict(deque)
        self._waits: defaultdict[str, deque[int]] = defaultdict(deque)
        self._changed: list[str] = []
        self._seen: dict[str | None, None] = dict.fromkeys([None, *seen])
        self._early: defaultdict[str | None, list[tuple[Signalled, Any]]] = defaultdict(list)

    def add(self, signal: Signalled, value: Any) -> None:
        """Add a signal. If it has overtaken the previous one, it is held until that one arrives."""
        if signal.after not in self._seen:
            return self._early[signal.after].append((signal, value))
        due = deque([(signal, value)])
        while due:
            signal, value = due.popleft()
            if signal.id in self._seen:
                continue
            self._seen[signal.id] = None
            self._unread[signal.name].append((signal.id, value))
            self._changed.append(signal.name)
            due.extend(self._early.pop(signal.id, ()))

    def put_back(self, name: str, signal: Signal) -> None:
        self._unread[name].appendleft(signal)
        self._changed.append(name)

    def unread(self, taken: Iterable[str]) -> tuple[str, ...]:
        """The ids of the buffered signals and of those in `taken`, in the order they were sent."""
        ids = {*taken, *(id for signals in self._unread.values() for id, _ in signals)}
        return tuple(id for id in self._seen if id and id in ids)

    def early(self) -> tuple[str, ...]:
        return tuple(signal.id for signals in self._early.values() for signal, _ in signals)

    def wait(self, name: str, step: int) -> None:
        self._waits[name].append(step)
        self._changed.append(name)

    def matches(self, still_waits: Callable[[int], bool]) -> Iterator[tuple[int, Signal]]:
        names, self._changed = self._changed, []
        for name in names:
            waits, unread = self._waits[name], self._unread[name]
            while waits and unread:
                if still_waits(step := waits.popleft()):
                    yield step, unread.popleft()
