import contextlib

import aiohttp
import pytest

from tests.tracker.harness import Harness


@pytest.fixture
async def harness(amqp_url, mongo_url, redis_url):
    settings = {"REGISTRY_URL": amqp_url, "MONGO_URL": mongo_url, "REDIS_URL": redis_url}
    async with contextlib.AsyncExitStack() as stack:
        http = await stack.enter_async_context(aiohttp.ClientSession())
        yield Harness(settings, http, stack)
