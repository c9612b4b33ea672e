"""The values and versions that a workflow's code records, and gets again at every replay."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warrener.workflows.blobs import Packed
from warrener.workflows.errors import MismatchError
from warrener.workflows.events import Command, RecordValue, RecordVersion

INPUT = "<input>"
"""The source of the value that holds the defaults of the run's input."""
# Any value of these sources serves as well as another, so the code may ask for more or fewer.
_INTERCHANGEABLE = ("Random.random", "uuid4", INPUT)


class Reading(NamedTuple):
    """How to read a journal. If the plain way gives a mismatch, another may not."""

    by_position: bool = False
    """Match values by their order, as the functions that made them may have been renamed."""
    skipped_versions: tuple[str, ...] = ()
    """Give 0 for these, as a process with older code may have run what they guard."""


class RecordedValues:
    """Values are matched by the name of the function that made them, so kinds are independent."""

    def __init__(self) -> None:
        self.reading = Reading()
        self.added: list[RecordValue] = []
        """The values that this transition made because it had none recorded."""
        self.is_outdated = False
        """True if the journal has a version that the code does not know."""
        self._replaying = False
        self._unused: dict[str, deque[Packed]] = {}
        self._counts: dict[str, int] = {}
        self._recorded_versions: dict[str, int] = {}
        self._versions: dict[str, int] = {}

    def begin(self, recorded: Sequence[Command], replaying: bool) -> None:
        """Start on a transition that has recorded these commands."""
        self._replaying = replaying
        self.added, self._unused, self._recorded_versions = [], {}, {}
        for each in recorded:
            if isinstance(each, RecordValue):
                self._unused.setdefault(self._key(each.source), deque()).append(each.value)
            elif isinstance(each, RecordVersion):
                self._recorded_versions[each.name] = each.version
        self._counts = {key: len(values) for key, values in self._unused.items()}

    def value(self, source: str, make: Callable[[], Packed | None]) -> Packed | None:
        if unused := self._unused.get(self._key(source)):
            return unused.popleft()
        if (value := make()) is not None:
            self.added.append(RecordValue(0, value, source))
        return value

    def version(self, name: str, newest: int, emit: Callable[[RecordVersion], None]) -> int:
        if name not in self._versions:
            if not self._replaying:
                self._versions[name] = newest
                emit(RecordVersion(name, newest))
            else:
                recorded = self._recorded_versions.get(name, 0)
                self._versions[name] = 0 if name in self.reading.skipped_versions else recorded
                if recorded <= newest:
                    self._recorded_versions.pop(name, None)
        return self._versions[name]

    def end(self) -> None:
        """Finish a replayed transition."""
        self.is_outdated |= bool(self._recorded_versions)

    def check(self) -> None:
        """Raise if a value may have gone to another call than the one that made it."""
        for name, version in self._recorded_versions.items():
            if self._versions.get(name):
                raise MismatchError(f"it does not know version {version} of {name!r}")
        added = {self._key(each.source) for each in self.added}.difference(_INTERCHANGEABLE)
        unused = {key for key, left in self._unused.items() if left}.difference(_INTERCHANGEABLE)
        partly_used = {key for key in unused if len(self._unused[key]) < self._counts[key]}
        was_renamed = unused and (added or ("" in unused and self.added))
        if was_renamed or partly_used or added.intersection(self._counts):
            names = ", ".join(sorted(filter(None, added | unused)))
            raise MismatchError(f"it calls record() more or less often than it did, for {names}")

    def _key(self, source: str) -> str:
        return "" if self._replaying and self.reading.by_position and source != INPUT else source
