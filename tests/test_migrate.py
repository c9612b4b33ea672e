import json
import signal
import sys
from pathlib import Path

import pymongo
import pytest

from tests.support.ports import free_port
from tests.support.process import run
from tests.support.waiting import wait_until
from warrener.env import Env
from warrener.migrate import MigrationError, Migrator, create_migration

RECORDS_ITSELF = """
    async def up(db):
        await db.steps.insert_one({{"step": "up {name}"}})

    async def down(db):
        await db.steps.insert_one({{"step": "down {name}"}})
"""

# It blocks the loop on purpose: the lock must be renewed regardless.
WAITS_FOR_A_FILE = """
    import os, time

    async def up(db):
        print("migrating", flush=True)
        while not os.path.exists("go"):
            time.sleep(0.02)
        await db.steps.insert_one({"step": "slow"})
"""


@pytest.fixture
def db(fleet, mongo_url, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    fleet.env.update(MONGO_URL=mongo_url, MIGRATE_LOCK_SECONDS="2")
    with pymongo.MongoClient(mongo_url) as client:
        yield client.get_default_database()


def add(fleet, *names):
    for name in names:
        fleet.write(f"migrations/{name}.py", RECORDS_ITSELF.format(name=name))


def steps(db):
    return [row["step"] for row in db.steps.find()]


def migrator(fleet):
    return Migrator(fleet.directory, Env({"MONGO_URL": fleet.env["MONGO_URL"]}), print)


async def states(fleet):
    return {each.name: each.state for each in await migrator(fleet).status()}


async def test_up_applies_each_once_in_order_and_down_reverts_the_last_applied(fleet, db):
    add(fleet, "10_last", "2_first", "_helper")
    await migrator(fleet).up()
    add(fleet, "3_merged_late")
    await migrator(fleet).up()
    await migrator(fleet).down()
    assert steps(db) == ["up 2_first", "up 10_last", "up 3_merged_late", "down 3_merged_late"]
    assert await states(fleet) == {
        "2_first": "applied",
        "10_last": "applied",
        "3_merged_late": "pending",
    }


async def test_nothing_runs_if_a_pending_file_does_not_load(fleet, db):
    add(fleet, "1_good")
    fleet.write("migrations/2_sync.py", "def up(db): ...")
    with pytest.raises(MigrationError, match=r"2_sync\.py needs `async def up\(db\)`"):
        await migrator(fleet).up()
    assert steps(db) == []


async def test_an_applied_migration_whose_file_is_gone_is_shown_and_not_reverted(fleet, db):
    add(fleet, "1_kept", "2_gone")
    await migrator(fleet).up()
    (fleet.directory / "migrations/2_gone.py").unlink()
    with pytest.raises(MigrationError, match="Restore the file"):
        await migrator(fleet).down()
    assert await states(fleet) == {"1_kept": "applied", "2_gone": "missing"}


async def test_a_created_migration_stays_in_its_folder_and_applies_as_it_is(fleet, db):
    path = create_migration(fleet.directory, "../Add invoice-index")
    assert path.parent == fleet.directory / "migrations"
    assert path.name.endswith("_add_invoice_index.py")
    await migrator(fleet).up()
    assert await states(fleet) == {path.stem: "applied"}
    with pytest.raises(MigrationError, match="A name needs"):
        create_migration(fleet.directory, "..")


def test_a_failure_records_what_came_before_and_runs_nothing_after(fleet, db):
    add(fleet, "1_first", "3_third")
    fleet.write("migrations/2_second.py", "async def up(db):\n    raise KeyError('boom')")

    failed = fleet.command("migrate", "up")
    assert failed.returncode == 1
    assert f"Database: {db.name} on " in failed.stdout
    assert "2_second.py, line 2: KeyError: 'boom'" in failed.stderr
    assert steps(db) == ["up 1_first"]
    assert db.warrener_migration_lock.find_one() is None

    listed = json.loads(fleet.command("migrate", "status", "--json").stdout)
    assert [each["state"] for each in listed] == ["applied", "pending", "pending"]


def test_a_second_deploy_waits_for_a_migration_that_outlasts_the_lease(fleet, db):
    fleet.write("migrations/1_slow.py", WAITS_FOR_A_FILE)
    first = fleet.start("migrate", "up")
    first.wait_for("migrating")
    second = fleet.start("migrate", "up")
    second.wait_for(f"Waiting for the lock that process {first.pid}")

    beat = db.warrener_migration_lock.find_one()["beat"]
    wait_until(lambda: db.warrener_migration_lock.find_one()["beat"] > beat + 7, interval=0.2)
    fleet.write("go", "")

    assert (first.wait(), second.wait()) == (0, 0)
    assert "Nothing to apply" in second.output
    assert steps(db) == ["slow"]


async def test_the_lock_of_a_killed_holder_frees(fleet, db):
    fleet.write("migrations/1_slow.py", WAITS_FOR_A_FILE)
    first = fleet.start("migrate", "up")
    first.wait_for("migrating")
    first.kill()
    fleet.write("go", "")

    assert fleet.command("migrate", "up").returncode == 0
    assert await states(fleet) == {"1_slow": "applied"}


async def test_a_holder_that_was_frozen_and_lost_the_lock_stops(fleet, db):
    source = "import asyncio\nasync def up(db):\n    print('migrating')\n    await asyncio.Future()"
    fleet.write("migrations/1_endless.py", source)
    frozen = fleet.start("migrate", "up")
    frozen.wait_for("migrating")
    frozen.signal(signal.SIGSTOP)
    assert fleet.command("migrate", "down").returncode == 0
    frozen.signal(signal.SIGCONT)

    assert frozen.wait() == 1
    assert "another took it" in frozen.output
    assert await states(fleet) == {"1_endless": "pending"}


def test_the_migrate_script_names_an_unreachable_events_database_but_not_its_password(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "MONGO_EVENTS_DATABASE_URI": f"mongodb://me:hunter2@{address}/events"
        "?serverSelectionTimeoutMS=50",
        "MONGO_RECONNECT_TRIES": "2",
        "MONGO_RECONNECT_INTERVAL": "10",
    }
    result = run([Path(sys.executable).with_name("migrate"), "up"], cwd=tmp_path, env=settings)
    assert result.returncode == 1
    assert "try 1 of 2" in result.stdout
    assert f"Cannot reach the database events on {address}" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
