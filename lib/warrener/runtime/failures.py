"""The failure policy: whether a task that failed is retried or stashed."""

import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from warrener.errors import CriticalError, NonCriticalError, Postponed, WarrenerError
from warrener.log import without_known_secrets
from warrener.masking import mask_text
from warrener.protocol.message import (
    ATTEMPT,
    CRASHES,
    DUE,
    FAILURES,
    MAX_ATTEMPTS,
    MAX_DELAY,
    REASON,
    RETRY,
    STASHED_AT,
    TRACEBACK,
    Message,
)
from warrener.protocol.outcome import Retry, Stash
from warrener.retry import RetryPolicy
from warrener.stores.outages import is_outage
from warrener.worker import Worker

_POLICIES = {CriticalError: RetryPolicy(attempts=None), NonCriticalError: RetryPolicy(attempts=1)}
_REASON_LENGTH = 500
_TRACEBACK_LENGTH = 6000


def outcome_for(worker: Worker[Any], message: Message, error: BaseException) -> Retry | Stash:
    # The attempt ended without crashing the process, so the crash count starts again.
    reset: dict[str, Any] = {CRASHES: None, DUE: None}
    if isinstance(error, Postponed):
        return Retry(message.with_headers(reset), error.delay, error)
    policy = _policy_for(worker, message, error)
    # Retries with no limit, such as those during an outage, do not count toward `attempts`.
    failures = message.number(FAILURES) + (policy.attempts is not None)
    if policy.attempts is not None and failures >= policy.attempts:
        return stash(message, error)
    delay = policy.delay_after(message.attempt)
    if isinstance(error, CriticalError) and isinstance(error.delay, int | float):
        delay = min(max(delay, error.delay), MAX_DELAY)
    counts = {ATTEMPT: message.attempt + 1, FAILURES: failures or None}
    left = None if policy.attempts is None else policy.attempts - failures
    return Retry(message.with_headers(reset | counts), delay, error, left)


def stash(message: Message, error: BaseException) -> Stash:
    trace = "".join(traceback.format_exception(error)) if error.__traceback__ else ""
    trace = without_known_secrets(trace, message)
    record = {
        REASON: describe(error, message),
        TRACEBACK: _escape_surrogates(trace[-_TRACEBACK_LENGTH:]) or None,
        ATTEMPT: message.attempt,
        STASHED_AT: int(time.time() * 1000),
    }
    return Stash(message.with_headers(record), error)


def is_critical(error: BaseException) -> bool:
    return is_outage(error) or any(isinstance(each, CriticalError) for each in _members(error))


def describe(error: BaseException, task: Message | None = None) -> str:
    """Return one short line about any error, with secrets masked, including those of `task`."""
    first = next(_members(error))
    try:
        text = " ".join(without_known_secrets(str(first), task)[: 2 * _REASON_LENGTH].split())
    except Exception:
        text = ""
    if not (text and isinstance(first, WarrenerError)):
        text = f"{type(first).__name__}: {text}".removesuffix(": ")
    return _escape_surrogates(mask_text(text)[:_REASON_LENGTH])


def _policy_for(worker: Worker[Any], message: Message, error: BaseException) -> RetryPolicy:
    policies: dict[Any, RetryPolicy] = {**_POLICIES, **worker.retry_on}
    default = worker.retry
    if isinstance(given := message.headers.get(RETRY), str):
        with suppress(msgspec.DecodeError):
            default = msgspec.json.decode(given, type=RetryPolicy)
    if attempts := message.number(MAX_ATTEMPTS):
        default = default.with_attempts(attempts)

    def policy_of(member: BaseException) -> RetryPolicy:
        named = next((policies[kind] for kind in type(member).__mro__ if kind in policies), None)
        is_catch_all = named is policies.get(Exception)
        if (named is None or is_catch_all) and is_outage(member):
            return policies[CriticalError]
        return named or default

    # In an exception group, the member that allows the most attempts decides.
    return max(map(policy_of, _members(error)), key=lambda policy: policy.attempts or float("inf"))


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _members(member)
    else:
        yield error


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
