"""The messages that pass between the error-tracking workers. Their JSON is Hawk's."""

from typing import Annotated, Generic, Literal, TypeVar

import msgspec

ERRORS_EXCHANGE = "errors"
GROUPER = "grouper"
NOTIFIER = "notifier"

LONGEST_ENVIRONMENT = 200  # characters of its name that count for alerts

HexId = Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{24}$", max_length=24)]
P = TypeVar("P")
Comeback = Literal["regressed", "unignored"]
"""Why a marked group alerts again: it was resolved, or it was ignored for a while."""


class Event(msgspec.Struct, Generic[P], rename="camel"):
    """One occurrence of an error. `Event[msgspec.Raw]` leaves the payload unparsed."""

    project_id: HexId
    catcher_type: str
    payload: P
    timestamp: int | float
    """Unix seconds."""


class GroupActivity(msgspec.Struct, rename="camel"):
    """What one batch added to one group."""

    title: str
    group_hash: str
    is_new: bool
    repetition_id: str | None = None
    """The latest repetition. None when the group is new."""
    count: Annotated[int, msgspec.Meta(ge=1)] = 1
    """The number of occurrences, including a first one. Hawk's grouper omits it and means 1."""
    comeback: Comeback | msgspec.UnsetType = msgspec.UNSET
    environments: dict[str, Annotated[int, msgspec.Meta(ge=1)]] | msgspec.UnsetType = msgspec.UNSET
    """How many of the occurrences came from each environment."""
    new_in: list[str] | msgspec.UnsetType = msgspec.UNSET
    """The environments that have their first occurrence since the group began or came back."""


class GroupUpdate(msgspec.Struct, rename="camel"):
    """The message that the grouper sends to the notifier."""

    project_id: HexId
    event: GroupActivity
