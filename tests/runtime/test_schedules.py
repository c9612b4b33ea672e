"""Ticks that are missed, and schedules that change."""

import json
import time
from datetime import datetime

import pytest
from redis import Redis

from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

WORKER = """
    import os
    from datetime import UTC, datetime
    from warrener import Worker

    class Listed:
        payload = {}

        def next_after(self, moment):
            ticks = [int(each) for each in open("ticks").read().split()] + [4 * 10**9]
            return datetime.fromtimestamp(min(t for t in ticks if t > moment.timestamp()), UTC)

    class Ticking(Worker):
        type = "t"
        schedule = Listed()

        async def handle(self, task):
            print(f'"ran": "{self.message.id}"')
"""
KEY = "warrener:schedule:t"


@pytest.fixture
def redis(fleet, amqp_url, redis_url):
    fleet.env |= {"REGISTRY_URL": amqp_url, "REDIS_URL": redis_url}
    fleet.add_worker("ticking", WORKER)
    with Redis.from_url(redis_url) as redis:
        yield redis


def schedule(fleet, *from_now):
    ticks = [int(time.time()) + each for each in from_now]
    fleet.write("ticks", " ".join(map(str, ticks)))
    return ticks


def ran(worker):
    lines = [line for line in worker.output.splitlines() if line.startswith('"ran"')]
    ids = [json.loads(f"{{{line}}}")["ran"] for line in lines]
    return [datetime.fromisoformat(id.removeprefix("t@")).timestamp() for id in ids]


def start_waiting(fleet, redis, seconds, **env):
    """The tick is set while the worker starts, so a slow start cannot overtake it."""
    fleet.add_worker(
        "ticking",
        WORKER
        + f"""
        async def setup(self):
            if not os.path.exists("ticks"):
                open("ticks", "w").write(str(int(datetime.now().timestamp()) + {seconds}))
""",
    )
    worker = fleet.run("ticking", **env)
    return worker, wait_until(lambda: redis.zscore(KEY, "next"), timeout=60)


def test_a_new_schedules_first_tick_is_made_up_for(fleet, redis):
    first, tick = start_waiting(fleet, redis, 5)
    first.kill()
    wait_until(lambda: time.time() > tick)

    second = fleet.run("ticking")

    assert wait_until(lambda: ran(first) + ran(second), timeout=60) == [tick]


@pytest.mark.parametrize("setting", ["REGISTRY_URL", "REDIS_URL"])
def test_a_tick_during_an_outage_is_made_up_for(fleet, redis, rabbit, redis_server, setting):
    with Proxy((rabbit if setting == "REGISTRY_URL" else redis_server).port) as proxy:
        worker, tick = start_waiting(fleet, redis, 4, **{setting: proxy.route(fleet.env[setting])})
        proxy.stop()
        wait_until(lambda: time.time() > tick + 1)
        proxy.start()

        assert wait_until(lambda: ran(worker), timeout=60) == [tick]


def test_a_changed_schedule_sends_no_tick_from_before_the_change(fleet, redis):
    redis.zadd(KEY, {"last": time.time() - 7200, "next": time.time() + 7200})
    _, upcoming = schedule(fleet, -3600, 3600)

    worker = fleet.run("ticking")

    wait_until(lambda: redis.zscore(KEY, "next") == upcoming, timeout=60)
    assert redis.zscore(KEY, "last") < time.time() - 7000 and ran(worker) == []


@pytest.mark.parametrize("kept", ["by the last schedule", "by the released version"])
def test_a_tick_that_is_owed_is_made_up_for_once(fleet, redis, kept):
    owed, _, upcoming = schedule(fleet, -3600, -1800, 3600)
    redis.zadd(KEY, {"last": owed - 60})
    if kept == "by the last schedule":
        redis.zadd(KEY, {"next": (owed := owed - 30)})

    worker = fleet.run("ticking")

    wait_until(lambda: redis.zscore(KEY, "next") == upcoming, timeout=60)
    assert wait_until(lambda: ran(worker), timeout=60) == [owed]
