"""Real SDKs report bugs, and each must become one group. The right numbers are model-labelled."""

import contextlib
import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pymongo
import pytest
import requests
from playwright.sync_api import sync_playwright

from tests.dashboard.conftest import QUIET
from tests.support.environment import ROOT
from tests.support.events import Stored
from tests.support.fleet import Fleet
from tests.support.needs import node_package, unavailable
from tests.support.ports import LOOPBACK, free_port
from tests.support.process import run
from tests.support.waiting import wait_until
from tests.tracker.receiver import receiving

pytestmark = pytest.mark.slow

APPS = Path(__file__).with_name("apps")
KINDS = ("integer", "uuid", "ip and port", "0x address", "e-mail", "duration", "token", "date")
PYTHON = {
    **{f"{how} with {kind}": 1 for how in ("raise", "message") for kind in KINDS},
    "KeyError": 1,
    "same error": 1,
    "one fingerprint": 1,
    "three fingerprints": 3,
    "secret's name in a fingerprint": 3,
    "two functions": 2,
    "one cause": 2,
    "raised in except": 2,
    "other members": 2,
    "members reordered": 1,
    "members repeated": 1,
    "recursion": 1,
    "paths through a library": 1,
    "log with integers": 1,
    "log with words": 1,
    "log with a mapping": 1,
    "log with an f-string": 1,
    "log with a bare template": 3,
    "log with a stack": 3,
    "log.exception": 1,
    "Django views": 2,
    "Django database": 2,
}
NODE = {
    "Node: integer": 1,
    "Node: two functions": 2,
    "Node: one cause": 2,
    "Node: recursion": 1,
    "Node: message": 1,
    "Node: other messages": 3,
    "Node: thrown text": 3,
    "Node: template": 1,
    "Node: unnamed functions": 2,
    "Node: members reordered": 1,
    "Node: other members": 2,
}
BROWSER = {
    **{f"{kind}: integer": 1 for kind in ("minified", "mapped")},
    **{f"{kind}: two properties": 2 for kind in ("minified", "mapped")},
    **{f"{kind}: not a function": 1 for kind in ("minified", "mapped")},
    "mapped: two functions": 2,
}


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
            "SOURCE_MAP_WAIT": "0",
        }
        fleet = enter(Fleet(tmp_path_factory.mktemp("fleet"), settings))
        fleet.run("sentry", "default", "javascript", "release", "grouper", "notifier", "slack")
        fleet.start("collector", "--port", port).wait_for("listening")
        db = enter(pymongo.MongoClient(settings["MONGO_URL"])).get_default_database()
        yield SimpleNamespace(fleet=fleet, db=db, url=settings["COLLECTOR_URL"])


