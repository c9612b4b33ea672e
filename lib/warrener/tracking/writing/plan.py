"""A write plan: all the writes for some of a project's events, which any grouper can repeat.

A plan is stored in MongoDB as MessagePack, and a later release may read it. Add fields only at the
end, with defaults, and do not rename those of `WritePlan`. Ids are the 12 bytes of an ObjectId.
"""

import msgspec
from msgspec.structs import replace

from warrener.tracking.events import Comeback, GroupActivity
from warrener.tracking.marks import Mark


class PlannedOccurrence(msgspec.Struct, array_like=True, gc=False):
    """The document to insert for one occurrence, and what it adds to the counts."""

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


class EndedMark(msgspec.Struct, array_like=True):
    mark: Mark
    terms_id: str | None
    """The mark is removed only if nobody has marked the group anew since the plan was made."""

    @property
    def comeback(self) -> Comeback:
        return "regressed" if self.mark == "resolved" else "unignored"


class GroupPlan(msgspec.Struct, array_like=True):
    id: bytes
    hash: str
    is_new: bool
    """If true, the first occurrence's document is the group itself."""
    title: str
    notify: bool = False
    occurrences: list[PlannedOccurrence] = []
    rows: dict[int, DailyRow] = {}
    """By day."""
    environments: dict[str, int] = {}
    """How many of the occurrences came from each."""
    new_in: list[str] = []
    known_environments: list[str] | None = None
    """The group's new `environments`, if they change."""
    ended_mark: EndedMark | None = None
    comeback: Comeback | None = None

    @property
    def repetitions(self) -> list[PlannedOccurrence]:
        return self.occurrences[1:] if self.is_new else self.occurrences

    def activity(self) -> GroupActivity:
        latest = None if self.is_new else self.occurrences[-1].id.hex()
        return GroupActivity(
            self.title,
            self.hash,
            self.is_new,
            latest,
            len(self.occurrences),
            comeback=self.comeback or msgspec.UNSET,
            environments=self.environments or msgspec.UNSET,
            new_in=self.new_in or msgspec.UNSET,
        )


class WritePlan(msgspec.Struct):
    sequence: int
    """Greater than that of every earlier plan of the project."""
    groups: list[GroupPlan]
    is_written: bool = False
    """If true, all that is left is to tell the notifier."""

    def as_written(self) -> "WritePlan":
        """A copy without the documents, which may be about to be deleted."""
        groups = [
            replace(group, occurrences=[replace(each, document=b"") for each in group.occurrences])
            for group in self.groups
        ]
        return WritePlan(self.sequence, groups, is_written=True)

    def keys(self) -> list[str]:
        return [planned.key for group in self.groups for planned in group.occurrences]


encode_plan = msgspec.msgpack.Encoder().encode
decode_plan = msgspec.msgpack.Decoder(WritePlan).decode
