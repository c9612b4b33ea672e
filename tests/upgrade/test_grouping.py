"""Real SDKs send the same events before and after the upgrade."""

import json
import sys

import pymongo
import pytest

from tests.support.events import Stored
from tests.support.needs import node_package
from tests.support.ports import LOOPBACK, free_port
from tests.tracker.receiver import receiving
from tests.tracker.test_grouping import bug_of, run_app
from tests.upgrade.version import assert_kept, wait_for

pytestmark = pytest.mark.slow

WORKERS = ("sentry", "default", "javascript", "grouper", "notifier", "webhook")
# The stored fingerprint is masked, so nothing tells these bugs from the one that began the group.
INDISTINCT = "secret's name in a fingerprint"


@pytest.fixture
def settings(settings):
    return settings | {
        "EVENT_SECRET": "a secret for tests",
        "WEBHOOK_ALLOWED_HOSTS": LOOPBACK,
        "COLLECTOR_URL": f"http://{LOOPBACK}:{free_port()}",
    }


@pytest.fixture
def database(settings):
    with pymongo.MongoClient(settings["MONGO_URL"]) as client:
        yield client.get_default_database()


def errors(version):
    rows = version.ask("errors", "list", "--status", "all", "--limit", "1000")
    for row in rows:
        del row["title"]  # it is shown masked, and versions differ in what they mask
    return sorted(rows, key=lambda row: row["id"])


def test_ignored_bugs_stay_ignored_and_only_those_hidden_in_them_are_new(
    old, new, settings, database
):
    def report_all(version):
        before = stored_count()
        workers = version.run(*WORKERS)
        port = settings["COLLECTOR_URL"].rpartition(":")[2]
        collector = version.fleet.start("collector", "--port", port)
        collector.wait_for("listening")
        apps = [(sys.executable, "bugs.py"), ("node", "bugs.cjs")]
        sent = sum(int(run_app(project, *app)) for app in apps)
        wait_for(stored_count, before + sent)
        wait_for(lambda: version.backlog("grouper", "notifier", "sender/webhook"), {})
        assert (collector.stop(), workers.stop()) == (0, 0)

    def stored_count():
        return sum(row["count"] for row in database[f"dailyEvents:{project['id']}"].find())

    node_package("@sentry/node")
    old.do("migrate", "up")
    project = old.ask("project", "create", "shop")
    report_all(old)
    old.do("errors", "ignore", *(row["id"] for row in errors(old)))
    ignored = errors(old)

    with receiving() as (url, posts):
        old.do("project", "rule", "add", "--webhook", url)
        new.do("migrate", "up")
        assert_kept(ignored, errors(new))
        before = Stored(database, project["id"])
        report_all(new)

    begun = {bug_of(group) for group in before.groups}
    hidden = {bug for bug in map(bug_of, before.repetitions) if bug[0] != INDISTINCT} - begun
    assert {("two functions", "refund"), ("raised in except", "fall_back")} <= hidden
    old_hashes = {row["groupHash"] for row in ignored}
    added = [g for g in Stored(database, project["id"]).groups if g["groupHash"] not in old_hashes]
    assert sorted(map(bug_of, added)) == sorted(hidden)

    kept = [row for row in errors(new) if row["groupHash"] in old_hashes]
    assert [(row["id"], row["status"]) for row in kept] == [(r["id"], "ignored") for r in ignored]
    assert all(now["count"] > then["count"] for now, then in zip(kept, ignored, strict=True))
    entries = [each for _, body in posts for each in json.loads(body)["payload"]["events"]]
    alerted = {each["event"]["groupHash"] for each in entries}
    assert alerted and not alerted & old_hashes
