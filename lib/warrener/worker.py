"""What a worker's author subclasses."""

from __future__ import annotations

import builtins
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

from warrener._util.generics import payload_type_of
from warrener.env import Env
from warrener.errors import CriticalError, NonCriticalError, Postponed, WarrenerError
from warrener.hooks import Hooks, Interceptor, LifecycleHooks
from warrener.log import get_logger
from warrener.protocol import payloads
from warrener.protocol.message import Message, check_delay
from warrener.retry import RetryPolicy
from warrener.stores.blocking import Blocking
from warrener.stores.resources import Resources
from warrener.task import NOTHING_TO_AWAIT, Task, current

if TYPE_CHECKING:
    from redis.asyncio import Redis
    from structlog.typing import FilteringBoundLogger

    from warrener.cache import Cache
    from warrener.db import Mongo
    from warrener.options import RateLimit, Schedule
    from warrener.protocol.outgoing import Address
    from warrener.runtime.context import WorkerContext

T = TypeVar("T")
R = TypeVar("R")


class BaseWorker(LifecycleHooks, Generic[T]):
    """What a `Worker` and a `Workflow` share. `T` is the type of the payloads sent to it."""

    type: ClassVar[str]
    """Names its tasks, and its queue."""
    exchange: ClassVar[str | None] = None
    """A direct exchange that routes this type to the queue as well."""
    schedule: Schedule | None = None
    """`Cron(...)` or `Every(...)`: one task per tick, however many replicas run. Needs Redis."""
    defaults: ClassVar[Mapping[str, str]] = {}
    """The lowest layer of `self.env`."""

    _given_env: Mapping[str, str] | None = None
    _runtime: WorkerContext | None = None

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        """An `Env` stands for all the settings; any other mapping goes on top of the usual ones."""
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

    @property
    def db(self) -> Mongo:
        return self._for_this_thread(self._resources.db())

    @property
    def redis(self) -> Redis:
        return self._for_this_thread(self._resources.redis())

    @property
    def cache(self) -> Cache:
        return self._for_this_thread(self._resources.cache())

    # Running one from your own script

    async def start(self) -> None:
        """Wait for the broker, and return once the worker is consuming."""
        from warrener.runtime.runner import WorkerRunner

        await WorkerRunner(cast("Worker[T]", self)).start()

    async def stop(self) -> None:
        """Take no more tasks, and give those in hand SHUTDOWN_TIMEOUT seconds to finish."""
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

    async def _open(self) -> None:
        """Set-up for our own kinds of worker, which a subclass's hooks cannot displace."""

    def _started(self) -> WorkerContext:
        if self._runtime is None:
            raise WarrenerError("this needs a started worker; elsewhere use warrener.Client")
        return self._runtime

    def _for_this_thread(self, target: R) -> R:
        host = self._runtime
        if host is None or threading.get_ident() == host.thread:
            return target
        return cast("R", Blocking(target, host.loop))


class Worker(BaseWorker[T], Hooks[T]):
    """Handles the tasks of one `type`. `Worker[T]` gets each as a validated `T`."""

    simultaneous_tasks: ClassVar[int] = 1
    """Handler calls at once, unless SIMULTANEOUS_TASKS says otherwise."""
    time_limit: ClassVar[float] = 600
    """Seconds for one handler call."""
    retry: ClassVar[RetryPolicy] = RetryPolicy()
    """For a handler that passes its time limit or raises an error that has no other policy."""
    retry_on: ClassVar[Mapping[Any, RetryPolicy]] = {}
    """Policies by class of error, such as a limit for `CriticalError`."""
    interceptors: Sequence[Interceptor] = ()
    """Wrap the handler; the first is outermost."""
    rate_limit: RateLimit | None = None
    """Over all replicas. Needs Redis."""
    order_by: ClassVar[str | Callable[..., Any] | None] = None
    """A payload's field, or a method given the payload.
    Tasks with the same value run in the order they were queued. Needs MongoDB."""
    cpu_bound: ClassVar[bool] = False
    """Run the handler in child processes, where the time limit really ends it."""

    # What a worker defines

    def handle(self, task: T) -> Any:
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

    def add_task(
        self,
        type: str | builtins.type[BaseWorker[Any]] | Address[Any],
        payload: Any,
        *,
        id: str | None = None,
        parent: Task[Any] | None = None,
        delay: float = 0,
    ) -> Coroutine[Any, Any, str]:
        """Send a task, and give its id once the broker has confirmed it.

        It is on its way before it is awaited. Awaited or not, its parent is acknowledged only
        after the confirmation, and fails if there is none.
        """
        host = self._started()
        add_task = self._for_this_thread(host.add_task)
        return add_task(type, payload, id, parent, delay)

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
    """Unless BATCH_SIZE says otherwise."""

    def handle_batch(self, tasks: list[Task[T]]) -> Any:
        """Do the tasks. `task.fail(error)` fails one alone.

        If this raises `CriticalError`, all are retried. After any other error the batch is
        halved and run again, until the task that causes it stands alone.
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
