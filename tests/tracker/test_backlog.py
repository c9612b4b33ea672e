"""The tracker's workers drain a backlog that is larger than their memory."""

import json
import sys
from pathlib import Path

import pytest
from pymongo import MongoClient

from tests.support.events import PROJECT, SECRET, event
from tests.support.waiting import eventually
from warrener import Message
from warrener.env import Env
from warrener.transports import open_transport
from workers.sentry.tests.harness import envelope_of, received

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc"),
]

CAP = 512 * 10**6


@pytest.fixture
async def transport(amqp_url, fleet):
    fleet.env |= {"REGISTRY_URL": amqp_url, "EVENT_SECRET": SECRET}
    transport = open_transport(Env({"REGISTRY_URL": amqp_url}))
    yield transport
    await transport.close()


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


async def drain(worker, is_done):
    async def done_within_cap():
        if not worker.running or peak_memory(worker) > CAP:
            pytest.fail(f"the worker died, or passed {CAP:,} bytes")
        return await is_done()

    await eventually(done_within_cap, 600, interval=0.5)
    print(f"peak memory: {peak_memory(worker):,} bytes")


@pytest.mark.parametrize("crashed", [False, True])
async def test_sentry_drains_large_envelopes_within_its_memory(transport, fleet, crashed):
    envelope = envelope_of(*[{"message": "boom", "extra": {"dump": "x " * 2_750_000}}] * 2)
    body = json.dumps(received(envelope)).encode()
    for n in range(50):
        await transport.publish("external/sentry", Message(body, f"id-{n}"))
    if crashed:  # Each is then replaced by a copy with a crash count before it runs.
        async with transport.read("external/sentry") as reader:
            while await reader.take():
                pass

    async def all_converted():
        return await transport.count("errors/default") == 100

    await drain(fleet.run("sentry"), all_converted)


async def test_tasks_that_fail_leave_no_bodies_in_memory(transport, fleet):
    too_large = envelope_of({"message": "x " * 5_500_000})
    for n in range(50):
        body = json.dumps(received(too_large)).encode()
        await transport.publish("external/sentry", Message(body, f"id-{n}"))

    async def all_stashed():
        return await transport.count("stash/external/sentry") == 50

    await drain(fleet.run("sentry"), all_stashed)


async def test_the_grouper_drains_large_events_within_its_memory(
    transport, fleet, mongo_url, redis_url
):
    context = {f"field{n}": "x " * 475 for n in range(1000)}
    body = json.dumps(event(context=context)).encode()
    for n in range(700):
        await transport.publish("grouper", Message(body, f"id-{n}"))

    with MongoClient(mongo_url) as client:
        groups = client.get_default_database()[f"events:{PROJECT}"]

        async def all_counted():
            return groups.count_documents({"totalCount": 700}) == 1

        await drain(fleet.run("grouper", MONGO_URL=mongo_url, REDIS_URL=redis_url), all_counted)
