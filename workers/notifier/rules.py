"""A project's alert rules, read from the documents that Hawk's API writes."""

from typing import Annotated, Any, Literal

import msgspec

from warrener.db import Document
from warrener.tracking.events import GroupActivity
from warrener.tracking.projects import CHANNELS

_Positive = Annotated[int, msgspec.Meta(ge=1, le=10**13)]


class AlertRule(msgspec.Struct, rename="camel"):
    id: str = msgspec.field(name="_id")
    what_to_receive: Literal["ONLY_NEW", "SEEN_MORE"]
    channels: dict[str, dict[str, Any] | None] = {}
    including: list[str] = []
    excluding: list[str] = []
    environments: list[str] = []
    threshold: _Positive = 0
    threshold_period: _Positive = 0
    """Milliseconds."""

    def __post_init__(self) -> None:
        if self.counts and not (self.threshold and self.threshold_period):
            raise ValueError("SEEN_MORE needs a threshold and a thresholdPeriod")
        self.excluding = [word.lower() for word in self.excluding if word]

    @property
    def counts(self) -> bool:
        return self.what_to_receive == "SEEN_MORE"

    @property
    def queues(self) -> list[str]:
        on = (name for name in CHANNELS if (self.channels.get(name) or {}).get("isEnabled"))
        return [f"sender/{name}" for name in on]

    def is_news(self, event: GroupActivity) -> bool:
        """Whether an error is new to this rule, or has come back."""
        if self.environments:
            return any(name in self.environments for name in event.new_in or ())
        return event.is_new or bool(event.comeback)

    def occurrences_in(self, event: GroupActivity) -> int:
        if self.environments:
            counts = event.environments or {}
            return sum(count for name, count in counts.items() if name in self.environments)
        return event.count or 1

    def matches(self, title: str) -> bool:
        if self.including and not any(word in title for word in self.including):
            return False
        return not self.excluding or not any(map(title.lower().__contains__, self.excluding))


def read_rule(document: Document) -> AlertRule:
    """Raises msgspec.ValidationError for a rule that cannot be followed."""
    fields = {name: value for name, value in document.items() if value is not None}
    if "_id" in fields:
        fields["_id"] = str(fields["_id"])
    if fields.get("whatToReceive") == "ONLY_NEW":  # the next two are unused, and may be invalid
        fields.pop("threshold", None)
        fields.pop("thresholdPeriod", None)
    return msgspec.convert(fields, AlertRule, strict=False)
