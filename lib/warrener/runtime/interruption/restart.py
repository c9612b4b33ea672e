"""Ends a worker's process, or starts its command again in its place."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from warrener._util.process_tree import children_of, kill_trees


class Restarter:
    """Make it before anything changes the environment, so that a restart begins as we did.

    A restart keeps the process's id, so it needs no supervisor and disturbs none.
    """

    def __init__(self, keep_open: Sequence[int] = ()) -> None:
        self.is_wanted = False
        self.has_stuck_work = False
        self._keep_open = keep_open
        self._environment = dict(os.environ)
        self._directory = Path.cwd()
        self._inherited_children = children_of([os.getpid()])

    def finish_within(self, seconds: float, status: int) -> None:
        """Restart or exit by then, even if a thread or the event loop hangs."""
        timer = threading.Timer(seconds, self.finish, [status])
        timer.daemon = True
        timer.start()

    def finish(self, status: int) -> NoReturn:
        """Restart if that is wanted, and otherwise exit."""
        try:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            if self.has_stuck_work:
                self._kill_children()
            if self.is_wanted:
                status = 1  # If the restart fails, a supervisor should see a failure.
                for descriptor in self._keep_open:
                    os.set_inheritable(descriptor, True)
                os.chdir(self._directory)
                os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment)
        except OSError as error:
            print(f"error: cannot restart: {error}", file=sys.stderr)
        finally:
            os._exit(status)

    def _kill_children(self) -> None:
        children = children_of([os.getpid()]) - self._inherited_children
        kill_trees(children)
        for pid in children:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
