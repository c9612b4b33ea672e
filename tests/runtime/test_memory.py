"""A worker's process gives back the memory that it no longer uses."""

import sys

import psutil
import pytest

from tests.support.waiting import eventually
from warrener import Client

WORKER = """
    from warrener import Worker

    class Cycles(Worker):
        type = "t"

        def handle(self, task):
            cycle = [b"x" * 10 * 2**20]
            cycle.append(cycle)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's size from /proc")
async def test_large_values_in_reference_cycles_do_not_pile_up(fleet, amqp_url):
    fleet.add_worker("cycles", WORKER)
    worker = fleet.run("cycles", REGISTRY_URL=amqp_url)
    worker.wait_for('"consuming"', timeout=60)
    process = psutil.Process(worker.pid)
    idle = process.memory_info().rss

    async with Client(amqp_url) as client:
        for _ in range(15):
            await client.call("t", None)

    await eventually(lambda: process.memory_info().rss - idle < 60 * 2**20)
