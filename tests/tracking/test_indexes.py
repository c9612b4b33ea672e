import pymongo

from tests.support.events import PROJECT
from tests.support.fleet import Fleet


def test_the_migration_indexes_what_hawk_wrote_and_changes_no_document(mongo, mongo_url):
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
        ours = {"taskKey", "resolved", "ignored"}
        if mongo.embedded:  # It has no text indexes, and the migration says so.
            assert "titleWords" in up.stdout + up.stderr
        else:
            ours.add("titleWords")
        assert set(events.index_information()) == {"_id_", "hawksOwn", *ours}
        assert "groupingTimestampAndGroupHash" in daily.index_information()

        assert fleet.command("migrate", "down").returncode == 0
        assert set(events.index_information()) == {"_id_", "hawksOwn"}
        assert "groupingTimestampAndGroupHash" in daily.index_information()
        assert [*events.find(), *daily.find()] == before
