"""Ends an attempt that is cut short, and tells when it can no longer act."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

from structlog.typing import FilteringBoundLogger

from warrener.runtime.interruption.offloading import kill_subprocesses
from warrener.runtime.interruption.thread_job import ThreadJob
from warrener.task import PublishScope

GRACE = 5  # seconds for `finally` blocks, after which the attempt is interrupted again
_SHORT_GRACE = 1  # seconds; also the time between later interruptions
_POLL_INTERVAL = 0.02  # seconds


class CancelledWork:
    """What a cancelled handler or hook has running: asyncio tasks, threads and subprocesses."""

    def __init__(
        self, id: str | None, scope: PublishScope | None, task: asyncio.Task[None] | None = None
    ) -> None:
        self.id = id
        self.is_stuck = self.is_abandoned = False
        self._scope = scope or PublishScope()
        self._tasks = [] if task is None else list(_tasks_behind(task))
        self._jobs: list[ThreadJob] = list(self._scope.threads or ())
        self._interrupted: set[ThreadJob] = set()

    @property
    def is_active(self) -> bool:
        return bool(self._tasks) or any(job.is_active for job in self._jobs)

    @property
    def is_blocked(self) -> bool:
        """Whether all that is left are threads that have not noticed their interruption."""
        return not self._tasks and all(job.is_blocked for job in self._jobs if job.is_active)

    @property
    def positions(self) -> list[str]:
        return [position for job in self._jobs if (position := job.position)]

    def interrupt_unawaited_threads(self) -> None:
        """A thread that is still awaited, as by a `finally` block, is left alone."""
        if self._tasks:
            self._jobs = list(self._scope.threads or ())
            self._tasks = [task for task in self._tasks if not task.done()]
        for job in self._jobs:
            if job.future.cancelled() and job not in self._interrupted:
                self._interrupted.add(job)
                job.interrupt()

    def interrupt_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        for job in self._jobs:
            job.interrupt()
        self.kill_subprocesses()

    def freeze(self) -> None:
        """Keep it from running any more Python, in a process that is about to end."""
        for task in self._tasks:
            with suppress(RuntimeError):  # It ignored this too, but nothing will resume it.
                task.get_coro().close()  # type: ignore[union-attr,unused-ignore]
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
            task.cancel()
        for job in self._jobs:
            job.freeze()

    def kill_subprocesses(self) -> None:
        kill_subprocesses(self._scope)


class Interrupter:
    def __init__(self, logger: FilteringBoundLogger, on_stuck: Callable[[], None] | None) -> None:
        self.ending: set[CancelledWork] = set()
        """The work that was cancelled and has not ended yet."""
        self.is_stop_forced: Callable[[], bool] = lambda: False
        self.has_other_work: Callable[[], bool] = lambda: False
        self._logger = logger
        self._on_stuck = on_stuck

    @property
    def stuck(self) -> list[CancelledWork]:
        """The metrics thread reads it too."""
        return [work for work in tuple(self.ending) if work.is_stuck]

    async def end(self, work: CancelledWork) -> None:
        """Return once the work can no longer act."""
        self.ending.add(work)
        began = monotonic()
        interrupt_again = began + GRACE
        try:
            while not work.is_abandoned:
                work.interrupt_unawaited_threads()
                if not work.is_active:
                    break
                if not work.is_stuck and self._is_out_of_time(work, monotonic() - began):
                    self._report_stuck(work)
                if monotonic() > interrupt_again:
                    interrupt_again = monotonic() + _SHORT_GRACE
                    work.interrupt_all()
                await asyncio.sleep(_POLL_INTERVAL)
            work.kill_subprocesses()
        finally:
            self.ending.discard(work)

    def abandon_stuck(self, freeze: bool) -> None:
        """Stop waiting for the stuck attempts, so that their tasks are settled."""
        for work in self.stuck:
            work.is_abandoned = True
            if freeze:
                work.freeze()

    def _is_out_of_time(self, work: CancelledWork, waited: float) -> bool:
        if waited < _SHORT_GRACE:
            return False
        # A blocked thread is not cleaning up, so waiting helps only if a restart would cost others.
        can_give_up_early = work.is_blocked and not self.has_other_work()
        return can_give_up_early or self.is_stop_forced() or waited > GRACE + _SHORT_GRACE

    def _report_stuck(self, work: CancelledWork) -> None:
        work.is_stuck = True
        on_stuck = self._on_stuck
        then = "the process has to end" if on_stuck else "its task and slot are kept until it does"
        self._logger.error(
            f"an attempt that was cut short will not end; {then}",
            id=work.id,
            at=", ".join(work.positions) or "an `await`",
        )
        if on_stuck:
            on_stuck()


def _tasks_behind(future: asyncio.Future[Any]) -> Iterator[asyncio.Task[Any]]:
    """The tasks that cancelling `future` cancels. `gather` does not wait for all of its own.

    asyncio has no public way to ask what a task awaits.
    """
    if isinstance(future, asyncio.Task):
        yield future
    for awaited in (getattr(future, "_fut_waiter", None), *getattr(future, "_children", ())):
        if awaited is not None:
            yield from _tasks_behind(awaited)
