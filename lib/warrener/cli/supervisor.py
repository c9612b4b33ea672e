"""The parent of `warrener run --processes` and `--reload`. It imports no worker itself."""

import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from warrener.cli.child import ChildProcess
from warrener.env import Env
from warrener.log import configure_logging, get_logger
from warrener.retry import RECONNECT

_POLL_INTERVAL = 0.2  # seconds
_HEALTHY_AFTER = 30  # seconds; a process that lived this long resets the restart backoff


class Supervisor:
    def __init__(self, root: Path, names: list[str], processes: int, reload: bool) -> None:
        configure_logging(Env.load(root))
        self._log = get_logger()
        self._root = root
        self._names = names
        self._processes = processes
        self._reload = reload
        self._sources = self._source_mtimes()
        self._children: list[ChildProcess] = []
        self._stopping = False

    def run(self) -> int:
        """Supervise the processes, and return the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        while True:
            failure, failure_to_stop = self._keep_alive(), self._stop_children()
            failure = failure or failure_to_stop
            if failure:
                print(failure, file=sys.stderr)  # Every child has the same error, so print one.
            if failure and self._reload:
                self._log.info("waiting for a change")
                while not self._is_interrupted():
                    time.sleep(_POLL_INTERVAL)
            if self._stopping or not self._reload:
                return 1 if failure else 0
            self._log.info("reloading")
            self._sources = self._source_mtimes()

    def _keep_alive(self) -> str:
        """Restart crashed children until interrupted, or return an error that one reports."""
        crashes, next_start = 0, 0.0
        while not self._is_interrupted():
            for child in [each for each in self._children if each.process.poll() is not None]:
                self._children.remove(child)
                if failure := child.exit_error():
                    return failure
                crashes = 1 if time.monotonic() - child.started_at > _HEALTHY_AFTER else crashes + 1
                next_start = time.monotonic() + RECONNECT.delay_after(crashes)
                fields = {"pid": child.process.pid, "status": child.process.returncode}
                self._log.warning("a process ended; starting another", **fields)
            while len(self._children) < self._processes and time.monotonic() >= next_start:
                # Cached bytecode would hide an edit of the same size made in the same second.
                self._children.append(ChildProcess(self._names, bytecode=not self._reload))
            time.sleep(_POLL_INTERVAL)
        return ""

    def _stop_children(self) -> str:
        self._signal_children(signal.SIGTERM)
        failure = ""
        for child in self._children:
            status = child.process.wait()
            failure = child.exit_error() or failure
            # A child that is still starting has no signal handlers, so the signal kills it.
            if status not in (0, -signal.SIGTERM, -signal.SIGINT):
                failure = failure or f"error: a process ended with status {status} while stopping"
        self._children.clear()
        return failure

    def _on_signal(self, number: int, _frame: object) -> None:
        # The first signal is sent on as SIGTERM, since SIGINT makes a starting child print a
        # traceback. A second signal is sent on unchanged, and ends the drain.
        self._signal_children(number if self._stopping else signal.SIGTERM)
        self._stopping = True

    def _signal_children(self, number: int) -> None:
        for child in self._children:
            child.process.send_signal(number)

    def _is_interrupted(self) -> bool:
        return self._stopping or self._source_mtimes() != self._sources

    def _source_mtimes(self) -> dict[Path, int]:
        if not self._reload:
            return {}
        changed_at = {}
        for pattern in (".env", "*.py", "workers/*/.env", "workers/**/*.py", "lib/**/*.py"):
            with suppress(OSError):  # A folder is being replaced; the next poll will see it.
                for path in self._root.glob(pattern):
                    if "tests" not in path.relative_to(self._root).parts and path.exists():
                        changed_at[path] = path.stat().st_mtime_ns
        return changed_at
