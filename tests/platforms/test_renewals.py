"""What no emulator provokes: a renewal with no answer, and a refusal that quotes the token."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.support.aws import aws_settings
from tests.support.ports import LOOPBACK
from tests.support.waiting import eventually
from warrener.env import Env
from warrener.protocol.message import Message
from warrener.transports import locks
from warrener.transports.aws.client import Aws, AwsError


async def test_a_renewal_that_hangs_holds_up_neither_the_next_nor_the_report(monkeypatch):
    class Unanswered(locks.LockedTask):
        async def renew(self):
            said.append("renew")
            await asyncio.Event().wait()

        async def report(self, outcome):
            said.append("report")

    monkeypatch.setattr(locks, "_MIN_RENEWAL_TIMEOUT", 0)
    said, task = [], Unanswered("key", Message(b"", "id"), lock_time=0.3)
    renewing = asyncio.create_task(task.keep_locked())

    await eventually(lambda: len(said) > 1)
    await asyncio.wait_for(asyncio.gather(task.ack(), renewing), 60)

    assert said[-1] == "report"


async def test_no_part_of_a_long_token_is_in_the_error_that_quoted_it():
    async def refuse(_request):
        return web.json_response({"__type": "InvalidToken", "message": f"bad: {token}"}, status=400)

    token, app = "k3y" * 300, web.Application()
    app.router.add_post("/", refuse)
    async with Server(app, host=LOOPBACK) as server:
        aws = Aws("stepfunctions", Env(aws_settings(str(server.make_url("")))))
        with pytest.raises(AwsError, match=r"InvalidToken: bad: \[token\]$"):
            await aws.call("send_task_heartbeat", taskToken=token)
        await aws.close()
