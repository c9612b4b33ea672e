"""Finding and killing the processes that a process has started."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

# Positions among the fields of /proc/<pid>/stat that follow the command's name.
_PARENT, _START_TIME = 1, 19


def children_of(pids: Collection[int]) -> set[int]:
    return {pid for pid, parent in _parents().items() if parent in pids}


def children_of_thread(native_id: int, seconds: float) -> set[int]:
    """The processes that one of our threads started in the last `seconds`. Only Linux tells."""
    found = set()
    if sys.platform == "linux":
        since = time.clock_gettime(time.CLOCK_BOOTTIME) - seconds
        first_tick = int(since * os.sysconf("SC_CLK_TCK"))
        with suppress(OSError):
            for pid in Path(f"/proc/self/task/{native_id}/children").read_text().split():
                if (fields := _stat(pid)) and int(fields[_START_TIME]) >= first_tick:
                    found.add(int(pid))
    return found


def kill_trees(roots: Iterable[int]) -> None:
    """Kill these processes and all their descendants."""
    found: set[int] = set()
    generation = set(roots)
    while generation:
        _signal_all(generation, signal.SIGSTOP)  # A stopped process starts no more.
        found |= generation
        generation = children_of(generation) - found
    _signal_all(found, signal.SIGKILL)


def _signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _parents() -> dict[int, int]:
    if sys.platform == "linux":
        pids = [folder.name for folder in Path("/proc").glob("[0-9]*")]
        return {int(pid): int(fields[_PARENT]) for pid in pids if (fields := _stat(pid))}
    with subprocess.Popen(["/bin/ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as ps:
        rows = map(bytes.split, ps.communicate()[0].splitlines())
        return {int(pid): int(parent) for pid, parent in rows if int(pid) != ps.pid}


def _stat(pid: str) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:  # It has ended.
        return []
