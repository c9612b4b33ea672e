"""A group's marks, and the terms on which they end.

`marks.resolved` and `marks.ignored` hold times, as Hawk's API expects. What it has no place for is
in `markTerms`, which counts only while the mark keeps the value that the terms were written with.
"""

import time
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from warrener.db import Document

GroupStatus = Literal["open", "regressed", "resolved", "ignored"]
Mark = Literal["resolved", "ignored"]

MARK_FIELDS = ("marks", "markTerms", "comeback")


class Terms(msgspec.Struct, rename="camel", omit_defaults=True):
    id: str
    """It tells two markings in the same second apart."""
    mark: Mark
    value: float
    since: int
    """When it was marked. An occurrence that arrived earlier is no regression."""
    releases: list[str] | None = None
    """If it is resolved from the next release: the releases in which it had occurred."""
    until: float | None = None
    until_count: int | None = None
    """The `totalCount` at which it is no longer ignored."""

    def has_lapsed(self, total_count: float) -> bool:
        if self.until is not None and time.time() >= self.until:
            return True
        return self.until_count is not None and total_count >= self.until_count

    def describe(self) -> str | None:
        """Words to follow "resolved" or "ignored". None if the mark has no end of its own."""
        if self.releases is not None:
            return "from the next release"
        ends = []
        if self.until is not None:
            ends.append(f"{datetime.fromtimestamp(self.until, UTC):%Y-%m-%d %H:%M} UTC")
        if self.until_count is not None:
            ends.append(f"it has occurred {self.until_count:,} times in all")
        return f"until {', or until '.join(ends)}" if ends else None


def mark_of(group: Document) -> Mark | None:
    """Hawk's API can set both marks, and then the group counts as ignored."""
    marks = group.get("marks") or {}
    return "ignored" if marks.get("ignored") else "resolved" if marks.get("resolved") else None


def terms_of(group: Document) -> Terms | None:
    """Return None for a group that is unmarked, or that Hawk's API or release 0.1.0 marked."""
    stored, mark = group.get("markTerms"), mark_of(group)
    if not stored or stored["mark"] != mark or stored["value"] != group["marks"][mark]:
        return None
    return msgspec.convert(_plain(stored), Terms)


def status_of(group: Document, last_seen: float) -> GroupStatus:
    mark, terms = mark_of(group), terms_of(group)
    if mark is None:
        return "regressed" if group.get("comeback") == "regressed" else "open"
    if mark == "ignored":
        return "open" if terms and terms.has_lapsed(number(group.get("totalCount"))) else "ignored"
    if terms and terms.releases is not None:
        return "resolved"
    # Hawk's grouper, and that of 0.1.0, leave the mark on a group that recurs.
    return "regressed" if 0 < number(group["marks"]["resolved"]) < last_seen else "resolved"


def number(value: Any) -> float:
    """A plain number, whichever BSON type it had."""
    if isinstance(value, float):
        return value
    return int(value) if isinstance(value, int) else 0


def _plain(fields: Document) -> Document:
    return {name: int(each) if isinstance(each, int) else each for name, each in fields.items()}
