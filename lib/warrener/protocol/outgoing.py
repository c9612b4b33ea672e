"""A task on its way out, from a client or from a worker: addressed, encoded and checked."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads, tracing
from warrener.protocol.message import Message
from warrener.protocol.queues import check_type

T = TypeVar("T")


class Receiver(Protocol):
    """The part of a worker that a sender uses to check a payload."""

    type: ClassVar[str]

    def decode(self, body: bytes) -> Any: ...

    async def validate(self, task: Any) -> None: ...


class Publisher(Protocol):
    """The part of a transport that sends."""

    @property
    def system(self) -> str: ...

    async def publish(self, queue: str, message: Message, delay: float = 0) -> None: ...


class Address(ABC, Generic[T]):
    """A target within a worker, such as an operation. It wraps each body in an envelope."""

    queue: str
    worker: type[Any]

    @abstractmethod
    def wrap(self, body: bytes, id: str) -> bytes: ...


class Outgoing:
    __slots__ = ("_receiver", "message", "queue")

    def __init__(
        self,
        to: str | type[Any] | Address[Any],
        payload: Any,
        make_id: Callable[[str, bytes], str],
        headers: Mapping[str, Any] = {},
    ) -> None:
        body = payloads.encode(payload)
        self._receiver: Receiver | None = None
        if isinstance(to, str):
            self.queue = check_type(to)
            id = make_id(to, body)
        elif isinstance(to, Address):
            self.queue, self._receiver = to.queue, _uninitialized(to.worker)
            id = make_id(to.queue, to.wrap(body, ""))
            body = to.wrap(body, id)
        elif isinstance(to, type) and hasattr(to, "type"):
            self.queue, self._receiver = check_type(to.type), _uninitialized(to)
            id = make_id(to.type, body)
        else:
            raise InvalidTaskError(f"send to a type, a worker's class or an operation, not {to!r}")
        self.message = Message(body, id, headers)

    @property
    def id(self) -> str:
        assert self.message.id is not None
        return self.message.id

    async def check(self) -> None:
        """Decode and validate the body as its worker will."""
        if self._receiver is not None:
            await validate(self._receiver, self._receiver.decode(self.message.body))

    async def publish(self, transport: Publisher, delay: float) -> None:
        if not tracing.is_on():
            return await transport.publish(self.queue, self.message, delay)
        with tracing.sending(transport.system, self.queue, self.message) as traced:
            await transport.publish(self.queue, traced, delay)


async def validate(worker: Receiver, payload: Any) -> None:
    try:
        if (checking := worker.validate(payload)) is not None:  # It may be a plain `def`.
            await checking
    except ValueError as error:
        raise InvalidTaskError(f"the task is not valid: {error}") from error


_receivers: dict[object, Receiver] = {}


def _uninitialized(worker: type[Receiver]) -> Receiver:
    """Return an instance that can decode and validate. `__init__` may have side effects."""
    if worker not in _receivers:
        _receivers[worker] = worker.__new__(worker)
    return _receivers[worker]
