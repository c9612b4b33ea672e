"""Groupers on a real MongoDB, which tests hand their batches to directly."""

import asyncio
import contextlib
import json
import uuid

import pymongo
import pytest
from bson import ObjectId
from motor.motor_asyncio import AsyncIOMotorCollection

from tests.support.events import PROJECT, SECRET, Stored
from warrener import Message, Task
from warrener.env import Env
from warrener.transports import open_transport
from workers.grouper import GrouperWorker

WRITES = ("insert_many", "bulk_write", "update_one", "find_one_and_update", "delete_many")


class Tracker:
    def __init__(self, database, env, workers):
        self.database = database
        self.env = env
        self._workers = workers

    async def grouper(self, **env):
        return await self._workers.enter_async_context(GrouperWorker(env=self.env | env))

    async def give(self, grouper, events, ids=None):
        """Handle one batch, and return each task's error. By default the ids are new."""
        ids = ids or [uuid.uuid4().hex for _ in events]
        bodies = [json.dumps(each).encode() for each in events]
        tasks = [
            Task(grouper.decode(body), Message(body, id))
            for body, id in zip(bodies, ids, strict=True)
        ]
        await grouper.handle_batch(tasks)
        return [task.error for task in tasks]

    async def store(self, grouper, events, ids=None):
        assert await self.give(grouper, events, ids) == [None] * len(events)

    def stored(self, project=PROJECT):
        return Stored(self.database, project)

    def collection(self, kind):
        return self.database[f"{kind}:{PROJECT}"]

    def delete_groups(self):
        """As Hawk's API does."""
        for kind in ("events", "repetitions", "dailyEvents"):
            self.collection(kind).delete_many({})

    def set_project(self, patterns=(), rule=True):
        fields = {
            "eventGroupingPatterns": [{"pattern": pattern} for pattern in patterns],
            "notifications": [{"isEnabled": rule}],
        }
        self.database.projects.update_one({"_id": ObjectId(PROJECT)}, {"$set": fields}, upsert=True)

    async def take(self, queue):
        """Empty a queue, and return its messages."""
        messages, transport = [], open_transport(Env(self.env))
        await transport.declare(queue)
        async with transport.read(queue) as reader:
            while delivery := await reader.take():
                messages.append(delivery.message)
                await delivery.ack()
            await reader.flush()
        await transport.close()
        return messages

    async def notices(self):
        """What the notifier would act on: each id once."""
        by_id = {message.id: message.body for message in await self.take("notifier")}
        return [json.loads(body)["event"] for body in by_id.values()]


@pytest.fixture
async def tracker(mongo_url, redis_url):
    env = {
        "REGISTRY_URL": f"memory://{uuid.uuid4().hex}",
        "MONGO_URL": mongo_url,
        "REDIS_URL": redis_url,
        "EVENT_SECRET": SECRET,
    }
    with pymongo.MongoClient(mongo_url) as client:
        async with contextlib.AsyncExitStack() as workers:
            yield Tracker(client.get_default_database(), env, workers)


class Freezer:
    """Stops one grouper dead after a number of writes, heartbeat and all, until `thaw`."""

    def __init__(self):
        self._client = None

    def arm(self, grouper, writes):
        self._client, self._writes_left = grouper.db.database().client, writes
        self._frozen, self._thawed = asyncio.Event(), asyncio.Event()

    async def catches(self, work):
        """True once the grouper is frozen; false if it finishes `work` first."""
        frozen = asyncio.create_task(self._frozen.wait())
        await asyncio.wait([work, frozen], return_when=asyncio.FIRST_COMPLETED)
        frozen.cancel()
        return not work.done()

    def thaw(self):
        self._client = None
        self._thawed.set()

    def wrap(self, write):
        async def counted(collection, *arguments, **options):
            if collection.database.client is not self._client:
                return await write(collection, *arguments, **options)
            self._writes_left -= 1
            place = self._writes_left
            if place < 0:
                await self._thawed.wait()
            try:
                return await write(collection, *arguments, **options)
            finally:
                if place == 0:
                    self._frozen.set()
                    await self._thawed.wait()

        return counted


@pytest.fixture
def freezer(monkeypatch):
    freezer = Freezer()
    for name in WRITES:
        write = getattr(AsyncIOMotorCollection, name)
        monkeypatch.setattr(AsyncIOMotorCollection, name, freezer.wrap(write))
    monkeypatch.setattr("warrener.tracking.writing.lease.LEASE_TIMEOUT", 0.05)
    monkeypatch.setattr(
        "warrener.tracking.writing.lease.HEARTBEAT_INTERVAL", 60
    )  # it would count as a write
    return freezer
