"""The hooks that a worker may override. A hook that is not overridden costs nothing per task."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome

__all__ = ["Hooks", "Interceptor"]

T = TypeVar("T")

Interceptor = Callable[[Any, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""`async def intercept(task, proceed)`: gets the `Task`, or a batch's list of them."""


class LifecycleHooks:
    """Called as a worker starts and stops."""

    async def setup(self) -> None:
        """Runs before the first task. It is tried again while a store is down."""

    async def teardown(self) -> None:
        """Runs after the last task."""

    async def on_starting(self) -> None:
        """Runs before `setup`."""

    async def on_stopping(self) -> None:
        """Runs before the worker waits for its running tasks to finish."""

    async def on_stopped(self) -> None:
        """Runs after `teardown`."""


class Hooks(LifecycleHooks, Generic[T]):
    """Called for each task."""

    # Before the handler. An error in one of these fails the task.

    def identify(self, message: Message) -> Message:
        """Return the message with its id set, for producers that put the id somewhere else."""
        return message

    async def validate(self, task: T) -> None:
        """Raise `ValueError` to refuse a payload. Runs in the sender too, so use no store."""

    async def make_context(self, message: Message) -> Any:
        """What this returns is `self.context` while the message is handled."""

    async def on_message(self, message: Message) -> None:
        """The handler is about to get this message."""

    # After it

    async def on_success(self, message: Message, value: Any) -> Done | None:
        """Return `Done(other_value)`, or raise as a handler would. None changes nothing."""
        return None

    async def on_failure(self, message: Message, error: BaseException) -> Done | None:
        """Return `Done()` to count it as done, or raise another error. None changes nothing."""
        return None

    async def on_handled(self, message: Message, outcome: Outcome) -> None:
        """Runs after the task is acknowledged, retried or stashed. An error here is only logged."""


def overrides(worker: Hooks[Any], *hooks: str) -> bool:
    return any(
        getattr(getattr(worker, h), "__func__", None) is not getattr(Hooks, h) for h in hooks
    )
