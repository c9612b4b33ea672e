"""Why a request is turned away, and the status that each family of SDKs expects for it."""

from typing import ClassVar


class Refusal(Exception):
    """A refused request. The message is sent to the client."""

    hawk_status: ClassVar[int] = 400
    sentry_status: ClassVar[int] = 400

    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}


class Malformed(Refusal):
    pass


class UnknownToken(Refusal):
    sentry_status = 401


class Forbidden(Refusal):
    hawk_status = sentry_status = 403


class NotFound(Refusal):
    hawk_status = sentry_status = 404


class Conflict(Refusal):
    hawk_status = sentry_status = 409


class TooLarge(Refusal):
    sentry_status = 413


class UnknownEncoding(Refusal):
    hawk_status = sentry_status = 415


class TooSlow(Refusal):
    hawk_status = sentry_status = 408


class OverQuota(Refusal):
    """The project is blocked or past its rate."""

    hawk_status = 402
    sentry_status = 429


class Unavailable(Refusal):
    hawk_status = sentry_status = 503

    def __init__(self, message: str) -> None:
        super().__init__(message, retry_after=5)
