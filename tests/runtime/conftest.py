import uuid

import pytest

from warrener import Client
from warrener.client.stash import Selection, StashQueue
from warrener.env import Env


class Bench:
    """Workers and a client on the memory transport, in this process."""

    def __init__(self):
        self.settings = {"REGISTRY_URL": f"memory://{uuid.uuid4()}", "SHUTDOWN_TIMEOUT": "0.2"}
        self.client = Client(env=Env(self.settings))
        self.workers = []

    async def start(self, worker_class, **settings):
        self.workers.append(worker := worker_class(Env(self.settings | settings)))
        await worker.start()
        return worker

    async def waiting(self, queue):
        found = []
        await StashQueue(self.client.transport, "any", queue).browse(Selection(), found.append)
        return found

    async def reasons(self, type="t"):
        return [each.headers["warrener-reason"] for each in await self.waiting(f"stash/{type}")]


@pytest.fixture
async def bench():
    bench = Bench()
    yield bench
    for worker in bench.workers:
        await worker.stop()
    await bench.client.close()
