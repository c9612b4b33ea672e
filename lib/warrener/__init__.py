"""RabbitMQ workers that lose no task."""

from warrener.client import BlockingClient, Client
from warrener.errors import (
    BrokerError,
    CriticalError,
    InvalidTaskError,
    NonCriticalError,
    SettingError,
    TaskFailedError,
    WarrenerError,
)
from warrener.operations import OperationsWorker, operation
from warrener.options import Cron, Every, RateLimit
from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Release, Retry, Stash
from warrener.retry import RetryPolicy
from warrener.task import Task
from warrener.worker import BatchWorker, Worker

__all__ = [
    "BatchWorker",
    "BlockingClient",
    "BrokerError",
    "Client",
    "CriticalError",
    "Cron",
    "Done",
    "Every",
    "InvalidTaskError",
    "Message",
    "NonCriticalError",
    "OperationsWorker",
    "RateLimit",
    "Release",
    "Retry",
    "RetryPolicy",
    "SettingError",
    "Stash",
    "Task",
    "TaskFailedError",
    "WarrenerError",
    "Worker",
    "operation",
]
