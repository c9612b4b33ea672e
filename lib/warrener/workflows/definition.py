"""What the engine and the clients need to know of a workflow's class."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, TypeVar

import msgspec

from warrener._util.generics import payload_type_of
from warrener.errors import InvalidTaskError
from warrener.protocol import binary, payloads
from warrener.protocol.queues import check_type
from warrener.worker import BaseWorker, Target
from warrener.workflows.blobs import Packed, body_of, decode_value, pack
from warrener.workflows.replay.defaults import defaults_taken, fill_in
from warrener.workflows.replay.execution import Execution, current
from warrener.workflows.replay.guard import Guard
from warrener.workflows.replay.values import INPUT

T = TypeVar("T")

NO_INPUT: Any = None  # typed so that it can be the default of a generic parameter
_MAX_TIME_LIMIT = 100 * 365 * 86400


class BaseWorkflow(BaseWorker[T]):
    run_time_limit: ClassVar[float | None] = None
    """Seconds for a whole run, unless its start says otherwise."""
    retention: ClassVar[float] = 30 * 86400
    """Seconds for which a finished run is kept, unless WORKFLOW_RETENTION says otherwise."""

    async def run(self, input: T, /) -> Any:
        raise NotImplementedError

    def _new_execution(self, id: str, token: str) -> Execution:
        """Prepare the code of one run, which gets its own shallow copy of `self`."""
        own, decode = copy.copy(self), self._input_decoder()

        async def code(body: bytes) -> Any:
            input = decode(body) if self._takes_any() else _with_same_defaults(body, decode)
            return await own.run(input)

        return Execution(code, id, token, Guard(self.run.__code__))

    @classmethod
    @cache
    def _input_decoder(cls) -> Callable[[bytes], T]:
        return payloads.Decoder(payload_type_of(cls, BaseWorkflow))

    @classmethod
    @cache
    def _takes_any(cls) -> bool:
        return payload_type_of(cls, BaseWorkflow) is Any


def _with_same_defaults(body: bytes, decode: Callable[[bytes], T]) -> T:
    """Decode a run's input. Each default that it takes is recorded, and given at every replay."""
    run = current.get()
    assert run is not None

    def with_defaults(defaults: Packed) -> bytes:
        filled = fill_in(decode_value(body), decode_value(bytes(defaults.json)))
        if type(body) is binary.Binary:
            return binary.Binary(binary.encode(binary.simplify(filled)))
        return payloads.encode(filled)

    def new_defaults() -> Packed | None:
        if not (taken := list(defaults_taken(decode_value(body), decode(body), []))):
            return None
        defaults = Packed(msgspec.Raw(payloads.encode(taken)))
        try:
            decode(with_defaults(defaults))
        except InvalidTaskError:  # A default need not be valid, as in `count: int = None`.
            return None
        return defaults

    while defaults := run.record(INPUT, new_defaults, 0):
        body = with_defaults(defaults)
    return decode(body)


def check_input(workflow: type[BaseWorkflow[Any]], input: Any) -> None:
    """Raise `InvalidTaskError` unless the workflow can decode this input."""
    if not (isinstance(workflow, type) and issubclass(workflow, BaseWorkflow)):
        raise InvalidTaskError(f"name a type or a workflow's class, not {workflow!r:.80}")
    if not workflow._takes_any():
        packed = pack(input, contents := dict[str, bytes]())
        key = packed.blob
        workflow._input_decoder()(body_of(key, contents[key]) if key else bytes(packed.json))


def type_of(worker: Target[Any]) -> str:
    type = getattr(worker, "type", worker)
    if not isinstance(type, str):
        raise InvalidTaskError(f"name a type or a worker's class, not {worker!r:.80}")
    return check_type(type)


def check_limit(seconds: float | None) -> float | None:
    if seconds is None:
        return None
    if not (isinstance(seconds, int | float) and 0 < seconds <= _MAX_TIME_LIMIT):
        raise InvalidTaskError(f"a time limit is above 0 seconds, up to 100 years, not {seconds!r}")
    return float(seconds)
