"""One interface to deploy and run Camunda processes and Step Functions state machines."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

import msgspec

from warrener.env import Env
from warrener.errors import SettingError, WarrenerError

__all__ = [
    "Incident",
    "Instance",
    "Manager",
    "NotFoundError",
    "Process",
    "UnsupportedError",
    "open_manager",
]

State = Literal["running", "suspended", "completed", "failed", "cancelled"]
Variables = Mapping[str, Any]

# A manager is imported only when a URL names it.
_MANAGERS = {
    "camunda": "warrener.transports.camunda.manager:CamundaManager",
    "camundas": "warrener.transports.camunda.manager:CamundaManager",
    "stepfunctions": "warrener.transports.aws.stepfunctions.manager:StepFunctionsManager",
}


class NotFoundError(WarrenerError):
    """The engine has no such process, instance, task or incident."""


class UnsupportedError(WarrenerError):
    """This engine has no such operation."""


class Process(msgspec.Struct, frozen=True):
    """A deployed definition."""

    name: str
    """What `get` and `start` take: a BPMN process's key, or a state machine's name."""
    id: str
    """The engine's id for it: a definition id or an ARN."""
    version: int | None = None
    source: str | None = None
    """Its BPMN or States Language text. Only `get` fills it in."""


class Instance(msgspec.Struct, frozen=True):
    """One execution of a process."""

    id: str
    process: str
    state: State
    key: str | None = None
    """The `key` that was passed to `start`."""
    started: datetime | None = None
    output: Any = None
    """Its variables, or its final output. Only `instance` fills in this and `error`."""
    error: str | None = None


class Incident(msgspec.Struct, frozen=True):
    """A task that has run out of retries, and waits for a person."""

    id: str
    instance: str | None
    activity: str | None
    task: str | None
    message: str | None


class Manager(AbstractAsyncContextManager["Manager"]):
    """A client of one engine. The constructor takes `(url, env)`, and does not connect.

    Calls raise `NotFoundError`, `UnsupportedError`, `RefusedError` (the engine rejected the
    request), `BrokerError` (it is unreachable) or `SettingError`. Lists are fetched page by page.
    """

    system: ClassVar[str]
    """The engine's name in error messages."""

    @abstractmethod
    async def deploy(self, filename: str, source: str) -> list[Process]:
        """Create or update the processes in a file. An unchanged file changes nothing.

        Where the text holds no name, the process is named by `filename` up to its first dot.
        """

    @abstractmethod
    def processes(self) -> AsyncIterator[Process]:
        """List the latest version of each process."""

    @abstractmethod
    async def get(self, name: str, version: int | None = None) -> Process:
        """Return a process with its source. The default version is the latest."""

    @abstractmethod
    async def start(
        self,
        name: str,
        variables: Variables | None = None,
        *,
        key: str | None = None,
        version: int | None = None,
    ) -> Instance:
        """`key` is Camunda's business key, or the name of a Step Functions execution."""

    @abstractmethod
    def instances(self, name: str) -> AsyncIterator[Instance]:
        """The executions of a process, running or not, newest first."""

    @abstractmethod
    async def instance(self, id: str) -> Instance: ...

    @abstractmethod
    async def cancel(self, id: str) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    # Only some engines support the following.

    async def set_variables(self, id: str, variables: Variables) -> None:
        """Add to or replace the variables of a running instance."""
        raise self._unsupported("set the variables of a running instance")

    async def set_retries(self, task: str, retries: int) -> None:
        """Set how many more attempts a task gets."""
        raise self._unsupported("set a task's retries")

    async def publish(
        self,
        message: str,
        variables: Variables | None = None,
        *,
        key: str | None = None,
        instance: str | None = None,
        match: Variables | None = None,
    ) -> None:
        """Send a message to the instance that waits for it, or start an instance with it.

        `key`, `instance` and `match` (values of its variables) select the instance.
        """
        raise self._unsupported("take messages")

    def incidents(self, instance: str | None = None) -> AsyncIterator[Incident]:
        raise self._unsupported("raise incidents")

    async def resolve(self, incident: str, retries: int = 1) -> None:
        """Close an incident by giving its task more attempts."""
        raise self._unsupported("raise incidents")

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def _unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"{self.system} does not {what}")


def open_manager(url: str, env: Mapping[str, str] | None = None) -> Manager:
    """The URL is the one that the engine's workers have as SOURCE_URL."""
    url = url.strip()
    scheme, separator, _ = url.partition("://")
    if not separator or scheme.lower() not in _MANAGERS:
        known = ", ".join(f"{name}://" for name in _MANAGERS)
        raise SettingError(f"an engine's URL starts with one of {known}")
    settings = Env.load(Path.cwd()) if env is None else Env(env)
    manager: Manager = resolve_name(_MANAGERS[scheme.lower()])(url, settings)
    return manager
