import asyncio

import pytest

from warrener.client.deduplication import send_once
from warrener.stores.lease import Lease
from warrener.stores.redis import open_redis


@pytest.fixture
async def redis(redis_url):
    async with open_redis({"REDIS_URL": redis_url}) as client:
        yield client


async def test_a_former_owner_neither_renews_nor_deletes_nor_replaces(redis):
    former, owner = Lease(redis, "key", b"?", 0.3), Lease(redis, "key", b"?", 600)
    assert await former.acquire_or_read() is None
    await redis.delete("key")
    assert await owner.acquire_or_read() is None

    async def fail_after_a_renewal():
        await asyncio.sleep(0.25)
        raise OSError

    with pytest.raises(OSError):
        await former.hold_during(fail_after_a_renewal())

    assert not await former.replace(b"stale", 60)
    assert await redis.ttl("key") > 60
    assert await owner.replace(b"value", 60)
    assert await former.acquire_or_read() == b"value"


async def test_a_send_that_outlives_its_lease_is_still_recorded(redis):
    assert await send_once(redis, "key", 60, "first", redis.flushdb) == "first"
    assert await send_once(redis, "key", 60, "second", pytest.fail) == "first"
    assert await redis.get("warrener:once:key") == b"!first"
