"""The errors that a handler raises, and those that Warrener raises."""

__all__ = [
    "BrokerError",
    "CrashError",
    "CriticalError",
    "DefinitionError",
    "InvalidTaskError",
    "NonCriticalError",
    "Postponed",
    "QueueFullError",
    "RefusedError",
    "SettingError",
    "TaskFailedError",
    "TimeLimitError",
    "TooLargeError",
    "WarrenerError",
]


class WarrenerError(Exception):
    """The root of Warrener's errors. Its message is meant to be read without a traceback."""


class CriticalError(WarrenerError):
    """Something that the task needs is unavailable, so the task is retried until it succeeds.

    With `delay`, the next attempt comes no sooner than that many seconds from now.
    """

    delay: float = 0

    def __init__(self, *args: object, delay: float = 0) -> None:
        super().__init__(*args)
        self.delay = delay


class Postponed(CriticalError):
    """Not a failure: the task runs again in `delay` seconds, as the same attempt."""


class NonCriticalError(WarrenerError):
    """Trying again cannot help: the task goes to the stash at once."""


class InvalidTaskError(NonCriticalError):
    """A body is not JSON, is not of the worker's type, or is past a limit."""


class BrokerError(CriticalError):
    """The broker is unreachable or will not take a message now."""


class QueueFullError(BrokerError):
    """The broker refused a message, as it does when the queue is at its length limit."""


class RefusedError(NonCriticalError):
    """The broker will never take this message: its queue is forbidden, say."""


class TooLargeError(RefusedError):
    """The message is past the broker's limit on size."""


class TimeLimitError(WarrenerError, TimeoutError):
    """A handler was still running at its time limit."""


class CrashError(NonCriticalError):
    """A task keeps killing the process that handles it."""


class TaskFailedError(WarrenerError):
    """The task whose result was awaited has gone to the stash. The message is its reason."""


class SettingError(WarrenerError):
    """A setting is missing or wrong."""


class DefinitionError(WarrenerError):
    """A worker cannot be found, cannot be imported, or is declared wrongly."""
