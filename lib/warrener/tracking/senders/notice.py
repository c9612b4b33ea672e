"""The content of a notification. All text is plain, and each channel must escape it."""

from typing import Any

import msgspec

_MOST_IN_FULL = 5


class Link(msgspec.Struct, frozen=True):
    label: str
    url: str


class ErrorSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One group of errors."""

    title: str
    place: str | None
    source: list[str]
    counts: str
    link: Link | None


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    type: str
    subject: str
    data: dict[str, Any] = {}
    """The same facts for programs: a webhook's payload."""
    paragraphs: list[str] = []
    errors: list[ErrorSummary] = []
    link: Link | None = None
    unsubscribe: Link | None = None
    password: str | None = None
    """Only mail shows it."""

    @property
    def headline(self) -> str:
        """The notice in one line, for a mail's subject or a push notification."""
        return f"{self.subject}: {self.errors[0].title}" if len(self.errors) == 1 else self.subject

    @property
    def is_list(self) -> bool:
        """Whether it has so many errors that each gets only a line."""
        return len(self.errors) > _MOST_IN_FULL

    def __repr__(self) -> str:
        return f"<Notice {self.type}>"


class AddressedNotice(msgspec.Struct, frozen=True):
    """A notice, and where it goes."""

    notice: Notice
    endpoints: list[str]
    dedup_key: str = ""
    """Distinguishes notices that could arrive with the same task id."""
    daily_for: str | None = None
    """The id of a workspace that gets this type of notice at most once a day."""
