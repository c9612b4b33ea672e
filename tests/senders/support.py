"""A small tracker to test the alert workers in: its data, its queues and a receiving server."""

import json
import time
import uuid
from dataclasses import dataclass
from urllib.parse import parse_qsl

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from bson import ObjectId

from tests.support.waiting import eventually
from warrener import Message
from warrener.db import Mongo
from warrener.env import Env
from warrener.protocol.message import REASON
from warrener.protocol.outcome import Done, Stash
from warrener.transports import open_transport

SECRET_PATH = "/hooks/T0ps3cretPath"
WEB_UI = "https://errors.example.com"
PASSWORD = "c0rrect-h0rse"
NASTY = "<b>&amp; <!channel> @here *a* _b_ `c` ``` [x](https://example.com) \\_ 😀 "
FRAME = {
    "file": "app/pay_now.py",
    "line": 2,
    "column": 5,
    "function": "charge",
    "arguments": ["local=kept-out"],
    "sourceCode": [{"line": 1, "content": "if a < b:"}, {"line": 2, "content": "    boom('```')"}],
}


@dataclass
class Request:
    path: str
    headers: dict
    text: str
    time: float

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def form(self):
        return dict(parse_qsl(self.text))


class Receiver:
    """Answers from `answers`, by path, and with 200 once those are used up."""

    def __init__(self):
        self.requests = []
        self.answers = {}
        self.server = RawTestServer(self._answer, host="127.0.0.1")

    def url(self, path=SECRET_PATH):
        return str(self.server.make_url(path))

    def at(self, path):
        return [request for request in self.requests if request.path == path]

    async def _answer(self, request):
        text = await request.text()
        self.requests.append(Request(request.path, dict(request.headers), text, time.monotonic()))
        answers = self.answers.get(request.path)
        answer = answers.pop(0) if answers else web.Response(text="ok")
        return await answer(request) if callable(answer) else answer


