"""Finding attributes of a worker that were meant as options or hooks, and have no effect.

A worker may have attributes of its own, so one that its own module uses is never reported. Of the
rest, a name that can only be a mistake is an error, and one that may be innocent is a warning.
"""

import ast
import inspect
import sys
from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches

import msgspec

from warrener.hooks import Hooks
from warrener.worker import BatchWorker

_ATTEMPTS = "use `retry = RetryPolicy(attempts=...)`, which counts the first attempt too"
_BACKOFF = "use `retry = RetryPolicy(delay=..., factor=..., max_delay=...)`"
_RETRY_ON = "use `retry_on = {SomeError: RetryPolicy(...)}`"
_ACKS = "remove it, since a task is always acknowledged after its handler ends"
_RESULTS = "remove it, since a result is sent only to a caller that waits for it"

# These are Celery's and Dramatiq's own terms, which no worker has for another purpose.
_FOREIGN = {
    "acks_late": _ACKS,
    "acks_on_failure_or_timeout": _ACKS,
    "reject_on_worker_lost": _ACKS,
    "autoretry_for": _RETRY_ON,
    "dont_autoretry_for": _RETRY_ON,
    "soft_time_limit": "use `time_limit`",
}
# They use these too, but code in another module may have its own use for them.
_MAYBE_FOREIGN = {
    **dict.fromkeys(["max_retries", "max_attempts", "retries", "retry_kwargs"], _ATTEMPTS),
    **dict.fromkeys(["default_retry_delay", "retry_backoff", "retry_backoff_max"], _BACKOFF),
    **dict.fromkeys(["min_backoff", "max_backoff", "retry_jitter", "retry_policy"], _BACKOFF),
    **dict.fromkeys(["retry_when", "throws"], _RETRY_ON),
    **dict.fromkeys(["ignore_result", "store_results"], _RESULTS),
    **dict.fromkeys(["queue", "queue_name", "routing_key"], "use `type`, which names the queue"),
    **dict.fromkeys(["concurrency", "prefetch_multiplier"], "use `simultaneous_tasks`"),
    **dict.fromkeys(["after_return", "on_retry"], "use `on_handled`"),
    "before_start": "use `on_message`",
    "run_every": "use `schedule = Every(...)`",
    "timeout": "use `time_limit`",
}
_METHODS = {"handle", "handle_batch", "decode", *(n for n in dir(Hooks) if n[0] != "_")}


class Mistake(msgspec.Struct, frozen=True):
    message: str
    certain: bool


def find_mistakes(worker: type) -> list[Mistake]:
    ours = [cls for cls in worker.__mro__ if cls.__module__.startswith("warrener.")]
    theirs = [cls for cls in worker.__mro__ if cls not in ours]
    inherited = {name for cls in ours for name in dir(cls)}
    known = _options(ours) | (_METHODS & inherited)
    defined = {name: value for cls in reversed(theirs) for name, value in vars(cls).items()}
    found = {}
    for name, value in defined.items():
        # Descriptors, such as properties and operations, are the worker's own.
        is_own = hasattr(type(value), "__get__") and not inspect.isfunction(value)
        if name.startswith("_") or name in known or name in inherited or is_own:
            continue
        if advice := _advise(name, known - defined.keys()):
            found[name] = Mistake(f"{worker.__name__}.{name} has no effect: {advice[0]}", advice[1])
    if found and (used := _names_used(theirs)) is not None:
        return [mistake for name, mistake in found.items() if name not in used]
    return [Mistake(mistake.message, certain=False) for mistake in found.values()]


def _options(classes: Iterable[type]) -> set[str]:
    return {name for cls in classes for name in inspect.get_annotations(cls) if name[0] != "_"}


def _advise(name: str, unset: set[str]) -> tuple[str, bool] | None:
    """Return what to write instead of `name`, and whether it is certainly a mistake."""
    if advice := _FOREIGN.get(name) or _MAYBE_FOREIGN.get(name):
        return advice, name in _FOREIGN
    if name in _options(BatchWorker.__mro__) | _METHODS:
        return "it belongs to another kind of worker", False
    for meant in get_close_matches(name.lower(), unset, n=1, cutoff=0.75):
        # Near a short name, or with letters added at one end, it may be a word in its own right.
        is_typo = SequenceMatcher(None, name, meant).ratio() >= 0.88 and "_" in meant
        return f"did you mean `{meant}`?", is_typo and meant not in name and name not in meant
    return None


def _names_used(classes: list[type]) -> set[str] | None:
    """Return the names that these classes' modules use, or None if a source is unavailable."""
    names = set()
    for module in {cls.__module__ for cls in classes} - sys.stdlib_module_names:
        try:
            tree = ast.parse(inspect.getsource(sys.modules[module]))
        except (KeyError, OSError, TypeError, SyntaxError):
            return None
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(attr=name) | ast.Call(args=[_, ast.Constant(str(name)), *_]):
                    names.add(name)  # As in `self.name` or `getattr(self, "name")`.
                case ast.Name(id=name, ctx=ast.Load()):
                    names.add(name)
                case ast.FunctionDef() | ast.AsyncFunctionDef() if node.decorator_list:
                    names.add(node.name)  # The decorator may register it, as a route's does.
    return names
