import asyncio
import json
from datetime import datetime

import msgspec
import pytest

from tests.support.waiting import eventually
from warrener.db import Mongo
from warrener.protocol.message import REASON
from workers.release import ReleaseWorker
from workers.release.store import StoredRelease
from workers.release.upload import MapFile, read_commits
from workers.sentry.tests.harness import PROJECT, Harness, upload

COMMIT = {"hash": "abc", "title": "Fix", "author": "a@example.com", "date": "2026-01-01T03:00+03"}


@pytest.fixture
async def db(mongo_url):
    async with Mongo({"MONGO_URL": mongo_url}) as db:
        yield db


@pytest.fixture
async def handle(mongo_url):
    """Runs one upload to its end."""
    async with Harness(MONGO_URL=mongo_url) as harness, ReleaseWorker(harness.env) as worker:
        yield lambda message: worker.handle(worker.decode(msgspec.json.encode(message)))


async def stored_maps(db):
    """The one release's maps, after checking that GridFS holds them and nothing else."""
    [release] = await db.releases.find().to_list(None)
    assert release.keys() == {"_id", "projectId", "release", "commits", "files"}
    ids = sorted(listed["_id"] for listed in release["files"])
    assert sorted(await db["releases.files"].distinct("_id")) == ids
    assert sorted(await db["releases.chunks"].distinct("files_id")) == ids
    maps = {}
    for listed in release["files"]:
        file = await db.bucket("releases").open_download_stream(listed["_id"])
        assert file.filename == listed["mapFileName"] and file.filename not in maps
        maps[file.filename] = await file.read()
    return maps


async def test_an_upload_sent_to_the_errors_exchange_is_stored_as_hawk_stores_it(
    amqp_url, mongo_url, db
):
    files = {"a.js.map": b'{"file": "app.js"}', "b.js.map": b")]}'\n{}"}
    async with Harness(amqp_url, MONGO_URL=mongo_url) as harness, ReleaseWorker(harness.env):
        await harness.send_as_collector("release", upload(files | {"empty": b""}, commits=[COMMIT]))
        await eventually(lambda: db.releases.find_one({"files.mapFileName": "a.js.map"}))
    release = await db.releases.find_one({"projectId": PROJECT, "release": "1.0"})
    assert release["commits"] == [COMMIT | {"date": datetime(2026, 1, 1)}]
    assert [listed["originFileName"] for listed in release["files"]] == ["app.js", "b.js"]
    assert await stored_maps(db) == files


async def test_a_new_upload_replaces_its_namesake_and_keeps_the_rest(handle, db):
    await handle(upload({"a.map": b"{}", "b.map": b"{}"}, commits=[COMMIT]))
    # As Hawk leaves a first upload.
    release = await db.releases.find_one()
    await db.releases.update_one({}, {"$push": {"files": release["files"][0]}})
    for _ in range(2):
        await handle(upload({"a.map": b'{"new": 1}'}))
    assert await stored_maps(db) == {"a.map": b'{"new": 1}', "b.map": b"{}"}
    assert (await db.releases.find_one())["commits"] == release["commits"] != []


async def test_of_uploads_handled_at_once_the_last_stays(handle, db):
    versions = [json.dumps({"padding": "x" * size}).encode() for size in (900_000, 1000, 1)]
    await asyncio.gather(*(handle(upload({"a.map": each})) for each in versions))
    assert await stored_maps(db) == {"a.map": versions[-1]}


async def test_racing_processes_leave_one_entry_per_map_and_no_orphans(handle, db):
    await handle(upload({}))  # for the index
    await db.releases.delete_many({})

    async def save(number):
        maps = [MapFile(name, name, b"%d" % number) for name in ("shared", f"own{number}")]
        await StoredRelease(db, PROJECT, "1.0").save([], maps)

    await asyncio.gather(*map(save, range(6)))
    assert (await stored_maps(db)).keys() == {"shared", *(f"own{n}" for n in range(6))}


@pytest.mark.parametrize("step", ["_list", "_discard"])
async def test_an_upload_that_died_midway_is_cleared_when_it_returns(handle, db, monkeypatch, step):
    async def die(*_arguments):
        raise ConnectionAbortedError

    await handle(upload({"a.map": b"{}"}))
    with monkeypatch.context() as patch, pytest.raises(ConnectionAbortedError):
        patch.setattr(StoredRelease, step, die)
        await handle(upload({"a.map": b"{ }"}))
    assert await db["releases.files"].count_documents({}) == 2
    await handle(upload({"a.map": b"{ }"}))
    assert await stored_maps(db) == {"a.map": b"{ }"}


async def test_a_bad_map_or_commit_is_reported_and_costs_no_other_map(mongo_url, db):
    async with Harness(MONGO_URL=mongo_url) as harness, ReleaseWorker(harness.env):
        files = {"bad.map": b"<html>", "good.map": b"{}"}
        await harness.send("release", upload(files, commits=[COMMIT, COMMIT | {"date": "soon"}]))
        [stashed] = await harness.take("stash/release")
    assert "bad.map" in stashed.headers[REASON] and "commits" in stashed.headers[REASON]
    assert await stored_maps(db) == {"good.map": b"{}"}
    assert (await db.releases.find_one())["commits"] == []


@pytest.mark.parametrize(
    "payload",
    [[], {}, {"release": {"$ne": 1}}, {"release": "x" * 2000}, {"release": "1", "files": [1]}],
)
async def test_a_malformed_upload_is_stashed_at_once(payload):
    async with Harness() as harness, ReleaseWorker(harness.env):
        await harness.send("release", {"projectId": PROJECT, "payload": payload})
        [stashed] = await harness.take("stash/release")
    assert stashed.attempt == 1 and "$.payload" in stashed.headers[REASON]


@pytest.mark.parametrize(
    "date",
    ["2026-01-01 03:00:00 +0300", "Thu Jan 1 03:00:00 2026 +0300", "Thu, 1 Jan 2026 00:00:00 GMT"],
)
def test_commit_dates_are_read_as_git_writes_them(date):
    assert read_commits([COMMIT | {"date": date}])[0]["date"].timestamp() == 1767225600
