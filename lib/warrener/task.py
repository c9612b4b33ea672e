"""A task while it is handled: its payload, what it has sent, and whether it has failed."""

import asyncio
from collections.abc import Coroutine, Generator
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any, Generic, TypeVar

from warrener.protocol.message import Message, new_id

T = TypeVar("T")


class Sender:
    """A task or a batch, which is not done until the broker has confirmed all that it sent."""

    error: BaseException | None = None
    unconfirmed: list[asyncio.Task[BaseException | None]] | None = None

    def fail(self, error: BaseException) -> None:
        """Settle this as if its handler had raised `error`. The first failure stands."""
        if self.error is None:
            self.error = error

    def send(self, id: str, publish: Coroutine[Any, Any, None]) -> "Sending":
        publishing = asyncio.create_task(self._fail_unless(publish))
        if self.unconfirmed is None:
            self.unconfirmed = []
        self.unconfirmed.append(publishing)
        return Sending(id, publishing)

    async def confirmed(self) -> None:
        while self.unconfirmed:
            await self.unconfirmed.pop()

    async def _fail_unless(self, publish: Coroutine[Any, Any, None]) -> BaseException | None:
        try:
            await publish
        except Exception as error:
            self.fail(error)
            return error
        return None


class Task(Sender, Generic[T]):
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
        """The same whenever this task runs again, in whatever order it sends its children."""
        if self.message.id is None:
            return new_id()
        digest = blake2b(f"{self.message.id}\0{type}\0".encode(), digest_size=16)
        digest.update(body)
        if self._siblings is None:
            self._siblings = {}
        twins = digest.digest()
        rank = self._siblings[twins] = self._siblings.get(twins, 0) + 1
        digest.update(b"\0%d" % rank)
        return digest.hexdigest()


class Sending(Coroutine[Any, Any, str]):
    """A task already on its way. Awaiting is optional, and gives its id once it is confirmed."""

    _waiting: Generator[Any, Any, str] | None = None

    def __init__(self, id: str, publishing: asyncio.Task[BaseException | None]) -> None:
        self._id = id
        self._publishing = publishing

    def __await__(self) -> Generator[Any, Any, str]:
        error = yield from asyncio.shield(self._publishing).__await__()
        if error is not None:
            raise error
        return self._id

    # With these it can be handed to `create_task`, as any other async call can.
    def send(self, value: Any) -> Any:
        return self._steps().send(value)

    def throw(self, *error: Any) -> Any:
        return self._steps().throw(*error)

    def close(self) -> None:
        self._steps().close()

    def _steps(self) -> Generator[Any, Any, str]:
        self._waiting = self._waiting or self.__await__()
        return self._waiting


class _NothingToAwait:
    """Returned by calls that act at once, so that they work with or without `await`."""

    def __await__(self) -> Generator[Any, Any, None]:
        yield from ()


NOTHING_TO_AWAIT = _NothingToAwait()

current: ContextVar[Sender | None] = ContextVar("warrener_current", default=None)
"""The task, or the batch, whose handler is running here."""
