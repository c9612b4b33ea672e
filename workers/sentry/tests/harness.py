"""Feeding a running worker and seeing what comes out. The release and map tests use it too."""

import json
import uuid
from base64 import b64encode

import aio_pika
import pytest

from tests.support.environment import ROOT
from tests.support.waiting import eventually
from warrener import Client
from warrener.env import Env
from warrener.transports import open_transport

PROJECT = "5e4ff518628a6c714515f4da"
SAMPLES = ROOT.parent / "shared" / "samples"

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are absent")


class Harness:
    def __init__(self, url=None, **settings):
        self.url = url or f"memory://{uuid.uuid4().hex}"
        # A test that forgets its database must fail, and not reach for the default one.
        self.env = {"REGISTRY_URL": self.url, "MONGO_URL": "none", **settings}
        self._client = Client(self.url)
        self._transport = open_transport(Env(self.env))

    async def send(self, queue, message, id=None):
        await self._client.submit(queue, message, id=id)

    async def send_as_collector(self, key, message):
        async with await aio_pika.connect(self.url) as connection:
            exchange = await (await connection.channel()).get_exchange("errors")
            await exchange.publish(aio_pika.Message(json.dumps(message).encode()), key)

    async def take(self, queue, count=1):
        async def arrived():
            return await self.count(queue) >= count

        await eventually(arrived, timeout=15, interval=0.005)
        messages = []
        async with self._transport.read(queue) as reader:
            for _ in range(count):
                delivery = await reader.take()
                messages.append(delivery.message)
                await delivery.ack()
            await reader.flush()
        return messages

    async def take_json(self, queue):
        return json.loads((await self.take(queue))[0].body)

    async def count(self, queue):
        return await self._transport.count(queue)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_error):
        await self._client.close()
        await self._transport.close()


def envelope_of(*events, **header):
    items = [part for event in events for part in ({"type": "event"}, event)]
    return "\n".join(map(json.dumps, [header, *items])).encode()


def received(envelope):
    payload = {"envelope": b64encode(envelope).decode()}
    return {"projectId": PROJECT, "payload": payload, "timestamp": 1_800_000_000}


def upload(files, release="1.0", **more):
    encoded = [{"name": name, "payload": b64encode(c).decode()} for name, c in files.items()]
    payload = {"release": release, "files": encoded, **more}
    return {"projectId": PROJECT, "type": "add-release", "payload": payload}
