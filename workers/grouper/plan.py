"""A plan: every write of one turn, fixed in advance, so that anyone can carry it out again.

A plan waits in MongoDB as MessagePack, where a later release may find it: fields may be added,
with defaults, but never renamed or reordered. Ids are the 12 bytes of an ObjectId.
"""

import msgspec

from warrener.tracking.events import GroupActivity


class PlannedOccurrence(msgspec.Struct, array_like=True, gc=False):
    """One occurrence."""

    key: str
    id: bytes
    document: bytes
    """BSON: a repetition, or the group itself."""
    timestamp: float | int
    day: int
    group_user: str | None = None
    """The key of its user, if the group had not counted that user when the plan was made."""
    day_user: str | None = None
    """The same for the daily row."""


class DailyRow(msgspec.Struct, array_like=True, gc=False):
    id: bytes
    is_new: bool
    last_time: float | int = 0


class GroupPlan(msgspec.Struct, array_like=True):
    id: bytes
    hash: str
    is_new: bool
    """Then the first entry is the group's own document."""
    title: str
    notify: bool
    occurrences: list[PlannedOccurrence] = []
    rows: dict[int, DailyRow] = {}
    """By day."""

    @property
    def repetitions(self) -> list[PlannedOccurrence]:
        return self.occurrences[1:] if self.is_new else self.occurrences

    def activity(self) -> GroupActivity:
        latest = None if self.is_new else self.occurrences[-1].id.hex()
        return GroupActivity(self.title, self.hash, self.is_new, latest, len(self.occurrences))


class WritePlan(msgspec.Struct):
    sequence: int
    """Greater than that of every earlier plan of the project."""
    groups: list[GroupPlan]

    def keys(self) -> list[str]:
        return [planned.key for group in self.groups for planned in group.occurrences]


encode_plan = msgspec.msgpack.Encoder().encode
decode_plan = msgspec.msgpack.Decoder(WritePlan).decode
