"""A task on its way out, from a client or from a worker: addressed, encoded and checked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from warrener import tracing
from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.protocol.message import Message
from warrener.protocol.queues import check_type

if TYPE_CHECKING:
    from warrener.transports import Transport
    from warrener.worker import BaseWorker, Worker

T = TypeVar("T")


class Address(ABC, Generic[T]):
    """Something other than a type or a worker's class that tasks can be sent to."""

    queue: str
    worker: type[Worker[Any]]

    @abstractmethod
    def envelop(self, body: bytes, id: str) -> bytes: ...


class Outgoing:
    __slots__ = ("_receiver", "message", "queue")

    def __init__(
        self,
        to: str | type[BaseWorker[Any]] | Address[Any],
        payload: Any,
        make_id: Callable[[str, bytes], str],
        headers: Mapping[str, Any] = {},
    ) -> None:
        body = payloads.encode(payload)
        self._receiver: Worker[Any] | None = None
        if isinstance(to, str):
            self.queue = check_type(to)
            id = make_id(to, body)
        elif isinstance(to, Address):
            self.queue, self._receiver = to.queue, _stand_in(to.worker)
            id = make_id(to.queue, to.envelop(body, ""))
            body = to.envelop(body, id)
        elif isinstance(to, type) and hasattr(to, "type"):
            self.queue, self._receiver = check_type(to.type), _stand_in(to)
            id = make_id(to.type, body)
        else:
            raise InvalidTaskError(f"send to a type, a worker's class or an operation, not {to!r}")
        self.message = Message(body, id, headers)

    @property
    def id(self) -> str:
        assert self.message.id is not None
        return self.message.id

    async def check(self) -> None:
        """Judge the body as its worker will."""
        if self._receiver is not None:
            await validate(self._receiver, self._receiver.decode(self.message.body))

    async def publish(self, transport: Transport, delay: float) -> None:
        if not tracing.is_on():
            return await transport.publish(self.queue, self.message, delay)
        with tracing.sending(transport.system, self.queue, self.message) as traced:
            await transport.publish(self.queue, traced, delay)


async def validate(worker: Worker[T], payload: T) -> None:
    try:
        if (checking := worker.validate(payload)) is not None:  # it may be a plain `def`
            await checking
    except ValueError as error:
        raise InvalidTaskError(f"the task is not valid: {error}") from error


_stand_ins: dict[object, Worker[Any]] = {}


def _stand_in(worker: Any) -> Worker[Any]:
    """Enough of a worker to decode and validate. Its `__init__` may do far more, so is skipped."""
    if worker not in _stand_ins:
        _stand_ins[worker] = worker.__new__(worker)
    return _stand_ins[worker]
