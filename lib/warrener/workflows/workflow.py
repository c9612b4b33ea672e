"""What a workflow's author subclasses."""

from __future__ import annotations

import asyncio
import builtins
import random
import uuid
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from warrener.errors import InvalidTaskError, WarrenerError
from warrener.operations import Operation
from warrener.protocol import binary, payloads
from warrener.protocol.message import check_id
from warrener.retry import RetryPolicy
from warrener.worker import Target
from warrener.workflows import events
from warrener.workflows.blobs import Packed, decode_value, pack
from warrener.workflows.definition import NO_INPUT, BaseWorkflow, check_limit, type_of
from warrener.workflows.replay.execution import ContinueAsNew, Execution, child_id, current
from warrener.workflows.replay.generators import is_collecting

# The runtime runs a workflow as a batch worker. Type checkers and editors are not shown that, so
# they offer none of a worker's options and methods.
if TYPE_CHECKING:
    from warrener.workflows.definition import BaseWorkflow as _Base
else:
    from warrener.workflows.worker import WorkflowWorker as _Base

T = TypeVar("T")
P = TypeVar("P")


class Workflow(_Base[T]):
    """An async function that outlives its process. `Workflow[T]` gets a validated `T`.

    `run` is replayed from the journal, so it must be deterministic. A step starts when it is
    called, before it is awaited, and `.cancel()` on its future cancels it.
    """

    def task(
        self,
        type: Target[P],
        payload: P = NO_INPUT,
        *,
        time_limit: float | None = None,
        retry: RetryPolicy | None = None,
        name: str | None = None,
        needs: Sequence[str] | None = None,
    ) -> asyncio.Future[Any]:
        """Run a task, and give its handler's result. Raises `StepFailedError` if it is stashed.

        `name` and `needs`, the names of the steps that it depends on, are only for display.
        """
        if not isinstance(retry, RetryPolicy | None):
            raise InvalidTaskError(f"retry must be RetryPolicy(...), not {retry!r:.80}")
        run = _execution()
        if isinstance(type, Operation):
            payload, type = _envelope(type, payload), type.queue
        task = type_of(type), pack(payload, run.blobs), check_limit(time_limit), retry
        labels = _check_name(name), None if needs is None else tuple(map(check_id, needs))
        return run.issue(events.RunTask(run.next_number(), *task, *labels), payload)

    def child(
        self,
        type: str | builtins.type[BaseWorkflow[P]],
        input: P = NO_INPUT,
        *,
        id: str | None = None,
        time_limit: float | None = None,
    ) -> asyncio.Future[Any]:
        """Run another workflow, and give its result. Raises `StepFailedError` if it has none."""
        run = _execution()
        type, packed, limit = type_of(type), pack(input, run.blobs), check_limit(time_limit)
        step = run.next_number()
        id = child_id(run.id, run.token, step) if id is None else check_id(id)
        return run.issue(events.RunChild(step, type, packed, id, limit), input)

    def sleep(self, seconds: float, *, name: str | None = None) -> asyncio.Future[None]:
        """A timer that waits in the broker. `asyncio.sleep` and `asyncio.timeout` use one too."""
        return _execution().timer(seconds, _check_name(name))

    def signal(self, name: str) -> asyncio.Future[Any]:
        """The value of the next signal of this name, which may have come already."""
        return _execution().signal(check_id(name))

    async def race(self, *contenders: Awaitable[Any]) -> tuple[int, Any]:
        """The index and the result of the first to finish. The others are cancelled."""
        futures = [asyncio.ensure_future(each) for each in contenders]
        winner = None
        try:
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            winner = next(each for each in futures if each.done())
            return futures.index(winner), winner.result()
        finally:
            for loser in reversed(futures):
                if loser is not winner and not loser.cancel():
                    _execution().put_back(loser)

    def continue_as_new(self, input: T = NO_INPUT) -> NoReturn:
        """Leave `run`, and begin it again with this input, the same id and an empty journal.

        Unread signals are kept. Tasks that are under way finish first.
        """
        _execution()
        raise ContinueAsNew(input)

    def now(self) -> datetime:
        """When the run's latest event happened."""
        return datetime.fromtimestamp(_execution().loop.now, UTC)

    def random(self) -> float:
        return float(self.record(random.random))

    def uuid(self) -> str:
        return str(self.record(uuid.uuid4))

    def record(self, make: Callable[[], Any]) -> Any:
        """Call a quick function once. Its value is kept as JSON, and given at every replay."""
        run, source = _execution(), getattr(make, "__qualname__", make.__class__.__name__)
        value = run.record(source, lambda: _small(make()), run.next_number())
        assert value is not None
        return decode_value(bytes(value.json))

    def version(self, change: str, newest: int = 1) -> int:
        """Gives `newest`, or 0 in a run that got past this point before the call was added."""
        return _execution().version(check_id(change), int(newest))

    @property
    def run_id(self) -> str:
        return _execution().id

    @property
    def replaying(self) -> bool:
        """True while the code repeats what it did before. Use it to avoid logging twice."""
        return _execution().replaying


def _small(value: Any) -> Packed:
    if (packed := pack(value, {})).blob:
        raise InvalidTaskError("record() takes small JSON; make this value in a step")
    return packed


def _envelope(operation: Operation[Any], payload: Any) -> Any:
    """An operation takes only JSON, in which bytes are base64."""
    envelope = {"operationName": operation.name, "payload": payload}
    is_binary = binary.is_in(binary.simplify(envelope))
    return decode_value(payloads.encode(envelope)) if is_binary else envelope


def _check_name(name: str | None) -> str | None:
    return None if name is None else check_id(name)


def _execution() -> Execution:
    if (execution := current.get()) is None:
        raise WarrenerError("this works only inside a workflow's `run`")
    if is_collecting():
        raise WarrenerError(
            "the garbage collector runs this code, at a time that would differ on replay; "
            "close the generator or object yourself"
        )
    return execution