def ask(tracker, *command):
    done = tracker.fleet.command(*command, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def run_app(project, *command):
    """Return what it printed last."""
    done = run(command, cwd=APPS, env={"SENTRY_DSN": project["dsn"], "no_proxy": LOOPBACK})
    assert done.returncode == 0, done.stderr
    return done.stdout.split()[-1]


def stored_when_whole(tracker, project, sent):
    def counted():
        rows = tracker.db[f"dailyEvents:{project['id']}"].find()
        return sum(row["count"] for row in rows)

    wait_until(lambda: counted() >= sent, timeout=120, interval=0.2)
    assert counted() == sent
    return Stored(tracker.db, project["id"])


def bug_of(occurrence):
    labels = dict(label.split("=", 1) for label in occurrence["labels"])
    return labels["tag:case"], labels["tag:bug"]


def assert_one_group_for_each_bug(stored, expected):
    groups_of, bugs_in, groups_in = defaultdict(set), defaultdict(set), defaultdict(set)
    for occurrence in (*stored.groups, *stored.repetitions):
        bug, hash = bug_of(occurrence), occurrence["groupHash"]
        groups_of[bug].add(hash)
        bugs_in[hash].add(bug)
        groups_in[bug[0]].add(hash)
    assert {case: len(groups) for case, groups in groups_in.items()} == expected
    assert [bug for bug, groups in groups_of.items() if len(groups) > 1] == []
    assert [bugs for bugs in bugs_in.values() if len(bugs) > 1] == []


def titles_in(stored, case):
    own = (group for group in stored.groups if f"tag:case={case}" in group["labels"])
    return {group["payload"]["title"] for group in own}


def test_sentry_sdk_with_logging_and_django(tracker):
    project = ask(tracker, "project", "create", "python")
    with receiving() as (url, posts):
        rule = ("project", "rule", "add", "-p", "python", "--including", "no such table")
        ask(tracker, *rule, "--slack", url)
        sent = int(run_app(project, sys.executable, "bugs.py"))
        stored = stored_when_whole(tracker, project, sent)
        assert_one_group_for_each_bug(stored, PYTHON)
        wait_until(lambda: any("in stock" in body for _, body in list(posts)), timeout=60)
    assert titles_in(stored, "one cause") == {
        "ConnectionError: cannot pay",
        "LookupError: cannot ship",
    }
    (hidden,) = ask(tracker, "errors", "list", "-p", "python", "attribute cached")
    assert (hidden["count"], hidden["groupedBy"]) == (2, "stack")


def test_sentry_for_node(tracker):
    node_package("@sentry/node")
    project = ask(tracker, "project", "create", "node")
    stored = stored_when_whole(tracker, project, int(run_app(project, "node", "bugs.cjs")))
    assert_one_group_for_each_bug(stored, NODE)
    assert titles_in(stored, "Node: message") == {"parcel 0 lost"}
    assert titles_in(stored, "Node: one cause") == {"Error: cannot pay", "Error: cannot ship"}


def test_an_event_is_found_by_the_id_that_the_sdk_returned(tracker):
    project = ask(tracker, "project", "create", "ids")
    application = """if True:
        import sentry_sdk
        sentry_sdk.init(auto_enabling_integrations=False, environment="staging")
        ids = []
        for number in range(3):
            sentry_sdk.set_user({"id": number, "email": "ann@example.com", "plan": "gold"})
            ids.append(sentry_sdk.capture_message(f"shipment {number} lost"))
        sentry_sdk.flush(60)
        print(",".join(ids))
    """
    ids = run_app(project, sys.executable, "-c", application).split(",")
    stored_when_whole(tracker, project, 3)
    for number, id in enumerate(ids):
        shown = ask(tracker, "errors", "show", id)
        assert (shown["count"], shown["payload"]["title"]) == (3, f"shipment {number} lost")
        user = {"id": str(number), "email": "ann@example.com", "plan": "gold"}
        assert shown["payload"]["user"] == user


def build(project, release, folder):
    """Each release has other minified names, and another hash in its file's name."""
    filler = "".join(f"window.f{n} = (zq) => zq.{release * 400};\n" for n in range(20))
    defined = {"DSN": project["dsn"], "RELEASE": release}
    done = run(
        [
            ROOT / "node_modules/.bin/esbuild",
            *("--bundle", "--minify", "--sourcemap", "--sourcefile=src/shop.js"),
            *(f"--define:{name}={json.dumps(value)}" for name, value in defined.items()),
            *(f"--outdir={folder}", "--entry-names=shop-[hash]"),
        ],
        cwd=ROOT,
        input=filler + (APPS / "bugs_in_browser.js").read_text(),
    )
    assert done.returncode == 0, done.stderr
    return next(folder.glob("*.js"))


def upload_map(tracker, project, release, script):
    create = ("token", "create", release, "--role", "uploader", "-p", project["id"])
    token = ask(tracker, *create)["token"]
    name = f"{script.name}.map"
    with requests.Session() as http:
        http.trust_env = False
        http.post(
            f"{tracker.url}/release",
            headers={"Authorization": f"Bearer {token}"},
            data={"release": release},
            files={"file": (name, script.with_name(name).read_bytes())},
        ).raise_for_status()
    wait_until(lambda: tracker.db.releases.find_one({"files.mapFileName": name}), timeout=60)


def test_minified_bundles_in_chromium_with_and_without_maps(tracker, tmp_path):
    node_package("@sentry/browser")
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    project, sent = ask(tracker, "project", "create", "browser"), 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        for release, has_maps in {"j": False, "k": False, "w": True, "x": True}.items():
            script = build(project, release, tmp_path / release)
            if has_maps:
                upload_map(tracker, project, release, script)
            page = browser.new_page()
            page.route("**/*.js", lambda route, _request, path=script: route.fulfill(path=path))
            page.goto(f"{tracker.url}/health")
            page.add_script_tag(url=f"/assets/{script.name}")
            sent += page.evaluate("hasMaps => reportAll(hasMaps)", has_maps)
        browser.close()
    assert_one_group_for_each_bug(stored_when_whole(tracker, project, sent), BROWSER)
