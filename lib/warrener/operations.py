"""Several named kinds of task on one worker and one queue."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar, get_type_hints

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.protocol.message import MAX_ID_LENGTH, Message
from warrener.protocol.outgoing import Address
from warrener.protocol.queues import check_type
from warrener.worker import Worker

__all__ = ["Operation", "OperationsWorker", "Request", "operation"]

T = TypeVar("T")


class _Envelope(msgspec.Struct, rename="camel", kw_only=True):
    task_id: str | None = None
    operation_name: str
    payload: msgspec.Raw = msgspec.Raw(b"null")


_decode_envelope: payloads.Decoder[_Envelope] = payloads.Decoder(_Envelope)


class Operation(Address[T]):
    """Read from the class, it is a target for `submit`. Read from an instance, it is the method."""

    def __init__(
        self,
        method: Callable[[Any, T], Any],
        name: str | None,
        queue: str | None,
        validate: Callable[[T], Awaitable[None]] | None,
    ) -> None:
        self.method = method
        self.name = name or method.__name__
        self.validate = validate
        self._own_queue = queue and check_type(queue)

    def __get__(self, instance: object, owner: type[Worker[Any]]) -> Self:
        if instance is not None:
            return self.method.__get__(instance)  # type: ignore[no-any-return]
        address = copy.copy(self)
        address.worker, address.queue = owner, self._own_queue or getattr(owner, "type", "")
        return address

    def wrap(self, body: bytes, id: str) -> bytes:
        envelope = _Envelope(task_id=id, operation_name=self.name, payload=msgspec.Raw(body))
        return payloads.encode(envelope)

    def make_decoder(self) -> payloads.Decoder[T]:
        _self, payload, *_ = inspect.signature(self.method).parameters
        hints = get_type_hints(self.method, include_extras=True)
        return payloads.Decoder(hints.get(payload, Any))


def operation(
    name: str | None = None,
    *,
    queue: str | None = None,
    validate: Callable[[Any], Awaitable[None]] | None = None,
) -> Callable[[Callable[[Any, T], Any]], Operation[T]]:
    """Mark a method of an `OperationsWorker`. Its annotation is its payload's type."""
    if callable(name):
        raise TypeError("write @operation(), with the brackets")
    return lambda method: Operation(method, name, queue, validate)


class Request(msgspec.Struct, frozen=True):
    operation: str
    payload: Any


class OperationsWorker(Worker[Request]):
    """Takes bodies of the form `{taskId, operationName, payload}`."""

    operations: ClassVar[dict[str, Operation[Any]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        members = (getattr(cls, name, None) for name in dir(cls))
        found = [member for member in members if isinstance(member, Operation)]
        cls.operations = {each.name: each for each in found}
        if len(cls.operations) < len(found):
            raise TypeError(f"two operations of {cls.__name__} have the same name")

    @classmethod
    def queues(cls) -> list[str]:
        return list(dict.fromkeys([cls.type, *(each.queue for each in cls.operations.values())]))

    def identify(self, message: Message) -> Message:
        """Take the id from the body, for producers that send no id header."""
        if message.id is not None:
            return message
        try:
            id = _decode_envelope(message.body).task_id
        except InvalidTaskError:
            return message  # `decode` will say what is wrong
        return msgspec.structs.replace(message, id=id[:MAX_ID_LENGTH] if id else None)

    async def validate(self, task: Request) -> None:
        if check := self.operations[task.operation].validate:
            await check(task.payload)

    async def handle(self, task: Request) -> Any:
        method = self.operations[task.operation].method.__get__(self)
        return await self._started().call(method, task.payload)

    @cached_property
    def _decoder(self) -> Callable[[bytes], Request]:
        decoders = {name: each.make_decoder() for name, each in self.operations.items()}

        def decode(body: bytes) -> Request:
            envelope = _decode_envelope(body)
            if (name := envelope.operation_name) not in decoders:
                known = ", ".join(decoders)
                raise InvalidTaskError(f"there is no operation {name!r:.80}; there are: {known}")
            return Request(name, decoders[name](bytes(envelope.payload)))

        return decode
