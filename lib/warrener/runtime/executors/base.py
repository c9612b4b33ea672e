"""The interface through which the dispatcher runs a handler."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any


class Executor(ABC):
    def __init__(self) -> None:
        self.unavailable_slots = 0
        """Slots that cannot run a task now, such as a child process that is starting."""
        self.on_available: set[Callable[[], None]] = set()
        """Called when such a slot can be used again."""

    @abstractmethod
    def run(self, work: Any) -> Awaitable[Any]:
        """Call the handler on a `Task`, or on a batch's list of them. Cancel this to end it."""

    async def start(self) -> None:
        return

    async def close(self) -> None:
        return
