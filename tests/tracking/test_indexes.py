import json

import pymongo

from tests.support.environment import ROOT
from tests.support.events import PROJECT
from tests.support.fleet import Fleet

MIGRATIONS = list((ROOT / "migrations").glob("2*.py"))


def test_the_migration_indexes_what_hawk_wrote_and_can_be_undone(mongo_url):
    row = {"groupHash": "a", "groupingTimestamp": 0}
    with pymongo.MongoClient(mongo_url) as client, Fleet(env={"MONGO_URL": mongo_url}) as fleet:
        database = client.get_default_database()
        events, daily = database[f"events:{PROJECT}"], database[f"dailyEvents:{PROJECT}"]
        events.insert_many([{"groupHash": "a"}, {"groupHash": "a"}])  # no unique index can be made
        events.create_index("timestamp", name="hawksOwn")
        daily.insert_many([{**row}, {**row}])
        before = [*events.find(), *daily.find()]

        up = fleet.command("migrate", "up")
        assert up.returncode == 0, up.stderr
        assert "groupHashUnique" in up.stdout + up.stderr
        ours = {"taskKey", "resolved", "ignored", "labels", "payloadTitle"}
        assert set(events.index_information()) == {"_id_", "hawksOwn", *ours}
        assert "groupingTimestampAndGroupHash" in daily.index_information()

        for _ in MIGRATIONS:
            assert fleet.command("migrate", "down").returncode == 0
        assert set(events.index_information()) == {"_id_", "hawksOwn", "payloadTitle"}
        assert "groupingTimestampAndGroupHash" in daily.index_information()
        assert [*events.find(), *daily.find()] == before


def test_the_migration_labels_stored_occurrences(mongo_url):
    addons = json.dumps({"sentry": {"environment": "staging", "tags": {"password": "hunter2"}}})
    first = {"title": "x", "release": "1", "addons": addons}
    delta = {"release": [None, "2"], "user": [{"id": 7}], "title": [None, "y"]}
    with pymongo.MongoClient(mongo_url) as client, Fleet(env={"MONGO_URL": mongo_url}) as fleet:
        database = client.get_default_database()
        events, repetitions = database[f"events:{PROJECT}"], database[f"repetitions:{PROJECT}"]
        events.insert_one({"groupHash": "a", "payload": first})
        repetitions.insert_many([{"groupHash": hash, "delta": json.dumps(delta)} for hash in "ab"])

        assert fleet.command("migrate", "up").returncode == 0
        shared = ["environment=staging", "level=error", "tag:password=[filtered]"]
        assert [row.get("labels") for row in (*events.find(), *repetitions.find())] == [
            ["release=1", *shared],
            ["user=7", "release=2", *shared],
            None,
        ]
