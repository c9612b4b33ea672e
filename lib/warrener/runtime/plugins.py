"""Plugins: features outside the runtime that take part in running some tasks.

A task names its plugin by carrying a header. A plugin is imported when the first such task
arrives, so a worker that never gets one pays nothing for it.
"""

from abc import ABC, abstractmethod
from pkgutil import resolve_name

from warrener.protocol.message import Message
from warrener.protocol.outcome import Done, Outcome, Stash
from warrener.runtime.call import Call
from warrener.runtime.context import WorkerContext

_PLUGINS = {"warrener-step-of": "warrener.workflows.steps.plugin:StepPlugin"}


class Plugin(ABC):
    """Made with the worker's `WorkerContext`."""

    @abstractmethod
    async def run(self, call: Call) -> list[Outcome]:
        """Wrap `call.run`, for a call in which at least one task has the plugin's header."""

    @abstractmethod
    def is_reference(self, message: Message) -> bool:
        """Whether the task's body is stored elsewhere."""

    @abstractmethod
    async def fetch(self, message: Message) -> Message:
        """Return a reference with its body. Raises `NonCriticalError` if that is gone."""

    @abstractmethod
    async def reply(self, message: Message, outcome: Done | Stash) -> Message:
        """The message that tells the task's sender of its outcome."""

    @abstractmethod
    async def close(self) -> None: ...


class Plugins:
    """The plugins that one worker has loaded."""

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._loaded: dict[str, Plugin] = {}

    def find(self, message: Message) -> Plugin | None:
        for header, path in _PLUGINS.items():
            if header in message.headers:
                if header not in self._loaded:
                    self._loaded[header] = resolve_name(path)(self._context)
                return self._loaded[header]
        return None

    async def close(self) -> None:
        for plugin in self._loaded.values():
            await plugin.close()
