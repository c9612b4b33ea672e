"""What a worker's author subclasses."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Protocol,
    Self,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from warrener._util.generics import payload_type_of
from warrener.env import Env
from warrener.errors import CriticalError, NonCriticalError, Postponed, WarrenerError
from warrener.hooks import Hooks, Interceptor, LifecycleHooks
from warrener.log import get_logger
from warrener.protocol import payloads
from warrener.protocol.message import Message, check_delay
from warrener.protocol.outgoing import Address
from warrener.retry import RetryPolicy
from warrener.stores.blocking import Blocking
from warrener.stores.hints import (
    HandlesAny,
    HandlesAsync,
    HandlesBatchAny,
    HandlesBatchAsync,
    store_property,
)
from warrener.stores.resources import Resources
from warrener.task import NOTHING_TO_AWAIT, PendingPublish, Task, current

if TYPE_CHECKING:
    from redis.asyncio import Redis
    from structlog.typing import FilteringBoundLogger

    from warrener.cache import Cache
    from warrener.db import Mongo
    from warrener.options import RateLimit, Schedule

    class _IdOrPending(str, PendingPublish):
        """What `add_task` gives beside a `def handle`: an id there, and an awaitable in a hook."""


__all__ = ["BaseWorker", "BatchWorker", "Worker"]

T = TypeVar("T")
R = TypeVar("R")
P = TypeVar("P")

_RUNNER = "warrener.runtime.runner:WorkerRunner"  # The runtime imports this module.


class Runtime(Protocol):
    """What a started worker needs from the runtime that runs it."""

    loop: asyncio.AbstractEventLoop
    thread: int
    pid: int

    async def call(self, function: Callable[..., Any], /, *args: Any) -> Any: ...

    def add_task(
        self, to: Any, payload: Any, id: str | None, parent: Task[Any] | None, delay: float, /
    ) -> Awaitable[str]: ...

    async def stop(self) -> None: ...


class _Options(TypedDict, total=False):
    id: str | None
    parent: Task[Any] | None
    delay: float


class BaseWorker(LifecycleHooks, Generic[T]):
    """What a `Worker` and a `Workflow` share. `T` is the type of the payloads sent to it."""

    type: ClassVar[str]
    """Names its tasks, and its queue."""
    exchange: ClassVar[str | None] = None
    """A direct exchange that routes this type to the queue as well."""
    schedule: Schedule | None = None
    """`Cron(...)` or `Every(...)`: one task per tick, however many replicas run. Needs Redis."""
    defaults: ClassVar[Mapping[str, str]] = {}
    """Values for the settings that neither the environment nor a `.env` file sets."""

    _given_env: Mapping[str, str] | None = None
    _runtime: Runtime | None = None

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        """An `Env` replaces all settings. Any other mapping overrides only those that it has."""
        self._given_env = env

    @classmethod
    def queues(cls) -> list[str]:
        """The queues that it consumes."""
        return [cls.type]

    # What a worker is given

    @cached_property
    def env(self) -> Env:
        if isinstance(self._given_env, Env):
            return Env(self._given_env, self.defaults)
        source = getattr(inspect.getmodule(self.__class__), "__file__", None)
        folders = Path(source).parents if source else ()
        folder = next((each for each in folders if each.parent.name == "workers"), None)
        return Env({**Env.load(Path.cwd(), folder), **(self._given_env or {})}, self.defaults)

    @cached_property
    def logger(self) -> FilteringBoundLogger:
        return get_logger(worker=self.type)

    @store_property
    def db(self) -> Mongo:
        return self._for_this_thread(self._resources.db())

    @store_property
    def redis(self) -> Redis:
        return self._for_this_thread(self._resources.redis())

    @store_property
    def cache(self) -> Cache:
        return self._for_this_thread(self._resources.cache())

    # Running one from your own script

    async def start(self) -> None:
        """Wait for the broker, and return once the worker is consuming."""
        await resolve_name(_RUNNER)(self).start()

    async def stop(self) -> None:
        """Take no more tasks, and give running ones SHUTDOWN_TIMEOUT seconds to finish."""
        if self._runtime is not None:
            await self._runtime.stop()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.stop()

    @cached_property
    def _resources(self) -> Resources:
        return Resources(self.env, self.type)

    @classmethod
    def _check_definition(cls) -> None:
        """Lets one of Warrener's own subclasses refuse a class before it starts."""

    async def _open(self) -> None:
        """Set up one of Warrener's own subclasses. Users override `setup`, so it is separate."""

    def _started(self) -> Runtime:
        if self._runtime is None:
            raise WarrenerError("this needs a started worker; elsewhere use warrener.Client")
        return self._runtime

    def _for_this_thread(self, target: R) -> R:
        runtime = self._runtime
        if runtime is None or threading.get_ident() == runtime.thread:
            return target
        return cast("R", Blocking(target, runtime.loop, runtime.pid))


