"""Runs the garbage collector by the bytes that were delivered.

Python runs it by the number of objects. A finished task that is part of a reference cycle, as any
with an exception is, would otherwise keep its large body in memory for hundreds of tasks more.
"""

import gc
from time import monotonic

LARGE_BODY = 4096
"""Smaller bodies need not be counted, since Python's own schedule frees them soon enough."""

_COLLECT_EVERY = 16 * 2**20  # bytes
_MAX_SHARE_OF_TIME = 0.2


class _Collector:
    def __init__(self) -> None:
        self._bytes = 0
        self._not_before = 0.0

    def count(self, size: int) -> None:
        self._bytes += size
        if self._bytes >= _COLLECT_EVERY and (began := monotonic()) >= self._not_before:
            gc.collect()
            self._bytes = 0
            self._not_before = began + (monotonic() - began) / _MAX_SHARE_OF_TIME


count_delivered = _Collector().count
