"""Interrupts workflow code that never awaits, as it would block every other run."""

import signal
import threading
from functools import cache
from time import thread_time
from types import FrameType
from typing import ClassVar

from warrener.errors import WarrenerError

# The limit is on CPU time, so that neither a busy machine nor a debugger can fail a run.
LIMIT = 10.0  # seconds between two events
_REPEAT_AFTER = 0.05  # seconds until code that catches the interruption gets another


class CpuLimitError(WarrenerError):
    def __init__(self) -> None:
        super().__init__(
            f"the workflow computed for {LIMIT:g} s without awaiting a step, timer or signal. "
            "End the loop or move the work into a step, and resume the run"
        )


class _Interruption(BaseException):
    """Not an `Exception`, so that the workflow's own handlers do not catch it."""


class CpuLimit:
    """Raises `CpuLimitError` on exit if the limit was passed. Works only in the main thread."""

    active: ClassVar["CpuLimit | None"] = None
    passed = False
    deadline: float

    def __enter__(self) -> "CpuLimit":
        if threading.current_thread() is threading.main_thread():
            _install_handler()
            self.deadline = thread_time() + LIMIT  # the timer counts other threads' time too
            CpuLimit.active = self
            signal.setitimer(signal.ITIMER_VIRTUAL, LIMIT, _REPEAT_AFTER)
        return self

    def __exit__(self, *_error: object) -> None:
        if CpuLimit.active is self:
            CpuLimit.active = None
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if self.passed:
            raise CpuLimitError from None


@cache
def _install_handler() -> None:
    signal.signal(signal.SIGVTALRM, _interrupt)


def _interrupt(_number: int, frame: FrameType | None) -> None:
    limit = CpuLimit.active
    if limit and thread_time() >= limit.deadline and frame and frame.f_globals is not globals():
        limit.passed = True
        raise _Interruption
