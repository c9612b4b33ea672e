"""Logging to stderr: readable on a terminal, JSON elsewhere, and without secrets."""

from __future__ import annotations

import logging
import math
import os
import re
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import msgspec

from warrener.env import Env
from warrener.masking import FILTERED, mask
from warrener.protocol.display import secrets_of
from warrener.protocol.message import Message
from warrener.task import current_secrets

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger, Processor

__all__ = ["configure_logging", "get_logger"]

LEVELS = {
    "critical": logging.CRITICAL,
    "fatal": logging.CRITICAL,
    "error": logging.ERROR,
    "warning": logging.WARNING,
    "warn": logging.WARNING,
    "info": logging.INFO,
    "debug": logging.DEBUG,
    "verbose": logging.DEBUG,
    "silly": logging.DEBUG,
    "notset": logging.DEBUG,
}

# The transport reports what goes wrong in these, and their debug lines hold message bodies.
_SILENCED = ("aiormq", "aio_pika")
# Their debug lines hold documents, request bodies and signed URLs.
_NEVER_DEBUG = ("pymongo", "botocore", "aiobotocore", "urllib3")

_SECRET_SETTING = re.compile(r"(SECRET|PASSWORD|TOKEN|_KEY|WEBHOOK)$")
_SHORTEST_SECRET = 8  # anything shorter would match ordinary words
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_DEEPEST = 8

_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_OWN_FIELDS = ("event", "level", "logger", "timestamp", "exception")
_HANDLER_NAME = "warrener"

_secrets: list[str] = []
_own_processors: list[Processor] = []

# A child that was forked in the middle of another thread's line would hang on its own first line.
_writing = threading.RLock()
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


def configure_logging(env: Mapping[str, str]) -> None:
    """Set up the whole process's logging, around whatever its program has set up already."""
    import structlog

    level = LEVELS[_level_name(env)]
    hide_secrets(env)
    steps = structlog.get_config()["processors"]
    if not structlog.is_configured() or steps is _own_processors:
        _configure_structlog(level)
    elif _mask_line not in steps:  # The last step renders the line, so masking goes before it.
        masking: list[Processor] = [structlog.processors.format_exc_info, _mask_line]
        structlog.configure(processors=[*steps[:-1], *masking, *steps[-1:]])

    _configure_root_logger(level)
    logging.captureWarnings(True)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    for logger in map(logging.getLogger, _NEVER_DEBUG):
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))


def adopt_settings(env: Mapping[str, str]) -> None:
    """Apply a worker's settings, but keep any logging that its program has configured."""
    import structlog

    hide_secrets(env)
    if not structlog.is_configured():
        _configure_structlog(LEVELS[_level_name(env)])


def get_logger(**bound: Any) -> FilteringBoundLogger:
    """Return a logger that adds `bound` to every line."""
    import structlog

    if not structlog.is_configured():
        _configure_structlog(logging.INFO)  # structlog's own defaults print local variables
    return cast("FilteringBoundLogger", structlog.get_logger(**bound))


def logs_each_message(env: Mapping[str, str]) -> bool:
    return _level_name(env) in ("verbose", "silly")


def hide_secrets(env: Mapping[str, str]) -> None:
    """Mask the values of these settings' secrets wherever they turn up in a later line."""
    found = {
        value
        for name, value in env.items()
        if _SECRET_SETTING.search(name) and len(value) >= _SHORTEST_SECRET
    }
    _secrets[:] = sorted(found.union(_secrets), key=len, reverse=True)


