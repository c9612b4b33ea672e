"""Refuses, at its first run, code that a replay could not repeat.

It watches the calls and loops of the user's own code. Libraries may read the clock, as a logger
does. Watching is slow, so a process that is very busy watches only a sample of its events.
"""

import linecache
import random
import re
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import warrener
from warrener.workflows.errors import NondeterminismError
from warrener.workflows.replay.loop import ReplayLoop
from warrener.workflows.replay.set_order import loops_in, unordered_set_at

_CLOCK = "reads the real clock", "Use self.now()"
_CHANCE = "makes a random value", "Use self.random(), self.uuid() or self.record(function)"
_IO = "reads a file or uses the network", "Do that in a worker, and call it with self.task(...)"
_SET = "depends on the order of a set, which differs in each process", "Use sorted(...)"
_CLOCKS = ("time", "monotonic", "perf_counter")
_REFUSED = {
    **{f"time.{name}{unit}": _CLOCK for name in _CLOCKS for unit in ("", "_ns")},
    **dict.fromkeys(("datetime.now", "datetime.utcnow", "datetime.today", "date.today"), _CLOCK),
    **dict.fromkeys(("posix.urandom", "Random.random", "Random.getrandbits"), _CHANCE),
    **dict.fromkeys(("io.open", "_io.open", "socket.connect"), _IO),
}
_NAMES = {name.partition(".")[2] for name in _REFUSED}
# The user's code is held to account for what these modules do on its behalf.
_WRAPPERS = {"random", "uuid", "secrets", "pathlib", "socket", "http", "urllib"}
_WRAPPERS |= {"urllib3", "requests", "httpx", "httpcore"}
# Output does not come back into the run, and the journal makes up for a class's defaults.
_HARMLESS = re.compile(
    r"""\b(print|debug|info|warning|error|exception|write_text)\(|open\(.*["'][aw]b?["']"""
    r"|default_factory"
)
# Nor does what these call back: a log's formatter, or a module that is imported once.
_BYSTANDERS = {"logging", "structlog", "loguru", "warnings", "importlib"}
_SHARED_RANDOM = getattr(random.random, "__self__", None)

_MAX_CALLS = 20_000  # that are watched in one transition
_BURST, _PER_SECOND = 500, 20  # transitions of one workflow


class _Allowance:
    def __init__(self) -> None:
        self._left, self._since = float(_BURST), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left = min(self._left + max(now - self._since, 0) * _PER_SECOND, _BURST)
        self._since = now
        self._left -= (allowed := self._left >= 1)
        return allowed


@cache
def _allowance_of(_workflow: CodeType) -> _Allowance:
    return _Allowance()


class Guard:
    """Raises `NondeterminismError` on exit, even if the code has caught it."""

    def __init__(self, run: CodeType) -> None:
        self._is_suspended = False
        self._home = run.co_filename
        self._allowance = _allowance_of(run)
        self._error: NondeterminismError | None = None
        self._calls = 0
        self._profiles = self._traces = False

    def __enter__(self) -> None:
        self._calls = 0
        allowed = self._allowance.take()
        # A profiler or a debugger keeps its hook.
        self._profiles = allowed and sys.getprofile() is None
        self._traces = allowed and sys.gettrace() is None
        if self._traces:
            sys.settrace(self._on_frame)
        if self._profiles:
            sys.setprofile(self._on_call)

    def __exit__(self, *_error: object) -> None:
        self._stop_watching()
        if self._error:
            raise self._error

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Let the code do as it likes, because its value is going to be recorded."""
        before, self._is_suspended = self._is_suspended, True
        try:
            yield
        finally:
            self._is_suspended = before

    def _stop_watching(self) -> None:
        if self._profiles:
            sys.setprofile(None)
        if self._traces:
            sys.settrace(None)

    def _on_call(self, frame: FrameType, event: str, function: Any) -> None:
        self._calls += 1
        if self._calls > _MAX_CALLS:
            self._stop_watching()
        elif event == "c_call" and function.__name__ in _NAMES and not self._is_suspended:
            self._check_call(frame, function)

    def _check_call(self, frame: FrameType, function: Any) -> None:
        owner, name = function.__self__, function.__qualname__
        if isinstance(owner, random.Random) and owner is not _SHARED_RANDOM:
            return  # The code has its own generator, which it can seed.
        refusal = _REFUSED.get(name if "." in name else f"{function.__module__}.{name}")
        wrapper = ""
        while frame.f_back and _package_of(frame) in _WRAPPERS:
            wrapper, frame = frame.f_code.co_name, frame.f_back
        if refusal and _is_users(frame.f_code.co_filename, self._home):
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            if wrapper in line and not _HARMLESS.search(line):
                self._refuse(frame, *refusal)

    def _on_frame(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        file = frame.f_code.co_filename
        return self._on_line if _is_users(file, self._home) and loops_in(file) else None

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "line" and not self._is_suspended and unordered_set_at(frame):
            self._refuse(frame, *_SET)
        return self._on_line

    def _refuse(self, frame: FrameType, deed: str, cure: str) -> None:
        if _is_aside(frame):
            return
        file, number = frame.f_code.co_filename, frame.f_lineno
        place = f"{Path(*Path(file).parts[-3:])}, line {number}"
        line = linecache.getline(file, number).strip()[:120]
        self._error = self._error or NondeterminismError(
            f"a workflow is replayed, but this one {deed} ({place}: `{line}`). "
            f"{cure}, and resume the run"
        )
        raise self._error


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _is_aside(frame: FrameType) -> bool:
    """Whether the frame serves a logger, an import or a field's default, and not the run."""
    for each, _ in walk_stack(frame):
        if each.f_code is ReplayLoop.run_until_idle.__code__:
            break
        if _package_of(each) in _BYSTANDERS or _makes_default(each):
            return True
    return False


def _makes_default(frame: FrameType) -> bool:
    """A struct calls its factory from C, so the stack cannot tell. The source has to."""
    if (caller := frame.f_back) is None:
        return False
    if _package_of(caller) == "pydantic" or caller.f_code.co_filename == "<string>":
        return frame.f_code.co_argcount == 0  # A model or a dataclass, whose hooks take arguments.
    name, file = frame.f_code.co_name, caller.f_code.co_filename
    if name in linecache.getline(file, caller.f_lineno):
        return False
    source = "".join(linecache.getlines(file) + linecache.getlines(frame.f_code.co_filename))
    return bool(re.search(rf"default_factory=(\w+\.)*{re.escape(name)}\b", source))


@cache
def _is_users(file: str, home: str) -> bool:
    if file.startswith(("<", str(Path(warrener.__file__).parent))):
        return False
    if "-packages" in file:  # The workflow may be installed too.
        return _installed_package(file) == _installed_package(home)
    return not file.startswith(sysconfig.get_path("stdlib"))


def _installed_package(file: str) -> tuple[str, ...]:
    return Path(file.partition("-packages")[2]).parts[:2]
