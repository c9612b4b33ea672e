"""Keeps a process's size close to what it is using.

The garbage collector counts objects and not bytes, so a few cycles can keep many large bodies. And
glibc keeps what each thread has freed, such as the bodies that MongoDB's threads have copied.
"""

import asyncio
import ctypes
import gc
import mmap
from pathlib import Path
from time import thread_time

_STATM = Path("/proc/self/statm")
_GROWTH = 16 * 2**20  # bytes
_LOOK_EVERY = 0.1  # seconds
_SHARE_OF_TIME = 0.05  # at most, since a large heap is slow to collect


def tune_garbage_collector() -> None:
    """Tasks in flight are many small objects, which the default would scan over and over."""
    gc.freeze()
    gc.set_threshold(20_000, 1, 1)  # Older generations are collected as often as by default.


async def reclaim_memory() -> None:
    """Whenever the process has grown, free what it no longer uses. This needs Linux."""
    if not _STATM.exists():
        return
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    smallest = _resident_bytes()
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        size = _resident_bytes()
        smallest = min(smallest, size)
        if size - smallest > _GROWTH:
            began = thread_time()
            if gc.isenabled():
                gc.collect()
            if trim is not None:
                trim(ctypes.c_size_t(0))
            smallest = _resident_bytes()
            await asyncio.sleep((thread_time() - began) / _SHARE_OF_TIME)


def _resident_bytes() -> int:
    return int(_STATM.read_bytes().split()[1]) * mmap.PAGESIZE
