import asyncio
import tracemalloc
from datetime import datetime

import pytest
from bson import ObjectId

from tests.support.waiting import eventually
from warrener.cache import Cache
from warrener.errors import SettingError
from warrener.stores.cache import RedisCache, open_cache
from warrener.stores.redis import open_redis


@pytest.fixture
async def redis(redis_url):
    async with open_redis({"REDIS_URL": redis_url}) as client:
        yield client


@pytest.fixture(params=["memory", "redis"])
def cache(request, redis):
    return open_cache({"CACHE": request.param}, "tests", lambda: redis)


class SlowResolver:
    """Gives its value once told to."""

    def __init__(self, value="resolved"):
        self.value, self.calls = value, 0
        self.started, self.finish, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.calls += 1
        self.started.set()
        try:
            await self.finish.wait()
        finally:
            self.ended.set()
        return self.value

    async def asked_by(self, cache, tasks=1):
        """Start tasks that get "key", and return them once all are waiting for it."""
        asking = [asyncio.create_task(cache.get("key", self)) for _ in range(tasks)]
        await self.started.wait()
        await eventually(lambda: [each.waiting for each in cache._lookups.values()] == [tasks])
        return asking


async def test_values_are_kept_until_deleted(cache):
    for key in "abc":
        await cache.set(key, {"key": key})
    await cache.delete("a", "b", "unknown")
    await cache.delete()
    assert [await cache.get(key) for key in "abc"] == [None, None, {"key": "c"}]


async def test_each_entry_expires_at_its_own_time(cache):
    await cache.set("long", 1, ttl=60)
    await cache.set("set", 1, ttl=0.05)
    await cache.get("resolved", lambda: 1, ttl=0.05)

    async def expired():
        return [await cache.get(key) for key in ("set", "resolved", "long")] == [None, None, 1]

    await eventually(expired)


async def test_a_ttl_of_zero_keeps_nothing_and_a_negative_one_is_refused(cache):
    await cache.set("key", "old")
    await cache.set("key", "new", ttl=0)
    assert await cache.get("key", lambda: "resolved", ttl=0) == "resolved"
    assert await cache.get("key") is None
    with pytest.raises(ValueError, match="ttl"):
        await cache.set("key", 1, ttl=-1)


async def test_none_is_a_value_like_any_other(cache):
    assert await cache.get("key", lambda: None) is None
    assert await cache.get("key", lambda: "called again") is None


async def test_many_tasks_share_one_resolver_call_even_if_the_first_is_cancelled(cache):
    resolver = SlowResolver()
    first, *others = await resolver.asked_by(cache, tasks=20)
    first.cancel()
    await asyncio.wait([first])
    resolver.finish.set()
    assert await asyncio.gather(*others) == ["resolved"] * 19
    assert resolver.calls == 1


async def test_a_resolver_that_nobody_waits_for_is_cancelled_and_frees_its_key(cache):
    hanging = SlowResolver()
    [asking] = await hanging.asked_by(cache)
    asking.cancel()
    await hanging.ended.wait()
    assert await asyncio.wait_for(cache.get("key", lambda: "fresh"), 3) == "fresh"


async def test_a_failure_is_raised_and_not_kept(cache):
    with pytest.raises(ZeroDivisionError):
        await cache.get("key", lambda: 1 / 0)
    assert await asyncio.wait_for(cache.get("key", lambda: "fresh"), 3) == "fresh"


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (lambda cache: cache.set("key", "newer"), "newer"),
        (lambda cache: cache.delete("key"), None),
        (lambda cache: cache.flush_all(), None),
    ],
)
async def test_a_change_during_a_resolve_wins(cache, change, left):
    resolver = SlowResolver()
    [asking] = await resolver.asked_by(cache)
    await change(cache)
    resolver.finish.set()
    assert await asking == "resolved"
    assert await cache.get("key") == left


async def test_memory_levels_off_under_distinct_keys():
    cache, sizes = Cache(size=100), []
    tracemalloc.start()
    for round in range(3):
        for number in range(2000):
            await cache.get(f"{round}:{number}", lambda: "value")
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[0] < 50_000
    assert (await cache.get("0:0"), await cache.get("2:1999")) == (None, "value")


async def test_caches_on_one_redis_share_a_resolver_call_that_outlasts_its_lease(redis):
    here, there = RedisCache(redis, "shared"), RedisCache(redis, "shared")
    here.lease_seconds = 0.6
    resolver = SlowResolver()
    asking = [*await resolver.asked_by(here), *await resolver.asked_by(there)]
    asyncio.get_running_loop().call_later(1, resolver.finish.set)
    assert await asyncio.gather(*asking) == ["resolved"] * 2
    assert resolver.calls == 1


async def test_a_delete_by_another_cache_on_the_same_redis_beats_a_resolve(redis):
    resolver = SlowResolver()
    [asking] = await resolver.asked_by(RedisCache(redis, "shared"))
    await RedisCache(redis, "shared").delete("key")
    resolver.finish.set()
    await asking
    assert await redis.keys() == []


async def test_flushing_touches_only_the_caches_own_keys(redis):
    await redis.set("foreign", 1)
    caches = [RedisCache(redis, name) for name in ("a", "a*", "a:b", "ab")]
    for cache in caches:
        await cache.set("key", 1)
    await caches[0].flush_all()
    await caches[1].flush_all()
    assert [await cache.get("key") for cache in caches] == [None, None, 1, 1]
    assert await redis.get("foreign") == b"1"


async def test_redis_keeps_a_mongodb_document_whole_and_refuses_what_it_cannot(redis):
    cache = RedisCache(redis, "tests")
    document = {"_id": ObjectId(), "at": datetime(2026, 1, 2), "raw": b"\xff", "tags": ["é"]}
    await cache.set("key", document)
    assert await cache.get("key") == document
    with pytest.raises(TypeError, match="set cannot be cached in Redis"):
        await cache.set("key", {1})


def test_the_default_cache_needs_no_redis_and_an_unknown_kind_is_refused():
    assert type(open_cache({}, "tests", pytest.fail)) is Cache
    with pytest.raises(SettingError, match="CACHE must be one of memory, redis"):
        open_cache({"CACHE": "disk"}, "tests", pytest.fail)