class _Stderr:
    """Writes to whatever `sys.stderr` is at the time, a line in one call.

    It is also structlog's logger, because the lock of structlog's own is not safe in a fork.
    """

    def write(self, text: str) -> None:
        # A full disk or a closed pipe must stop no task.
        with _writing, suppress(OSError, ValueError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def msg(self, line: str) -> None:
        self.write(f"{line}\n")

    debug = info = warn = warning = error = exception = critical = fatal = msg


def _level_name(env: Mapping[str, str]) -> str:
    return Env(env).choice("LOG_LEVEL", LEVELS, "info")


def _configure_structlog(level: int) -> None:
    import structlog

    _own_processors[:] = _processors()
    structlog.configure(
        processors=_own_processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )


def _configure_root_logger(level: int) -> None:
    from structlog.stdlib import ProcessorFormatter, add_logger_name

    root = logging.getLogger()
    for handler in list(root.handlers):
        if handler.name == _HANDLER_NAME or _is_default_handler(handler):
            root.removeHandler(handler)
    theirs = [each for each in root.handlers if not isinstance(each, logging.NullHandler)]
    if not theirs and (root.level == logging.WARNING or level != logging.INFO):
        root.setLevel(level)  # Otherwise the program chose the level, and LOG_LEVEL did not.
    if any(getattr(each, "stream", None) in (sys.stdout, sys.stderr) for each in theirs):
        return  # Ours would print each line a second time.
    ours = logging.StreamHandler(_Stderr())
    ours.name = _HANDLER_NAME
    ours.setLevel(level if theirs else logging.NOTSET)
    steps: list[Processor] = [_add_extra, add_logger_name]
    steps += [ProcessorFormatter.remove_processors_meta, *_processors()]
    ours.setFormatter(ProcessorFormatter(processors=steps))
    root.addHandler(ours)


def _is_default_handler(handler: logging.Handler) -> bool:
    """Whether a bare `basicConfig()` made it, as `logging.warning` does on its first call."""
    is_stderr = getattr(handler, "stream", None) is sys.stderr
    return is_stderr and getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT


def _add_extra(_logger: object, _method: str, line: EventDict) -> EventDict:
    """Keep the fields of `extra=`. One that is named like a field of every line gets a prefix."""
    for name, value in vars(line["_record"]).items():
        if name not in _RECORD_FIELDS and not str(name).startswith("_"):
            line[f"extra_{name}" if name in _OWN_FIELDS else name] = value
    return line


def _processors() -> list[Processor]:
    from structlog import contextvars, dev, processors

    def prepare(timestamp_format: str, utc: bool) -> list[Processor]:
        return [
            contextvars.merge_contextvars,
            processors.add_log_level,
            processors.TimeStamper(timestamp_format, utc=utc),
            processors.format_exc_info,  # as text, so that it is masked like any other
            _mask_line,
        ]

    if not sys.stderr.isatty():
        return [*prepare("iso", utc=True), processors.JSONRenderer()]
    console = dev.ConsoleRenderer(exception_formatter=dev.plain_traceback, sort_keys=False)
    return [*prepare("%H:%M:%S", utc=False), _escape_control_characters, console]


def _mask_line(_logger: object, _method: str, line: EventDict) -> EventDict:
    plain = _plain(line, _DEEPEST)
    if secrets := current_secrets():
        plain = secrets.hide(plain, skip=("level", "timestamp"))
    return cast("EventDict", mask(plain))


def _plain(value: object, depth: int) -> Any:
    """Turn anything into JSON's types, so that masking sees the names of its fields."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, str):
        return without_known_secrets(value)
    if depth == 0:
        return "..."
    if isinstance(value, Mapping):
        return {
            without_known_secrets(str(key)): _plain(item, depth - 1) for key, item in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, bytes | bytearray | msgspec.Raw):
        return without_known_secrets(bytes(value).decode(errors="replace"))
    fields = getattr(type(value), "__struct_fields__", None) or getattr(
        type(value), "__dataclass_fields__", None
    )
    if fields:
        return _plain({name: getattr(value, name, None) for name in fields}, depth)
    if isinstance(value, BaseException):
        return without_known_secrets(f"{type(value).__name__}: {value}")
    return without_known_secrets(str(value))


def without_known_secrets(text: str, task: Message | None = None) -> str:
    """Hide the secrets among the settings, and those in the payload of `task`."""
    if task is not None:
        text = secrets_of([task]).hide(text)
    for secret in _secrets:
        text = text.replace(secret, FILTERED)
    return text


def _escape_control_characters(_logger: object, _method: str, line: EventDict) -> EventDict:
    """Keep a task's text from sending commands to the terminal."""
    return {
        key: _CONTROL_CHARACTER.sub(lambda found: repr(found[0])[1:-1], value)
        if isinstance(value, str)
        else value
        for key, value in line.items()
    }
