"""A deterministic event loop for workflow code. It has no real clock and does no I/O."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from dataclasses import fields, is_dataclass
from itertools import count
from numbers import Number
from typing import Any, TypeVarTuple
from uuid import UUID

from warrener.errors import WarrenerError
from warrener.workflows.replay.cpu_limit import CpuLimit, CpuLimitError

Ts = TypeVarTuple("Ts")

_TRIES_TO_CLOSE = 100  # each `finally` block that awaits needs one more


class Future(asyncio.Future[Any]):
    """Hashed by order of creation, so that a set of futures iterates alike at every replay."""

    def __init__(self, loop: "ReplayLoop") -> None:
        self._serial = next(loop.serials)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._serial


class _Task(asyncio.Task[Any]):
    def __init__(self, work: Any, loop: "ReplayLoop", **options: Any) -> None:
        self._serial = next(loop.serials)
        super().__init__(work, loop=loop, **options)

    def __hash__(self) -> int:
        return self._serial


class _Handle:
    """Replaces `asyncio.Handle`, which has no public method to run its callback."""

    timer: asyncio.Future[Any] | None = None
    _cancelled = False

    def __init__(self, callback: Any, args: tuple[Any, ...], context: Context | None) -> None:
        self._call = callback, *args
        self._context = copy_context() if context is None else context

    def cancel(self) -> None:
        self._cancelled = True
        if self.timer is not None:
            self.timer.cancel()

    def cancelled(self) -> bool:
        return self._cancelled

    def run(self) -> None:
        if not self._cancelled:
            with suppress(Exception, SystemExit, asyncio.CancelledError):  # as asyncio does
                self._context.run(*self._call)


class ReplayLoop(asyncio.AbstractEventLoop):
    """Enough of a loop for asyncio's tasks, locks, queues, `gather`, `sleep` and `timeout`."""

    def __init__(self, start_timer: Callable[[float], asyncio.Future[Any]]) -> None:
        self.now = 0.0
        self.serials = count()
        self._start_timer = start_timer
        self._ready: deque[_Handle] = deque()
        self._tasks: list[_Task] = []
        self._prune_at = 64
        self._task_numbers = count(1)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Become the thread's running loop for a while, in place of the real one.

        Despite their underscores, asyncio exports these four functions for third-party loops.
        """
        outer = asyncio._get_running_loop()
        task = asyncio.current_task(outer) if outer else None
        if outer and task:
            asyncio._leave_task(outer, task)
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)
            if outer and task:
                asyncio._enter_task(outer, task)

    def run_until_idle(self) -> None:
        """Raises `CpuLimitError` if the code computes for too long without waiting."""
        with CpuLimit() as limit:
            # In Python 3.13, a loop written here would jump back from outside the `with`.
            self._run_ready(limit)

    def _run_ready(self, limit: CpuLimit) -> None:
        while self._ready and not limit.passed:
            self._ready.popleft().run()

    def close(self) -> None:
        """Close the coroutines now, or the garbage collector would do it inside another run."""
        if not all(task.done() for task in self._tasks):
            with self.entered(), suppress(CpuLimitError), CpuLimit():
                self._discard_tasks()
        self._tasks.clear()
        self._ready.clear()

    def _discard_tasks(self) -> None:
        for _ in range(_TRIES_TO_CLOSE):  # A `finally` block may start more.
            tasks, self._tasks = self._tasks, []
            for task in tasks:
                if not task.done():
                    _discard(task.get_coro())
            if not self._tasks:
                return

    def create_future(self) -> asyncio.Future[Any]:
        return Future(self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if len(self._tasks) > self._prune_at:
            self._tasks = [task for task in self._tasks if not task.done()]
            self._prune_at += len(self._tasks)
        # The default name counts the tasks of the whole process.
        options["name"] = options.get("name") or f"Task-{next(self._task_numbers)}"
        task = _Task(coro if asyncio.iscoroutine(coro) else _wait_for(coro), self, **options)
        self._tasks.append(task)
        return task

    def call_soon(self, callback: Any, *args: *Ts, context: Any = None) -> Any:
        self._ready.append(handle := _Handle(callback, args, context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: *Ts, context: Any = None) -> Any:
        handle = _Handle(callback, args, context)
        handle.timer = self._start_timer(max(delay, 0))
        handle.timer.add_done_callback(lambda _: self._ready.append(handle))
        return handle

    def call_at(self, when: float, callback: Any, *args: *Ts, context: Any = None) -> Any:
        return self.call_later(when - self.now, callback, *args, context=context)

    def time(self) -> float:
        return self.now

    def get_debug(self) -> bool:
        return False

    def is_closed(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Report nothing: unfinished tasks and unread errors are normal in an evicted run."""

    def _refuse(self, *_arguments: Any, **_options: Any) -> Any:
        raise io_error()

    run_in_executor = _refuse  # type: ignore[assignment]
    getaddrinfo = create_connection = sock_connect = _refuse
    subprocess_exec = subprocess_shell = create_unix_connection = _refuse


def has_stable_hash(item: object) -> bool:
    """Whether a set of such items iterates alike in every process."""
    if isinstance(item, tuple | frozenset):
        return all(map(has_stable_hash, item))
    if is_dataclass(item) and type(item).__hash__ is not object.__hash__:
        return all(has_stable_hash(getattr(item, each.name, None)) for each in fields(item))
    return isinstance(item, Number | Future | _Task | UUID)


class OrderedSet(set[Any]):
    """Iterates in order of insertion, unless its items' hashes give a stable order already."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._order = dict.fromkeys(items)
        super().__init__(items if isinstance(items, set | dict) else iter(self._order))

    def add(self, item: Any) -> None:
        self._order[item] = None
        super().add(item)

    def pop(self) -> Any:
        if self._is_stable():
            return super().pop()
        self.remove(first := next(iter(self)))
        return first

    def __iter__(self) -> Iterator[Any]:
        if self._is_stable():
            return super().__iter__()
        known = self._order | dict.fromkeys(super().__iter__())
        return iter([item for item in known if item in self])

    def _is_stable(self) -> bool:
        return all(map(has_stable_hash, super().__iter__()))


def _new_set(items: Iterable[Any] = ()) -> set[Any]:
    return OrderedSet(items) if isinstance(asyncio._get_running_loop(), ReplayLoop) else set(items)


# `as_completed` and `wait` put what they are given in a set, where coroutines and the futures of
# `gather` are ordered by their addresses. A loop has no hook for that. Other loops see no change.
vars(asyncio.tasks)["set"] = _new_set


def io_error() -> WarrenerError:
    return WarrenerError(
        "a workflow is replayed, so it cannot use a store, the network or a thread; "
        "do that in a worker, and call it with self.task(...)"
    )


class _Evicted(BaseException):
    """Unlike `GeneratorExit`, it reaches the innermost coroutine again after a `finally` awaits."""


def _discard(coroutine: Any) -> None:
    """Run a suspended coroutine's `finally` blocks, interrupting whatever they await."""
    with suppress(BaseException):
        for _ in range(_TRIES_TO_CLOSE):
            coroutine.throw(_Evicted())


async def _wait_for(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
