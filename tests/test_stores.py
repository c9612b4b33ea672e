import asyncio
import traceback

import dns.resolver
import pytest
from pymongo import errors as mongo_errors
from redis import exceptions as redis_errors

from tests.support.ports import free_port
from tests.support.redis import Redis
from warrener.db import Mongo
from warrener.errors import SettingError
from warrener.stores.outages import is_outage
from warrener.stores.redis import open_redis


async def test_collections_and_files_are_in_the_database_that_a_setting_names(mongo, mongo_url):
    with mongo.isolated_url() as events_url:
        async with Mongo({"MONGO_URL": mongo_url, "EVENTS": events_url}) as db:
            await db.invoices.insert_one({"_id": 1})
            file = await db.bucket("maps", setting="EVENTS").upload_from_stream("a.map", b"{}")

            assert await db["invoices"].find_one() == {"_id": 1}
            assert await db.database("UNSET").list_collection_names() == ["invoices"]
            assert (await db.database("EVENTS")["maps.files"].find_one())["_id"] == file


async def test_writes_are_journaled_on_a_majority_and_one_url_has_one_client():
    url = f"mongodb://me:hunter2@127.0.0.1:{free_port()}/shop?w=1"
    async with Mongo({"MONGO_URL": url, "SAME": url, "MONGO_APP_NAME": "billing"}) as db:
        client = db.database().client
        assert db.invoices.write_concern.document == {"w": "majority", "j": True}
        assert client is db.database("SAME").client
        assert client.options.server_selection_timeout == 5
        assert client.options.pool_options.appname == "billing"
        assert db.describe().startswith("shop on 127.0.0.1:")


@pytest.mark.parametrize(
    "tail", ["me:hun@ter2@h/a", "me:hun/ter2@h/a", "me:1#ter2@h", "me:1?ter2@h", "me:hunter2@h:x"]
)
def test_a_bad_mongo_url_is_refused_without_its_password(tail):
    with pytest.raises(SettingError, match="EVENTS is not a valid URL") as refusal:
        Mongo({"EVENTS": f"mongodb://{tail}"}).database("EVENTS")
    assert "ter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    "url", ["h:6379", "http://:hunter2@h", "redis://:1#ter2@h", "redis://:hunter2@h?typo=1"]
)
def test_a_bad_redis_url_is_refused_without_its_password(url):
    with pytest.raises(SettingError, match="REDIS_URL") as refusal:
        open_redis({"REDIS_URL": url})
    assert "ter2" not in "".join(traceback.format_exception(refusal.value))


async def test_more_tasks_than_redis_connections_wait_their_turn(redis_url):
    async with open_redis({"REDIS_URL": redis_url}) as redis:
        assert max(await asyncio.gather(*(redis.incr("n") for _ in range(300)))) == 300


async def test_an_absent_mongodb_is_an_outage_and_a_duplicate_key_is_not(mongo_url):
    absent = f"mongodb://127.0.0.1:{free_port()}/a?serverSelectionTimeoutMS=50"
    async with Mongo({"MONGO_URL": mongo_url, "ABSENT": absent}) as db:
        with pytest.raises(mongo_errors.PyMongoError) as unreachable:
            await db.database("ABSENT").rows.find_one()
        with pytest.raises(mongo_errors.BulkWriteError) as duplicate:
            await db.rows.insert_many([{"_id": 1}, {"_id": 1}])
    assert is_outage(unreachable.value)
    assert not is_outage(duplicate.value)


@pytest.mark.parametrize(
    ("failure", "outage"), [(dns.resolver.NoNameservers, True), (dns.resolver.NXDOMAIN, False)]
)
async def test_dns_that_is_down_is_an_outage_and_an_unknown_name_is_not(
    monkeypatch, failure, outage
):
    def resolve(*_, **__):
        raise failure

    monkeypatch.setattr(dns.resolver, "resolve", resolve)
    async with Mongo({"MONGO_URL": "mongodb+srv://cluster.example.invalid/a"}) as db:
        with pytest.raises(mongo_errors.ConfigurationError) as lookup:
            await db.rows.find_one()
    assert is_outage(lookup.value) is outage


def test_a_redis_url_that_would_turn_bytes_into_text_is_refused():
    with pytest.raises(SettingError, match="Remove decode_responses"):
        open_redis({"REDIS_URL": "redis://localhost?decode_responses=True"})


async def test_a_stopped_redis_is_an_outage_and_the_client_outlives_it():
    with Redis() as server:
        async with open_redis({"REDIS_URL": server.url}) as redis:
            await redis.set("n", 1)
            server.stop()
            with pytest.raises(redis_errors.RedisError) as stopped:
                await redis.get("n")
            assert is_outage(stopped.value)
            server.start()
            assert await redis.get("n") == b"1"


def caused_by(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "outage"),
    [
        (mongo_errors.NotPrimaryError("stepped down"), True),
        (mongo_errors.WriteConcernError("shutting down", 91), True),
        (mongo_errors.BulkWriteError({"writeConcernErrors": [{"code": 11602}]}), True),
        (mongo_errors.OperationFailure("exceeded time limit", 262), True),
        (redis_errors.BusyLoadingError(), True),
        (redis_errors.ReadOnlyError(), True),
        (ExceptionGroup("", [KeyError(), caused_by(redis_errors.TimeoutError())]), True),
        (mongo_errors.OperationFailure("bad login", 18), False),
        (redis_errors.AuthenticationError(), False),
        (redis_errors.ResponseError("WRONGTYPE"), False),
        (caused_by(ConnectionError()), False),
    ],
)
def test_outages_are_told_from_other_errors(error, outage):
    assert is_outage(error) is outage


def test_an_error_that_is_its_own_cause_is_judged_in_finite_time():
    error = ValueError()
    error.__cause__ = error
    assert not is_outage(error)
