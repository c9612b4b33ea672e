"""Work that an attempt has given to a `ProcessPoolExecutor`.

Killing one of a pool's processes breaks the pool for every later task. So its work is waited for,
and is killed only when the worker's process is about to end.
"""

import threading
from collections.abc import Collection
from concurrent.futures import Future
from typing import Any

from warrener._util.process_tree import kill_trees


class PoolWork:
    def __init__(self, futures: Collection[Future[Any]] = (), pids: Collection[int] = ()) -> None:
        self.pids = pids
        self._futures = futures

    @property
    def is_active(self) -> bool:
        return not all(future.done() for future in self._futures)

    def kill(self) -> None:
        if self.is_active:
            kill_trees(self.pids)


def work_of_pools_with(pids: set[int]) -> PoolWork:
    """All the unfinished work of the pools that own any of these processes.

    The standard library has no public list of pools, but each has a thread that knows its work.
    """
    pools: list[Any] = [
        thread
        for thread in threading.enumerate()
        if hasattr(thread, "pending_work_items") and pids & {*vars(thread).get("processes", ())}
    ]
    futures = [item.future for pool in pools for item in list(pool.pending_work_items.values())]
    return PoolWork(futures, {pid for pool in pools for pid in list(pool.processes)})
