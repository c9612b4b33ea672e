"""The base of the workers that deliver alerts and account notices, one for each channel."""

from warrener.tracking.senders.errors import UnavailableError
from warrener.tracking.senders.hook import HookSender
from warrener.tracking.senders.notice import ErrorSummary, Link, Notice
from warrener.tracking.senders.sender import Sender

__all__ = ["ErrorSummary", "HookSender", "Link", "Notice", "Sender", "UnavailableError"]
