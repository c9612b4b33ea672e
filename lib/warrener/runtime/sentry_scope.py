"""Gives each handler call a scope of its own in the Sentry SDK, if the worker uses that.

The SDK keeps mutable scopes in context variables, so a copy of the context still shares them.
"""

import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

Handler = Callable[[Any], Awaitable[Any]]


def with_sentry_scope(handler: Handler) -> Handler:
    """Each call starts from what the worker's import and `setup` have put in the scopes."""
    if "sentry_sdk" not in sys.modules:
        return handler
    scopes = import_module("sentry_sdk").Scope
    if not hasattr(scopes, "set_isolation_scope"):  # The SDK is older than 2.0.
        return handler
    isolation, current = scopes.get_isolation_scope(), scopes.get_current_scope()

    def call(work: Any) -> Awaitable[Any]:
        # They stay set, so that an error which `on_failure` reports has the task's user and tags.
        scopes.set_isolation_scope(isolation.fork())
        scopes.set_current_scope(current.fork())
        return handler(work)

    return call
