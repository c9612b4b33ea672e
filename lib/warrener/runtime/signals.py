"""Keeps a worker's handling of SIGINT and SIGTERM from the processes that a handler forks.

A fork inherits the socket through which signals wake the event loop. So a signal to the child,
such as the SIGTERM with which `multiprocessing.Pool` ends its processes, would stop the worker.
"""

import os
import signal
import threading
from functools import cache

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_forking = threading.local()


@cache
def reset_signals_in_forks() -> None:
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_reset)


def _block() -> None:
    """A signal that reaches the child before its reset has to wait for it."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset() -> None:
    if not hasattr(_forking, "is_reset"):  # In a fork of a fork, the handlers are the user's.
        _forking.is_reset = True
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _unblock()
