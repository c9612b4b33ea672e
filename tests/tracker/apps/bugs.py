"""Reports cases of grouping through sentry-sdk. Reads SENTRY_DSN, and prints how many it sent.

Each event has two tags: its case, and the bug that it is an occurrence of.
"""

import contextlib
import json
import logging
import sys
import uuid

import sentry_sdk

log = logging.getLogger("shop")
sent = []

VALUES = {
    "integer": [7, 1234, -5],
    "uuid": [uuid.uuid5(uuid.NAMESPACE_DNS, name) for name in "abc"],
    "ip and port": ["10.0.0.1:5432", "192.168.1.20:6432", "172.16.0.9:80"],
    "0x address": ["0x7f3a2c0b1d90", "0xdeadbeef", "0x10"],
    "e-mail": ["ann@example.com", "bob.lee@example.org", "cy+x@mail.example.net"],
    "duration": ["30s", "1.5 seconds", "250ms"],
    "token": ["Zk3p-Qw8_rTxYb2LmNv0aA", "9f86d081884c7d659a2feaa0", "k3j4h5g6"],
    "date": ["2026-01-05T10:00:00Z", "Tue, 5 Jan 2027 19:24:10 GMT", "3 March 2025"],
}


@contextlib.contextmanager
def occurrence(case, bug="", fingerprint=None):
    with sentry_sdk.isolation_scope() as scope:
        scope.set_tags({"case": case, "bug": bug})
        if fingerprint:
            scope.fingerprint = fingerprint
        yield


def report(case, function, *arguments, bug="", fingerprint=None):
    with occurrence(case, bug, fingerprint):
        try:
            function(*arguments)
        except Exception as error:
            sentry_sdk.capture_exception(error)


def failing(name):
    """A function of its own for each case, so that cases do not share a group."""

    def fail(message):
        raise ValueError(message)

    fail.__code__ = fail.__code__.replace(co_name=name, co_qualname=name)
    return fail


def look_up(word):
    return {}[word]


def charge():
    raise RuntimeError("it failed")


def refund():
    raise RuntimeError("it failed")


def call_provider():
    raise TimeoutError("the provider is slow")


def pay():
    try:
        call_provider()
    except TimeoutError as error:
        raise ConnectionError("cannot pay") from error


def ship():
    try:
        call_provider()
    except TimeoutError as error:
        raise LookupError("cannot ship") from error


def fall_back():
    try:
        call_provider()
    except TimeoutError:
        None.cached  # noqa: B018


def gather(*members):
    errors = []
    for member in members:
        try:
            member() if callable(member) else look_up(member)
        except Exception as error:
            errors.append(error)
    raise ExceptionGroup("the batch failed", errors)


def descend(depth):
    return descend(depth - 1) if depth else 1 / 0


def parse(text):
    return json.loads(text)


def exceptions():
    for kind, values in VALUES.items():
        for value in values:
            report(f"raise with {kind}", failing(f"with {kind}"), f"cannot use {value}")
    for word in ("apple", "pear", "plum"):
        report("KeyError", look_up, word)
        report("one fingerprint", failing(word), f"no {word}", fingerprint=["fruit"])
        report("same error", failing("same"), "the same")
    for name in ("stripe", "paypal", "adyen") * 2:
        fail, by_provider = failing("provider"), ["{{ default }}", name]
        report("three fingerprints", fail, "declined", bug=name, fingerprint=by_provider)
        report("secret's name in a fingerprint", fail, "no", bug=name, fingerprint=["auth", name])
    for _ in range(2):
        for case, functions in {
            "two functions": (charge, refund),
            "one cause": (pay, ship),
            "raised in except": (call_provider, fall_back),
        }.items():
            for function in functions:
                report(case, function, bug=function.__name__)
    report("other members", gather, charge, refund, bug="refund")
    report("other members", gather, charge, pay, bug="pay")
    report("members reordered", gather, ship, "apple")
    report("members reordered", gather, "pear", ship)
    report("members repeated", gather, "apple")
    report("members repeated", gather, "apple", "pear", "plum")
    for depth in (0, 3, 40):
        report("recursion", descend, depth)
    for text in ("", "[1", "{'a'}"):
        report("paths through a library", parse, text)


def messages():
    for number, word in enumerate(("apple", "pear", "plum")):
        with occurrence("log with integers"):
            log.error("Sync failed for %s", number)
        with occurrence("log with words"):
            log.error("Import failed for %s", word)
        with occurrence("log with a mapping"):
            log.error("No stock of %(fruit)s", {"fruit": word})
        with occurrence("log with an f-string"):
            log.error(f"shipment {number} lost")
        with occurrence("log with a bare template", word):
            log.error("%s", f"the {word} press is down")
        with occurrence("log with a stack", word):
            log.error(f"no {word} for %s", number, stack_info=True)
        with occurrence("log.exception"):
            try:
                failing("logged")(word)
            except ValueError:
                log.exception(f"cannot slice the {word}")
    for kind, values in VALUES.items():
        for value in values:
            with occurrence(f"message with {kind}"):
                sentry_sdk.capture_message(f"The {kind.replace('0x ', '')} {value} was refused")


def views():
    import django
    from django.conf import settings
    from django.db import connection
    from django.test import Client
    from django.urls import path

    def orders(request, number):
        raise ValueError("bad state")

    def invoices(request, number):
        raise ValueError("bad state")

    def stock(request, number):
        connection.cursor().execute(f"SELECT * FROM stock_{'abc'[number]}")

    def prices(request, number):
        connection.cursor().execute("SELECT * FROM stock_a")

    cases = {"Django views": (orders, invoices), "Django database": (stock, prices)}
    routes = [path(f"{v.__name__}/<int:number>", v) for pair in cases.values() for v in pair]
    sys.modules[__name__].urlpatterns = routes
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    settings.configure(ROOT_URLCONF=__name__, DATABASES={"default": database}, ALLOWED_HOSTS=["*"])
    django.setup()
    for case, pair in cases.items():
        for view in pair:
            for number in range(3):
                with occurrence(case, view.__name__):
                    Client(raise_request_exception=False).get(f"/{view.__name__}/{number}")


def main():
    from sentry_sdk.integrations.django import DjangoIntegration
    from sentry_sdk.integrations.logging import LoggingIntegration

    sentry_sdk.init(
        integrations=[DjangoIntegration(), LoggingIntegration(event_level=logging.ERROR)],
        auto_enabling_integrations=False,
        transport_queue_size=1000,
        before_send=lambda event, _hint: sent.append(event) or event,
    )
    exceptions()
    messages()
    views()
    sentry_sdk.flush(120)
    print(len(sent))


main()
