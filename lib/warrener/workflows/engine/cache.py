"""The runs that are kept in memory, so that an event does not need a replay of its run."""

from typing import Any

from cachetools import TTLCache

from warrener.workflows import events
from warrener.workflows.replay.run import Run

_OVERHEAD = 8_000  # bytes for a run's coroutine, loop and history
_OVERHEAD_PER_ITEM = 1_000  # bytes for each transition and each step
_QUICK_TO_REPLAY = 16  # transitions
_QUICK_TO_READ = 200  # steps


class RunCache(TTLCache[str, Run]):
    """A cache with limits on size and on idle time, which closes the runs that it evicts."""

    def __init__(self, size: int, seconds: float) -> None:
        def size_of(run: Run) -> int:
            items = len(run.history.transitions) + len(run.history.issued)
            # Without this cap, a very large run would be evicted and replayed at every step.
            return min(size // 4, run.size + _OVERHEAD + _OVERHEAD_PER_ITEM * items)

        super().__init__(size, seconds, getsizeof=size_of)

    def keep(self, run: Run) -> None:
        if _is_worth_keeping(run):
            self[run.id] = run
        else:
            run.close()

    def popitem(self) -> tuple[str, Run]:
        id, run = super().popitem()
        run.close()
        return id, run

    def expire(self, time: Any = None) -> Any:
        expired = super().expire(time)
        for _, run in expired:
            run.close()
        return expired

    def close(self) -> None:
        self.expire(float("inf"))


def _is_worth_keeping(run: Run) -> bool:
    """A run that has ended, or waits only for timers and signals, stays only if slow to reload."""
    history = run.history
    if history.state not in ("running", "paused", "failed"):
        return len(history.issued) > _QUICK_TO_READ  # its unfinished timers will still fire
    return len(history.transitions) > _QUICK_TO_REPLAY or any(
        not isinstance(step, events.StartTimer) for step in history.open.values()
    )
