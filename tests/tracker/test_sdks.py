"""Real SDKs, unchanged, report to a collector and workers that run as processes of their own."""

import contextlib
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pymongo
import pytest
import requests

from tests.support.fleet import Fleet
from tests.support.needs import node_package
from tests.support.ports import LOOPBACK, free_port
from tests.support.process import run
from tests.support.waiting import wait_until
from tests.tracker.receiver import receiving

APPS = Path(__file__).with_name("apps")
HOOKS = ("webhook", "slack", "loop", "telegram")
PASSWORD, CARD = "correct-horse-battery", "4242424242424242"


@pytest.fixture(scope="module")
def tracker(rabbit, mongo, redis_server, tmp_path_factory):
    port = free_port()
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        settings = {
            "REGISTRY_URL": enter(rabbit.isolated_url()),
            "MONGO_URL": enter(mongo.isolated_url()),
            "REDIS_URL": enter(redis_server.isolated_url()),
            "COLLECTOR_URL": f"http://{LOOPBACK}:{port}",
            "EVENT_SECRET": "a secret for tests",
            "WEBHOOK_ALLOWED_HOSTS": LOOPBACK,
            "LOG_LEVEL": "silly",  # every task is logged
        }
        receiver, posts = enter(receiving())
        fleet = enter(Fleet(tmp_path_factory.mktemp("fleet"), settings))
        fleet.run("sentry", "default", "javascript", "release", "grouper", "notifier", *HOOKS)
        fleet.start("collector", "--port", port).wait_for("listening")
        db = enter(pymongo.MongoClient(settings["MONGO_URL"])).get_default_database()
        yield SimpleNamespace(
            fleet=fleet, db=db, receiver=receiver, posts=posts, url=settings["COLLECTOR_URL"]
        )


@pytest.fixture
def project(tracker, request):
    """A project, made the moment before, that alerts every hook of each new error."""
    project = ask(tracker, "project", "create", request.node.name[:100])
    hooks = [f"--{name}={tracker.receiver}/{project['id']}/{name}" for name in HOOKS]
    ask(tracker, "project", "rule", "add", "-p", project["id"], *hooks)
    return project


