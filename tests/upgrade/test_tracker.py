import json

import pytest
import requests

from tests.support.ports import LOOPBACK, free_port
from tests.tracker.receiver import receiving
from tests.upgrade.version import assert_kept, wait_for

pytestmark = pytest.mark.slow

WORKERS = ("sentry", "default", "javascript", "release", "grouper", "notifier", "webhook")
SOURCE_MAP = {
    "version": 3,
    "sources": ["pay.js"],
    "sourcesContent": ["function charge() {\n  throw new Error();\n}\n"],
    "mappings": "AACE",
}
MINIFIED_FRAME = {"file": "https://example.com/app.js", "line": 1, "column": 9}


@pytest.fixture
def settings(settings):
    return settings | {"EVENT_SECRET": "a secret for tests", "WEBHOOK_ALLOWED_HOSTS": LOOPBACK}


@pytest.fixture
def receiver():
    with receiving() as (url, posts):
        yield url, posts


class Application:
    """Starts a version's collector, and reports to it with a project's credentials."""

    def __init__(self, version, project):
        port = free_port()
        self.collector = version.fleet.start("collector", "--port", port)
        self.collector.wait_for("listening")
        self._url = f"http://{LOOPBACK}:{port}"
        self._token = project["token"]
        self._key = project["dsn"].partition("//")[2].partition("@")[0]

    def report(self, title, user="ann", catcher="errors/python", **fields):
        payload = {"title": title, "user": {"id": user}, **fields}
        self._post("/", json={"token": self._token, "catcherType": catcher, "payload": payload})

    def report_from_browser(self, title):
        self.report(title, catcher="errors/javascript", release="2.0", backtrace=[MINIFIED_FRAME])

    def report_as_sentry(self, event_id):
        frame = {"filename": "pay.py", "function": "charge", "lineno": 2, "in_app": True}
        error = {"type": "KeyError", "value": "'sku'", "stacktrace": {"frames": [frame]}}
        event = {"event_id": event_id, "platform": "python", "exception": {"values": [error]}}
        envelope = "\n".join(map(json.dumps, [{"event_id": event_id}, {"type": "event"}, event]))
        self._post(f"/api/0/envelope/?sentry_key={self._key}", data=envelope)

    def upload_source_map(self):
        self._post(
            "/release",
            headers={"Authorization": f"Bearer {self._token}"},
            data={"release": "2.0"},
            files={"file": ("app.js.map", json.dumps(SOURCE_MAP))},
        )

    def _post(self, path, **request):
        with requests.Session() as http:
            http.trust_env = False
            http.post(self._url + path, timeout=30, **request).raise_for_status()


def errors(version):
    rows = version.ask("errors", "list", "--status", "all")
    return sorted(rows, key=lambda row: (row["title"], row["firstSeen"]))


def summary(version):
    return [(row["title"], row["status"], row["count"], row["users"]) for row in errors(version)]


def alerts(posts):
    """Sorted pairs of a rule's path and an error's title."""
    return sorted(
        (path, entry["event"]["title"])
        for path, body in list(posts)
        for entry in json.loads(body)["payload"]["events"]
    )


def test_projects_rules_source_maps_and_marked_errors_go_on(old, new, receiver):
    url, posts = receiver
    old.do("migrate", "up")
    project = old.ask("project", "create", "shop")
    old.do("project", "limit", "1000", "--per", "hour")
    old.do("project", "pattern", "add", r"^Timeout after \d+")
    add_rule = ("project", "rule", "add", "--webhook")
    old.do(*add_rule, f"{url}/new")
    old.do(*add_rule, f"{url}/often", "--threshold", "3", "--including", "Frequent")
    old.do("project", "rule", "disable", old.ask(*add_rule, f"{url}/off")["id"])

    workers, app = old.run(*WORKERS), Application(old, project)
    app.upload_source_map()
    app.report("Frequent", context={"cart": 1})
    app.report("Frequent", context={"cart": 2})
    for title in ("Fixed", "Ignored", "Returns", "Timeout after 5"):
        app.report(title)
    app.report_as_sentry("a" * 32)
    titles = ["Fixed", "Frequent", "Ignored", "KeyError: 'sku'", "Returns", "Timeout after 5"]
    wait_for(lambda: alerts(posts), [("/new", title) for title in titles])
    wait_for(lambda: [row["count"] for row in errors(old)], [1, 2, 1, 1, 1, 1])
    wait_for(lambda: old.backlog("release"), {})
    assert workers.stop() == 0
    ids = {row["title"]: row["groupHash"][:12] for row in errors(old)}
    old.do("errors", "resolve", ids["Fixed"], ids["Returns"])
    old.do("errors", "ignore", ids["Ignored"])
    app.report("Queued")
    app.report_as_sentry("b" * 32)
    assert app.collector.stop() == 0
    listings = [("project", "list"), ("project", "rule", "list"), ("project", "pattern", "list")]
    listed = {command: old.ask(*command) for command in listings}
    stored = errors(old)
    repetition = old.ask("errors", "show", ids["Frequent"])
    posts.clear()

    new.do("migrate", "up")
    for command, rows in listed.items():
        assert_kept(rows, new.ask(*command))
    assert_kept([project], [new.ask("project", "show")])
    assert_kept(stored, errors(new))
    assert_kept([repetition], [new.ask("errors", "show", ids["Frequent"])])

    workers, app = new.run(*WORKERS), Application(new, project)
    app.report("Frequent", user="bob")
    for title in ("Ignored", "Returns", "Timeout after 9"):
        app.report(title)
    app.report_as_sentry("a" * 32)  # It was counted before the upgrade.
    app.report_as_sentry("c" * 32)
    app.report_from_browser("Minified")
    expected = [
        ("Fixed", "resolved", 1, 1),
        ("Frequent", "open", 3, 2),
        ("Ignored", "ignored", 2, 1),
        ("KeyError: 'sku'", "open", 3, 0),
        ("Minified", "open", 1, 1),
        ("Queued", "open", 1, 1),
        ("Returns", "regressed", 2, 1),
        ("Timeout after 5", "open", 2, 1),
    ]
    alerted = [
        ("/new", "Minified"),
        ("/new", "Queued"),
        ("/new", "Returns"),
        ("/often", "Frequent"),
    ]
    wait_for(lambda: summary(new), expected)
    wait_for(lambda: alerts(posts), alerted)
    wait_for(new.backlog, {})
    assert workers.stop() == 0
    assert (summary(new), alerts(posts)) == (expected, alerted)

    (minified,) = new.ask("errors", "list", "Minified")
    (frame,) = new.ask("errors", "show", minified["groupHash"][:12])["payload"]["backtrace"]
    assert (frame["file"], frame["line"], frame["function"]) == ("pay.js", 2, "charge")
