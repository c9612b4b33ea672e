"""A task while it is handled: its payload, what it has sent, and whether it has failed."""

import asyncio
from collections.abc import Coroutine, Generator, Sequence
from contextvars import ContextVar
from functools import cached_property
from hashlib import blake2b
from typing import Any, Generic, TypeVar

from warrener.masking import Secrets
from warrener.protocol.display import secrets_of
from warrener.protocol.message import Message, new_id

__all__ = ["Task"]

T = TypeVar("T")


class PublishScope:
    """Tracks what one task or batch publishes, so that its ack can wait for the confirmations."""

    error: BaseException | None = None
    unconfirmed: list[asyncio.Task[BaseException | None]] | None = None
    threads: list[Any] | None = None
    """The runtime's jobs for it, which must have ended before it is retried."""
    subprocesses: Sequence[asyncio.SubprocessTransport] = ()
    tasks: "Sequence[Task[Any]]" = ()
    """The tasks of a batch."""

    @cached_property
    def _secrets(self) -> Secrets:
        return secrets_of(
            task.message for task in ([self] if isinstance(self, Task) else self.tasks)
        )

    def fail(self, error: BaseException) -> None:
        """Fail as if the handler had raised `error`. Only the first failure counts."""
        if self.error is None:
            self.error = error

    def send(self, id: str, publish: Coroutine[Any, Any, None]) -> "PendingPublish":
        publishing = asyncio.create_task(self._record_failure(publish))
        if self.unconfirmed is None:
            self.unconfirmed = []
        self.unconfirmed.append(publishing)
        return PendingPublish(id, publishing)

    async def confirmed(self) -> None:
        while self.unconfirmed:
            await self.unconfirmed.pop()

    async def _record_failure(self, publish: Coroutine[Any, Any, None]) -> BaseException | None:
        try:
            await publish
        except Exception as error:
            self.fail(error)
            return error
        return None


class Task(PublishScope, Generic[T]):
    """A task as a batch handler or an interceptor sees it."""

    value: Any = None
    """In a batch, set this to give a result to a caller who awaits one."""
    context: Any = None
    """What the worker's `make_context` made for it."""
    _siblings: dict[bytes, int] | None = None

    def __init__(self, payload: T, message: Message) -> None:
        self.payload = payload
        self.message = message

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    @property
    def id(self) -> str | None:
        return self.message.id

    def child_id(self, type: str, body: bytes) -> str:
        """Derive an id that is the same on every attempt, in whatever order children are sent."""
        if self.message.id is None:
            return new_id()
        digest = blake2b(f"{self.message.id}\0{type}\0".encode(), digest_size=16)
        digest.update(body)
        if self._siblings is None:
            self._siblings = {}
        fingerprint = digest.digest()
        rank = self._siblings[fingerprint] = self._siblings.get(fingerprint, 0) + 1
        digest.update(b"\0%d" % rank)
        return digest.hexdigest()


class PendingPublish(Coroutine[Any, Any, str]):
    """A publish that has started. Awaiting it is optional, and gives the confirmed task's id."""

    _awaiting: Generator[Any, Any, str] | None = None

    def __init__(self, id: str, publishing: asyncio.Task[BaseException | None]) -> None:
        self._id = id
        self._publishing = publishing

    def __await__(self) -> Generator[Any, Any, str]:
        error = yield from asyncio.shield(self._publishing).__await__()
        if error is not None:
            raise error
        return self._id

    # These methods make it a coroutine, which `asyncio.create_task` requires.
    def send(self, value: Any) -> Any:
        return self._generator().send(value)

    def throw(self, *error: Any) -> Any:
        return self._generator().throw(*error)

    def close(self) -> None:
        self._generator().close()

    def _generator(self) -> Generator[Any, Any, str]:
        self._awaiting = self._awaiting or self.__await__()
        return self._awaiting


class _NothingToAwait:
    """Returned by calls that act at once, so that they work with or without `await`."""

    def __await__(self) -> Generator[Any, Any, None]:
        yield from ()


NOTHING_TO_AWAIT = _NothingToAwait()

current: ContextVar[PublishScope | None] = ContextVar("warrener_current", default=None)
"""The task, or the batch, whose handler is running here."""


def current_secrets() -> Secrets | None:
    """Return what is masked in the payload of the current task, or of the current batch."""
    scope = current.get()
    return scope._secrets if isinstance(scope, PublishScope) else None
