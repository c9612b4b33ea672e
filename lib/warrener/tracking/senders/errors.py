"""The error of a delivery that should be retried."""

from warrener.errors import CriticalError


class UnavailableError(CriticalError):
    """The receiving service is unreachable, failing or throttling us."""
