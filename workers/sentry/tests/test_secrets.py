"""A secret in a real SDK's event is gone from all of what is stored."""

import json
from functools import wraps

import msgspec
import pytest
import sentry_sdk

from warrener.tracking.cleanup import SECRETS, clean
from workers.sentry.convert import payload_of


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def locked(method):
    def wrapper(self, *values):
        return method(self, *values)

    return wrapper


@logged
@logged
def login(user, password):
    raise ValueError(f"{password} is wrong for {user}")


class Accounts:
    @locked
    def login(self, user, password):
        raise ValueError(f"{password} is wrong for {user}")


def try_to(log_in, typed):
    log_in("annabel", typed)


def captured(log_in):
    events = []
    client = sentry_sdk.Client(
        dsn="", default_integrations=False, before_send=lambda event, hint: events.append(event)
    )
    try:
        try_to(log_in, "".join(["sword", "fish"]))
    except ValueError as error:
        client.capture_event(*sentry_sdk.utils.event_from_exception(error, client.options))
    return json.loads(json.dumps(events[0]))


@pytest.mark.parametrize("log_in", [login, Accounts().login])
@pytest.mark.parametrize("as_sent", ["'swordfish'", "[Filtered]"])
def test_a_password_that_passes_through_a_decorator_is_in_no_frame(log_in, as_sent):
    event = captured(log_in)
    # Whether an SDK removes a variable of this name depends on its version and options.
    event["exception"]["values"][0]["stacktrace"]["frames"][-1]["vars"]["password"] = as_sent
    assert "swordfish" in json.dumps(event)

    stored = clean(msgspec.to_builtins(payload_of(event, {})))

    assert "swordfish" not in json.dumps(stored)
    assert stored["title"] == "ValueError: [filtered] is wrong for annabel"
    assert "user='annabel'" in stored["backtrace"][0]["arguments"]
    assert SECRETS not in stored


def test_a_short_password_does_not_change_where_the_error_is():
    frame = {"file": "shop/pay.py", "line": 1234, "arguments": ["password='shop'", "pin=1234"]}
    stored = clean({"title": "shop, 1234", "backtrace": [frame]})
    assert stored["title"] == "[filtered], [filtered]"
    assert (stored["backtrace"][0]["file"], stored["backtrace"][0]["line"]) == ("shop/pay.py", 1234)