def ask(tracker, *command):
    done = tracker.fleet.command(*command, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def run_app(project, *command):
    settings = {"SENTRY_DSN": project["dsn"], "THE_PASSWORD": PASSWORD, "THE_CARD": CARD}
    return run(command, env=settings | {"no_proxy": LOOPBACK})


def stored_twice(tracker, project, *command):
    """Run an application twice, for a first event and a repetition. Return the group."""
    outputs = [run_app(project, *command) for _ in range(2)]
    events = tracker.db[f"events:{project['id']}"]
    try:
        group = wait_until(lambda: events.find_one({"totalCount": 2}), timeout=40)
    except AssertionError:
        pytest.fail(f"not stored: {outputs}\n{[p.output[-4000:] for p in tracker.fleet.processes]}")
    assert (events.count_documents({}), group["usersAffected"]) == (1, 1)
    return group


def assert_thrown_in(group, app, statement):
    charge, checkout, *_ = group["payload"]["backtrace"]
    lines = app.read_text().splitlines()
    assert (charge["function"], checkout["function"]) == ("charge", "checkout")
    assert charge["file"].endswith(app.name)
    assert statement in lines[charge["line"] - 1]
    assert "charge(" in lines[checkout["line"] - 1]
    assert {"line": charge["line"], "content": lines[charge["line"] - 1]} in charge["sourceCode"]


def assert_alerted_and_no_secret_kept(tracker, project, kind):
    def alerts():
        return [body for path, body in tracker.posts if project["id"] in path]

    wait_until(lambda: len(alerts()) >= len(HOOKS), timeout=30)
    assert [kind in alert for alert in alerts()] == [True] * len(HOOKS)
    db = tracker.db
    places = {
        "MongoDB": repr([list(db[name].find()) for name in db.list_collection_names()]),
        "the logs": "".join(process.output for process in tracker.fleet.processes),
        "the alerts": "".join(alerts()),
    }
    assert project["id"] in places["the logs"]  # its tasks were logged
    leaks = [
        (place, text[max(0, text.find(secret) - 150) : text.find(secret) + 50])
        for place, text in places.items()
        for secret in (PASSWORD, CARD, *([project["token"]] if place != "MongoDB" else []))
        if secret in text
    ]
    assert leaks == []


def test_sentry_sdk_delivers_its_frames_and_none_of_its_secrets(tracker, project):
    app = APPS / "with_sentry.py"
    group = stored_twice(tracker, project, sys.executable, app)
    payload = group["payload"]
    assert (payload["title"], payload["release"]) == (
        "ValueError: card [filtered] was declined",
        "1.0",
    )
    assert_thrown_in(group, app, "raise ValueError")
    # Each place that held a secret did arrive.
    assert json.loads(payload["context"])["order"]["item"] == "carrots"
    assert "lettuce" in str(payload["backtrace"][0]["arguments"])
    assert "paying with" in str(payload["breadcrumbs"])
    for name in ("attempts", "Cookie", "Authorization", "X-Paid-With", "query_string"):
        assert name in payload["addons"]
    assert_alerted_and_no_secret_kept(tracker, project, "ValueError")


def test_sentry_for_node_delivers_its_frames_and_none_of_its_secrets(tracker, project):
    node_package("@sentry/node")
    app = APPS / "with_sentry.cjs"
    group = stored_twice(tracker, project, "node", app)
    assert group["payload"]["title"] == "TypeError: the basket is empty"
    assert_thrown_in(group, app, "throw new TypeError")
    assert json.loads(group["payload"]["context"])["order"]["item"] == "carrots"
    assert_alerted_and_no_secret_kept(tracker, project, "TypeError")


def test_hawks_sdk_delivers_its_frames_and_none_of_its_secrets(tracker, project):
    app = APPS / "with_hawk.py"
    group = stored_twice(tracker, project, sys.executable, app, project["token"], tracker.url)
    assert (group["payload"]["title"], group["catcherType"]) == (
        "KeyError: 'carrots'",
        "errors/python",
    )
    assert_thrown_in(group, app, "raise KeyError")
    assert json.loads(group["payload"]["context"])["item"] == "carrots"
    assert_alerted_and_no_secret_kept(tracker, project, "KeyError")


def test_an_uploaded_map_restores_the_frames_of_a_browsers_event(tracker):
    project = ask(tracker, "project", "create", "site")
    token = ask(tracker, "token", "create", "build", "--role", "uploader", "-p", "site")["token"]
    source = "function charge() {\n  throw new Error();\n}\n" + "// padding\n" * 150_000
    content = {"version": 3, "sources": ["pay.js"], "sourcesContent": [source], "mappings": "AACE"}
    frame = {"file": "https://example.com/app.js", "line": 1, "column": 9}
    payload = {"title": "Error", "release": "2.0", "backtrace": [frame]}
    with requests.Session() as http:
        http.trust_env = False
        http.post(
            f"{tracker.url}/release",
            headers={"Authorization": f"Bearer {token}"},
            data={"release": "2.0"},
            files={"file": ("app.js.map", json.dumps(content))},
        ).raise_for_status()
        wait_until(lambda: tracker.db.releases.find_one({"files.mapFileName": "app.js.map"}))
        report = {"token": project["token"], "catcherType": "errors/javascript", "payload": payload}
        http.post(tracker.url, json=report).raise_for_status()
    group = wait_until(tracker.db[f"events:{project['id']}"].find_one)
    (frame,) = group["payload"]["backtrace"]
    assert (frame["file"], frame["line"], frame["function"]) == ("pay.js", 2, "charge")


def test_sentry_sdk_stops_sending_once_it_is_past_the_rate(tracker):
    project = ask(tracker, "project", "create", "limited")
    tracker.fleet.command("project", "limit", "2", "--per", "week", "-p", "limited")
    # The collector may have read the project before its limit. An unknown key has it read again.
    with requests.Session() as session:
        session.trust_env = False
        assert (
            session.post(f"{tracker.url}/api/0/envelope/?sentry_key={'0' * 64}").status_code == 401
        )
    application = """if True:
        import sentry_sdk
        sentry_sdk.init(auto_enabling_integrations=False)
        for number in range(3):
            print(sentry_sdk.get_client().transport.is_healthy())
            sentry_sdk.capture_message("again")
            sentry_sdk.flush(30)
        print(sentry_sdk.get_client().transport.is_healthy())
    """
    assert run_app(project, sys.executable, "-c", application).stdout.split() == [
        *("True", "True", "True", "False")
    ]
    wait_until(lambda: tracker.db[f"events:{project['id']}"].find_one({"totalCount": 2}))
