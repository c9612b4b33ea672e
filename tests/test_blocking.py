import asyncio
import os
import threading

import pytest
from pymongo.errors import DuplicateKeyError

from warrener.cache import Cache
from warrener.db import Mongo
from warrener.stores.blocking import Blocking
from warrener.stores.redis import open_redis


def wrap(target):
    return Blocking(target, asyncio.get_running_loop(), os.getpid())


@pytest.fixture
async def db(mongo_url):
    async with Mongo({"MONGO_URL": mongo_url}) as mongo:
        yield wrap(mongo)


async def test_collections_cursors_and_sessions_work_without_await(db):
    def handle():
        assert db.rows.insert_many([{"_id": n} for n in range(5)]).inserted_ids == [0, 1, 2, 3, 4]
        newest = db["rows"].find().sort("_id", -1).limit(3).batch_size(2)
        assert [row["_id"] for row in newest] == [4, 3, 2]
        assert list(db.rows.aggregate([{"$count": "rows"}])) == [{"rows": 5}]
        assert type(db.rows.find().to_list(None)) is list
        with db.database().client.start_session() as session:
            assert db.rows.find_one({"_id": 1}, session=session) == {"_id": 1}
        with pytest.raises(DuplicateKeyError):
            db.rows.insert_one({"_id": 1})

    await asyncio.to_thread(handle)


async def test_gridfs_streams_work_with_plain_with_and_for(db):
    def handle():
        bucket = db.bucket("maps")
        with bucket.open_upload_stream("a.map") as upload:
            upload.write(b"one\ntwo")
        with bucket.open_download_stream(upload._id) as download:
            assert (download.length, download.read()) == (7, b"one\ntwo")
        assert b"".join(bucket.open_download_stream_by_name("a.map")) == b"one\ntwo"
        assert [file.filename for file in bucket.find()] == ["a.map"]

    await asyncio.to_thread(handle)


async def test_redis_pipelines_scans_locks_and_scripts_work_without_await(redis_url):
    def handle(redis):
        with redis.pipeline() as pipeline:
            assert pipeline.set("n", 1).incr("n").execute() == [True, 2]
        assert list(redis.scan_iter()) == [b"n"]
        with redis.lock("lock", timeout=5):
            assert redis.exists("lock")
        assert not redis.exists("lock")
        assert redis.register_script("return ARGV[1]")(args=["echo"]) == b"echo"

    async with open_redis({"REDIS_URL": redis_url}) as redis:
        await asyncio.to_thread(handle, wrap(redis))


async def test_a_sync_resolver_may_use_the_db_and_the_cache_and_leaves_the_loop_free(db):
    cache, resolving, loop_ran = wrap(Cache()), threading.Event(), threading.Event()

    def resolve():
        resolving.set()
        assert loop_ran.wait(10)
        return cache.get("inner", lambda: db.rows.find_one())

    await db.rows.insert_one({"_id": 1})
    handling = asyncio.create_task(asyncio.to_thread(lambda: cache.get("outer", resolve)))
    await asyncio.to_thread(resolving.wait)
    loop_ran.set()
    assert await handling == {"_id": 1}
    assert await cache.get("outer") == {"_id": 1}


async def test_a_thread_may_pass_an_async_resolver_or_one_that_fails(db):
    cache = wrap(Cache())

    async def count():
        return await db.rows.count_documents({})

    def handle():
        assert cache.get("count", resolver=count, ttl=5) == 0
        with pytest.raises(ZeroDivisionError):
            cache.get("broken", lambda: 1 / 0)
        with pytest.raises(RuntimeError, match="StopIteration"):
            cache.get("empty", lambda: next(iter([])))

    await asyncio.to_thread(handle)
