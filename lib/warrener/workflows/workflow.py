"""What a workflow's author subclasses."""

from __future__ import annotations

import asyncio
import builtins
import copy
import inspect
import random
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from warrener._util.generics import payload_type_of
from warrener.errors import DefinitionError, InvalidTaskError, SettingError, WarrenerError
from warrener.protocol import payloads
from warrener.protocol.message import check_id
from warrener.protocol.queues import check_type
from warrener.retry import RetryPolicy
from warrener.runtime.failures import is_critical
from warrener.task import Task
from warrener.transports import Transport
from warrener.worker import BatchWorker, Worker
from warrener.workflows import events
from warrener.workflows.blobs import pack
from warrener.workflows.errors import UnknownRunError
from warrener.workflows.loop import no_io
from warrener.workflows.replay import Execution, child_id, current

if TYPE_CHECKING:
    from warrener.runtime.context import WorkerContext
    from warrener.transports.aws.swf import Swf
    from warrener.workflows.engine import Engine
    from warrener.workflows.swf.decider import Decider

T = TypeVar("T")
R = TypeVar("R")

_LONGEST_LIMIT = 100 * 365 * 86400


class Workflow(BatchWorker[Any], Generic[T]):
    """An async function that outlives its process. `Workflow[T]` gets a validated `T`.

    `run` is replayed from the journal, so it must do the same whenever it is given the same.
    """

    run_time_limit: ClassVar[float | None] = None
    """Seconds for a whole run, unless its start says otherwise."""
    retention: ClassVar[float] = 30 * 86400
    """Seconds for which a finished run is kept, unless WORKFLOW_RETENTION says otherwise."""

    batch_size = 500
    simultaneous_tasks = 2
    retry_on: ClassVar[Mapping[Any, RetryPolicy]] = {UnknownRunError: RetryPolicy(attempts=12)}

    _engine: Engine | Decider | None = None

    async def run(self, input: T, /) -> Any:
        raise NotImplementedError

    # What `run` may use. A step is under way before it is awaited, and `.cancel()` withdraws it.

    def task(
        self,
        type: str | builtins.type[Worker[Any]],
        payload: Any = None,
        *,
        time_limit: float | None = None,
        retry: RetryPolicy | None = None,
        name: str | None = None,
        needs: Sequence[str] | None = None,
    ) -> asyncio.Future[Any]:
        """What that worker's handler returns. Raises `StepFailedError` if it fails for good.

        `name` and `needs`, the names of the steps that it depends on, are only for display.
        """
        if not isinstance(retry, RetryPolicy | None):
            raise InvalidTaskError(f"retry must be RetryPolicy(...), not {retry!r:.80}")
        run = _execution()
        what = type_of(type), pack(payload, run.blobs), check_limit(time_limit), retry
        shown = _check_name(name), None if needs is None else tuple(map(check_id, needs))
        return run.issue(events.RunTask(run.number(), *what, *shown))

    def child(
        self,
        type: str | builtins.type[Workflow[Any]],
        input: Any = None,
        *,
        id: str | None = None,
        time_limit: float | None = None,
    ) -> asyncio.Future[Any]:
        """The result of another workflow. Raises `StepFailedError` unless that completes."""
        run = _execution()
        what, limit = (type_of(type), pack(input, run.blobs)), check_limit(time_limit)
        step = run.number()
        id = child_id(run.id, run.token, step) if id is None else check_id(id)
        return run.issue(events.RunChild(step, *what, id, limit))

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

    def now(self) -> datetime:
        """When the run's latest event was recorded."""
        return datetime.fromtimestamp(_execution().loop.now, UTC)

    def random(self) -> float:
        return float(self.record(random.random))

    def uuid(self) -> str:
        return str(self.record(uuid.uuid4))

    def record(self, make: Callable[[], Any]) -> Any:
        """Call a quick function once. Its value is kept as JSON, and given at every replay."""
        return _execution().record(make)

    def version(self, change: str, newest: int = 1) -> int:
        """`newest` for a run that gets here now; 0 for one that passed before this call existed."""
        return _execution().version(check_id(change), int(newest))

    @property
    def run_id(self) -> str:
        return _execution().id

    @property
    def replaying(self) -> bool:
        """This part has been run before; there is no need to log it again."""
        return _execution().replaying

    # How it is run

    def execution(self, id: str, token: str) -> Execution:
        """The code of one run, not yet started. It has its own copy of `self`."""
        own, read_input = copy.copy(self), self._read_input

        async def code(body: bytes) -> Any:
            return await own.run(read_input(body))

        return Execution(code, id, token)

    def decode(self, body: bytes) -> Any:
        """Left to the engine: most bodies are news for a run, and not its input."""
        return body

    async def handle_batch(self, tasks: list[Task[Any]]) -> None:
        assert self._engine is not None
        await self._engine.handle(tasks)

    async def _open(self) -> None:
        self._check_definition()
        host = cast("WorkerContext", self._started())
        host._to_undo.callback(setattr, self, "_engine", None)
        if host.source.system == "aws_swf":  # by name, so that nothing else needs the AWS extra
            from warrener.workflows.swf.decider import Decider

            self._engine = Decider(self, cast("Swf", host.source))
            return
        if self.env.get("SOURCE_URL") and not isinstance(host.source, Transport):
            raise SettingError(
                f"a workflow cannot run on {host.source.system}, which would not bring it its "
                "steps' results. Give it no SOURCE_URL, or an swf:// one."
            )

        from warrener.workflows.engine import Engine

        self._engine = engine = Engine(self, host.transport)
        host._to_undo.push_async_callback(engine.close)
        await host.retry_forever("open the journal", engine.journal.create_indexes, is_critical)

    def _check_definition(self) -> None:
        name = builtins.type(self).__name__
        if builtins.type(self).run is Workflow.run or not inspect.iscoroutinefunction(self.run):
            raise DefinitionError(f"{name} needs a method `async def run(self, input)`")
        try:
            check_limit(self.run_time_limit)
            self._read_input  # noqa: B018 - made now, so that a bad type fails here and not per run
        except (InvalidTaskError, TypeError, NameError) as error:
            raise DefinitionError(f"{name} is declared wrongly: {error}") from None

    @cached_property
    def _read_input(self) -> Callable[[bytes], T]:
        return payloads.Decoder(payload_type_of(self.__class__, Workflow))

    def _for_this_thread(self, target: R) -> R:
        if current.get() is not None:
            raise no_io()
        return super()._for_this_thread(target)


def type_of(worker: str | type[Worker[Any]]) -> str:
    type = getattr(worker, "type", worker)
    if not isinstance(type, str):
        raise InvalidTaskError(f"name a type or a worker's class, not {worker!r:.80}")
    return check_type(type)


def check_limit(seconds: float | None) -> float | None:
    if seconds is None:
        return None
    if not (isinstance(seconds, int | float) and 0 < seconds <= _LONGEST_LIMIT):
        raise InvalidTaskError(f"a time limit is above 0 seconds, up to 100 years, not {seconds!r}")
    return float(seconds)


def _check_name(name: str | None) -> str | None:
    return None if name is None else check_id(name)


def _execution() -> Execution:
    if (execution := current.get()) is None:
        raise WarrenerError("this works only inside a workflow's `run`")
    return execution
