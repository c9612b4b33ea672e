"""The payloads on the `sender/<channel>` queues."""

from typing import Annotated

import msgspec

from warrener.tracking.events import Comeback, HexId

MAX_EVENTS = 1000


class SenderTask(msgspec.Struct):
    type: str
    payload: msgspec.Raw = msgspec.Raw(b"null")


class _Payload(msgspec.Struct, rename="camel"):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # endpoints and passwords stay out of logs


class AlertedGroup(_Payload):
    key: str
    """The group's hash."""
    count: int = 1
    repetition_id: HexId | None = None
    comeback: Comeback | msgspec.UnsetType = msgspec.UNSET


class Alert(_Payload):
    project_id: HexId
    rule_id: str
    events: Annotated[list[AlertedGroup], msgspec.Meta(min_length=1, max_length=MAX_EVENTS)]


class Assignment(_Payload):
    project_id: HexId
    event_id: HexId
    assignee_id: HexId
    who_assigned_id: HexId
    endpoint: str


class SignUp(_Payload):
    password: str
    endpoint: str


class PasswordReset(_Payload):
    new_password: str
    endpoint: str


class Invitation(_Payload):
    workspace_name: str
    invite_link: Annotated[str, msgspec.Meta(max_length=2000)]
    endpoint: str


class AboutWorkspace(_Payload):
    workspace_id: HexId


class PaymentSuccess(AboutWorkspace):
    user_id: HexId
    tariff_plan_id: HexId
    endpoint: str


class PaymentFailure(AboutWorkspace):
    endpoint: str
    reason: str | None = None


class EventsLimit(AboutWorkspace):
    events_count: int
    events_limit: int


class DaysLimit(AboutWorkspace):
    days_left: int


class BlockReminder(AboutWorkspace):
    days_after_block: int | None = None
