"""Real servers, a collector in this process, and a client of it."""

import json
from dataclasses import dataclass

from bson import ObjectId

from tests.support.ports import LOOPBACK
from warrener.db import Mongo
from warrener.env import Env
from warrener.tracking.access_tokens import create_token
from warrener.tracking.collector import collecting
from warrener.tracking.roles import Role
from warrener.tracking.tokens import key_of, new_token
from warrener.transports import open_transport

ENVELOPE = b'{"event_id":"%s"}\n{"type":"event"}\n{"message":"boom"}\n' % (b"a" * 32)


@dataclass
class Credentials:
    id: str
    token: str

    @property
    def key(self):
        return key_of(self.token)

    def report(self, **changes):
        report = {"token": self.token, "catcherType": "errors/python", "payload": {"title": "x"}}
        return json.dumps(report | changes).encode()


def unknown_project():
    return Credentials("", new_token()[0])


class Harness:
    def __init__(self, settings, http, stack):
        self.settings = settings
        self.http = http
        self.db = Mongo(settings)
        self.broker = open_transport(Env(settings))
        self.url = None
        self._stack = stack
        stack.push_async_callback(self.db.close)
        stack.push_async_callback(self.broker.close)

    async def start(self, **settings):
        """Start a collector, to which requests go from now on."""
        env = Env(self.settings | settings)
        self.url = await self._stack.enter_async_context(collecting(env, LOOPBACK, 0))
        return self.url

    async def project(self, **fields):
        id, (token, _) = ObjectId(), new_token()
        await self.db.projects.insert_one({"_id": id, "name": "shop", "token": token, **fields})
        return Credentials(str(id), token)

    async def token(self, role=Role.uploader, project=None):
        return await create_token(self.db, str(ObjectId()), role, project and project.id)

    async def post(self, path, body, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        async with self.http.post(self.url + path, data=body, headers=headers) as response:
            response.said = await response.json()
            return response

    async def hawk(self, project):
        return await self.post("/", project.report())

    async def sentry(self, project, body=ENVELOPE, **headers):
        return await self.post(f"/api/0/envelope/?sentry_key={project.key}", body, **headers)

    async def health(self):
        async with self.http.get(f"{self.url}/health") as response:
            return response.status, await response.json()

    async def queued(self, queue):
        """The tasks in a queue, which stay there."""
        tasks = []
        async with self.broker.read(queue) as reader:
            while delivery := await reader.take():
                tasks.append(json.loads(delivery.message.body))
        return tasks
