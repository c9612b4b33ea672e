"""What the engine and the clients need to know of a workflow's class."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, TypeVar

from warrener._util.generics import payload_type_of
from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.protocol.queues import check_type
from warrener.worker import BaseWorker
from warrener.workflows.replay.execution import Execution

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
            return await own.run(decode(body))

        return Execution(code, id, token)

    @classmethod
    @cache
    def _input_decoder(cls) -> Callable[[bytes], T]:
        return payloads.Decoder(payload_type_of(cls, BaseWorkflow))


def type_of(worker: str | type[BaseWorker[Any]]) -> str:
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