Target: TypeAlias = str | type[BaseWorker[T]] | Address[T]
"""A type, a worker's class or an operation. The last two check the payload before it is sent."""


class Worker(BaseWorker[T], Hooks[T]):
    """Handles the tasks of one `type`. `Worker[T]` gets each as a validated `T`."""

    simultaneous_tasks: ClassVar[int] = 1
    """How many handler calls run at once. SIMULTANEOUS_TASKS overrides it."""
    time_limit: ClassVar[float] = 600
    """Seconds for one handler call."""
    retry: ClassVar[RetryPolicy] = RetryPolicy()
    """For a handler that passes its time limit or raises an error that has no other policy."""
    retry_on: ClassVar[Mapping[Any, RetryPolicy]] = {}
    """Policies by class of error, such as a limit for `CriticalError`."""
    interceptors: Sequence[Interceptor] = ()
    """Wrap the handler; the first is outermost."""
    rate_limit: RateLimit | None = None
    """How often tasks may start, over all replicas. Needs Redis."""
    order_by: ClassVar[str | Callable[..., Any] | None] = None
    """A payload's field, or a method given the payload.
    Tasks with the same value run in the order they were queued. Needs MongoDB."""
    cpu_bound: ClassVar[bool] = False
    """Run the handler in child processes, where the time limit really ends it."""

    # What a worker defines

    def handle(self, task: T) -> object:
        """Do the task. `async def` runs on the event loop, and plain `def` in a thread."""
        raise NotImplementedError

    def decode(self, body: bytes) -> T:
        """The payload in a body. Override it for bodies that are not JSON."""
        return self._decoder(body)

    # What a handler may use

    @property
    def message(self) -> Message:
        """The message being handled: its `id`, `attempt` and `headers`."""
        return _current_task().message

    @property
    def context(self) -> Any:
        """What `make_context` made for the message being handled."""
        return _current_task().context

    @overload
    def add_task(  # type: ignore[misc]
        self: HandlesAny | HandlesBatchAny, type: Target[P], payload: P, **options: Unpack[_Options]
    ) -> _IdOrPending: ...

    @overload
    def add_task(  # type: ignore[misc]
        self: HandlesAsync | HandlesBatchAsync,
        type: Target[P],
        payload: P,
        **options: Unpack[_Options],
    ) -> PendingPublish: ...

    @overload
    def add_task(
        self, type: Target[P], payload: P, **options: Unpack[_Options]
    ) -> _IdOrPending: ...

    def add_task(
        self,
        type: Target[Any],
        payload: Any,
        *,
        id: str | None = None,
        parent: Task[Any] | None = None,
        delay: float = 0,
    ) -> Any:
        """Send a task, and give its id once the broker has confirmed it.

        Sending starts at once, so awaiting is optional. Either way, the parent is acknowledged
        only after the confirmation, and fails if there is none.
        """
        return self._for_this_thread(self._started().add_task)(type, payload, id, parent, delay)

    def requeue(self, delay: float = 1, *, task: Task[Any] | None = None) -> Awaitable[None]:
        """When the handler returns, run the task again in `delay` seconds. Costs no attempt."""
        return _fail(task, Postponed("the handler asked for it", delay=check_delay(delay)))

    def send_to_stash(
        self, reason: str = "the handler asked for it", *, task: Task[Any] | None = None
    ) -> Awaitable[None]:
        """When the handler returns, put the task in the stash."""
        return _fail(task, NonCriticalError(reason))

    @cached_property
    def _decoder(self) -> Callable[[bytes], T]:
        return payloads.Decoder(payload_type_of(self.__class__, Worker))


class BatchWorker(Worker[T]):
    """Handles all the tasks that have arrived, up to `batch_size`, in one call."""

    batch_size: ClassVar[int] = 100
    """The most tasks in one call. BATCH_SIZE overrides it."""

    def handle_batch(self, tasks: list[Task[T]]) -> object:
        """Do the tasks. `task.fail(error)` fails one alone.

        If this raises `CriticalError`, all are retried. After any other error the batch is
        halved and run again, until the task that causes the error is found.
        """
        raise NotImplementedError


def _current_task() -> Task[Any]:
    task = current.get()
    if not isinstance(task, Task):
        raise WarrenerError("there is no current task outside `handle`; in a batch, ask each task")
    return task


def _fail(task: Task[Any] | None, error: CriticalError | NonCriticalError) -> Awaitable[None]:
    (task or _current_task()).fail(error)
    return NOTHING_TO_AWAIT
