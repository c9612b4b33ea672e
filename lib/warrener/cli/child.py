"""The process that runs workers for `warrener run`, and the supervisor's handle on one."""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic

from warrener.cli.common import run_async
from warrener.env import Env
from warrener.errors import WarrenerError
from warrener.runtime.discovery import Fleet

_LONGEST_ERROR = 8000  # bytes; it must fit the socket's buffer, which is read only after the exit


class ChildProcess:
    def __init__(self, names: list[str], *, bytecode: bool) -> None:
        self.started_at = monotonic()
        self._socket, child_end = socket.socketpair()
        python = [sys.executable, "-P", *(() if bytecode else ["-B"])]
        with child_end:
            self.process = subprocess.Popen(
                [*python, "-m", "warrener.cli.child", str(child_end.fileno()), *names],
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # A second Ctrl-C, from the terminal, would end its drain.
            )

    def exit_error(self) -> str:
        """Return the error that the ended process reported, or "" if it crashed or was stopped."""
        with self._socket, suppress(BlockingIOError):
            return self._socket.recv(_LONGEST_ERROR, socket.MSG_DONTWAIT).decode(errors="replace")
        return ""


def serve_workers(fleet: Fleet, names: list[str], keep_open: Sequence[int] = ()) -> None:
    """Run the named workers in this process until it is told to stop."""
    from warrener.runtime.interruption.restart import Restarter
    from warrener.runtime.process import exit_after, serve

    restarter = Restarter(keep_open)
    env = Env.load(fleet.root)
    workers = fleet.load_all(names)
    run_async(exit_after(serve(workers, env, restarter), restarter))


def _main(parent: socket.socket, names: list[str]) -> int:
    parent.set_inheritable(False)
    threading.Thread(target=_die_with_parent, args=[parent], daemon=True).start()
    try:
        serve_workers(Fleet(Path.cwd()), names, keep_open=[parent.fileno()])
    except WarrenerError as error:
        report = f"error: {error}"
    except Exception:
        report = traceback.format_exc().rstrip()
    else:
        return 0
    parent.sendall(report.encode(errors="backslashreplace")[-_LONGEST_ERROR:])
    return 1


def _die_with_parent(parent: socket.socket) -> None:
    with suppress(OSError):
        parent.recv(1)  # The parent never sends, so this returns only when the parent has died.
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(_main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:]))
