"""RabbitMQ workers that lose no task."""

from warrener.client import BlockingClient, Client
from warrener.errors import (
    BrokerError,
    CrashError,
    CriticalError,
    DefinitionError,
    InvalidTaskError,
    NonCriticalError,
    Postponed,
    QueueFullError,
    RefusedError,
    SettingError,
    TaskFailedError,
    TimeLimitError,
    TooLargeError,
    WarrenerError,
)
from warrener.operations import OperationsWorker, operation
from warrener.options import Cron, Every, RateLimit
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Release, Retry, Stash
from warrener.retry import RetryPolicy
from warrener.task import Task
from warrener.worker import BatchWorker, Worker

__all__ = [
    "BatchWorker",
    "BlockingClient",
    "BrokerError",
    "Client",
    "CrashError",
    "CriticalError",
    "Cron",
    "DefinitionError",
    "Done",
    "Every",
    "InvalidTaskError",
    "Message",
    "NonCriticalError",
    "OperationsWorker",
    "Outcome",
    "Postponed",
    "QueueFullError",
    "RateLimit",
    "RefusedError",
    "Release",
    "Retry",
    "RetryPolicy",
    "SettingError",
    "Stash",
    "Task",
    "TaskFailedError",
    "TimeLimitError",
    "TooLargeError",
    "WarrenerError",
    "Worker",
    "operation",
]