class Tracker:
    def __init__(self, **settings):
        self.settings = {
            "REGISTRY_URL": f"memory://{uuid.uuid4().hex}",
            "ARCHIVER_SCHEDULE": "off",
            "GARAGE_URL": WEB_UI,
            "WEBHOOK_ALLOWED_HOSTS": "127.0.0.1",
            **settings,
        }
        self.db = Mongo(self.settings)
        self.transport = open_transport(Env(self.settings))
        self.project_id = str(ObjectId())

    async def __aenter__(self):
        project = {"_id": ObjectId(self.project_id), "name": "Shop", "notifications": []}
        await self.db.projects.insert_one(project)
        return self

    async def __aexit__(self, *_):
        await self.transport.close()
        await self.db.close()

    def worker(self, worker_class, **settings):
        class Counting(worker_class):
            settled = 0  # tasks that are done or stashed

            async def on_handled(self, message, outcome):
                self.settled += isinstance(outcome, Done | Stash)

        return Counting(Env(self.settings | settings))

    def collection(self, kind):
        return self.db[f"{kind}:{self.project_id}"]

    async def add_rule(self, endpoints, **fields):
        channels = {
            name: {"isEnabled": True, "endpoint": endpoint, "minPeriod": 60}
            for name, endpoint in endpoints.items()
        }
        rule = {"_id": ObjectId(), "isEnabled": True, "whatToReceive": "ONLY_NEW"}
        await self.db.projects.update_one(
            {"_id": ObjectId(self.project_id)},
            {"$push": {"notifications": rule | {"channels": channels} | fields}},
        )
        return str(rule["_id"])

    async def add_group(self, title="ValueError: boom", **payload):
        group = {
            "groupHash": uuid.uuid4().hex,
            "totalCount": 7,
            "usersAffected": 2,
            "catcherType": "errors/python",
            "timestamp": 1_700_000_000,
            "payload": {"title": title, "backtrace": [FRAME], **payload},
        }
        await self.collection("events").insert_one(group)
        await self.collection("dailyEvents").insert_many(
            {"groupHash": group["groupHash"], "groupingTimestamp": day} for day in (0, 0, 86400)
        )
        return group

    async def alert(self, channel, endpoint, *groups):
        """The notifier's message about the groups, or about a new one."""
        events = [
            {"key": group["groupHash"], "count": 1, "repetitionId": None}
            for group in groups or [await self.add_group()]
        ]
        rule_id = await self.add_rule({channel: endpoint})
        payload = {"projectId": self.project_id, "ruleId": rule_id, "events": events}
        return {"type": "event", "payload": payload}

    async def add_workspace(self, channel, *endpoints):
        """It has an admin for each endpoint, and members who must hear nothing."""
        workspace_id = (await self.db.workspaces.insert_one({"name": "Acme"})).inserted_id
        members = [(each, True, True) for each in endpoints]
        members += [(f"{endpoints[0]}-member", False, True), (f"{endpoints[0]}-off", True, False)]
        team = [{"isAdmin": True, "userEmail": "invited@example.com"}]
        for endpoint, is_admin, is_on in members:
            channels = {channel: {"isEnabled": is_on, "endpoint": endpoint}}
            user = await self.db.users.insert_one({"notifications": {"channels": channels}})
            team.append({"userId": user.inserted_id, "isAdmin": is_admin})
        await self.db[f"team:{workspace_id}"].insert_many(team)
        return str(workspace_id)

    async def every_message(self, channel, endpoint):
        """One message of each type, with words that its notice must hold."""
        group = await self.add_group()
        user = str((await self.db.users.insert_one({"name": "Support"})).inserted_id)
        plan = str((await self.db.plans.insert_one({"name": "Startup"})).inserted_id)
        to = {"endpoint": endpoint}
        about = {"workspaceId": await self.add_workspace(channel, endpoint)}
        assignment = {"projectId": self.project_id, "eventId": str(group["_id"])}
        payloads = {
            "event": ((await self.alert(channel, endpoint, group))["payload"], "ValueError: boom"),
            "assignee": (assignment | to | {"assigneeId": user, "whoAssignedId": user}, "Support"),
            "sign-up": (to | {"password": PASSWORD}, "Your account is ready"),
            "password-reset": (to | {"newPassword": PASSWORD}, "password was reset"),
            "workspace-invite": (
                to | {"workspaceName": "Acme", "inviteLink": f"{WEB_UI}/join/1"},
                f"{WEB_UI}/join/1",
            ),
            "payment-success": (about | to | {"userId": user, "tariffPlanId": plan}, "Startup"),
            "payment-failed": (about | to | {"reason": "No funds"}, "No funds"),
            "block-workspace": (about, "blocked in Acme"),
            "events-limit-almost-reached": (
                about | {"eventsCount": 960, "eventsLimit": 1000},
                "960 of its 1,000",
            ),
            "days-limit-almost-reached": (about | {"daysLeft": 1}, "in 1 day."),
            "blocked-workspace-reminder": (about | {"daysAfterBlock": 3}, "for 3 days"),
        }
        return [({"type": type, "payload": p}, words) for type, (p, words) in payloads.items()]

    async def send(self, queue, message, id=None):
        """With no id it is as Hawk sends it."""
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        await self.transport.publish(queue, Message(body, id))

    async def run(self, worker_class, *messages, ids=None, **settings):
        """Run a worker until each message is done or stashed."""
        for message, id in zip(messages, ids or [None] * len(messages), strict=True):
            await self.send(worker_class.type, message, id)
        async with self.worker(worker_class, **settings) as worker:
            await eventually(lambda: worker.settled == len(messages), timeout=40)

    async def waiting(self, queue):
        found = []
        async with self.transport.read(queue) as reader:
            while delivery := await reader.take():
                found.append(delivery.message)
        return found

    async def stash_reasons(self, worker_class):
        return [each.headers[REASON] for each in await self.waiting(f"stash/{worker_class.type}")]


@pytest.fixture
async def tracker(mongo_url):
    async with Tracker(MONGO_URL=mongo_url) as tracker:
        yield tracker


@pytest.fixture
async def receiver():
    receiver = Receiver()
    async with receiver.server:
        yield receiver
