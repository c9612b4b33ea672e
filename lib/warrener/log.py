"""Logging to stderr: readable on a terminal, JSON elsewhere, and without secrets."""

from __future__ import annotations

import logging
import math
import re
import sys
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

_secrets: list[str] = []


def configure_logging(env: Mapping[str, str]) -> None:
    """Set up the whole process's logging, the standard library's included."""
    from structlog.stdlib import ProcessorFormatter, add_logger_name

    level = LEVELS[_level_name(env)]
    hide_secrets(env)
    _configure_structlog(level)

    handler = logging.StreamHandler(_Stderr())
    steps: list[Processor] = [add_logger_name, ProcessorFormatter.remove_processors_meta]
    handler.setFormatter(ProcessorFormatter(processors=[*steps, *_processors()]))
    logging.basicConfig(handlers=[handler], level=level, force=True)
    logging.captureWarnings(True)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    for name in _NEVER_DEBUG:
        logging.getLogger(name).setLevel(max(level, logging.INFO))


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
    """Writes to whatever `sys.stderr` is at the time, a line in one call."""

    def write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # a full disk or a closed pipe must stop no task
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.flush()


def _level_name(env: Mapping[str, str]) -> str:
    return Env(env).choice("LOG_LEVEL", LEVELS, "info")


def _configure_structlog(level: int) -> None:
    import structlog

    structlog.configure(
        processors=_processors(),
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(cast(Any, _Stderr())),
    )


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
