"""Whom the collector lets in, and how it bears outages and being stopped."""

import asyncio
import os
import signal
import time
from urllib.parse import urlsplit

import aiohttp
import pytest
import redis.asyncio
from bson import ObjectId

from tests.support.ports import LOOPBACK, free_port, is_listening
from tests.support.proxy import Proxy
from tests.support.rabbitmq import RabbitMQ
from tests.support.waiting import eventually
from tests.tracker.harness import ENVELOPE, unknown_project
from warrener.tracking.collector.project_cache import CachedProject, ProjectCache
from warrener.tracking.collector.quotas import Quotas
from warrener.tracking.rates import Rate

DECADE = 10 * 365 * 86400  # no window this long ends during a test


def rate(events, seconds=DECADE):
    return {"rateLimitSettings": {"N": events, "T": seconds}}


async def accepted(harness, project, tries):
    responses = await asyncio.gather(*(harness.hawk(project) for _ in range(tries)))
    return [response.status for response in responses].count(200)


async def answers(harness, project, status):
    async def does():
        return (await harness.hawk(project)).status == status

    await eventually(does)


async def reports(harness, status, **servers):
    async def does():
        code, body = await harness.health()
        return code == status and servers.items() <= body.items()

    await eventually(does)


async def test_a_project_made_a_moment_ago_works_and_a_replaced_token_stops(harness):
    await harness.start()
    for _ in range(3):
        project = await harness.project()
        assert (await harness.hawk(project)).status == 200
    renewed = unknown_project()
    await harness.db.projects.update_one(
        {"_id": ObjectId(project.id)}, {"$set": {"token": renewed.token}}
    )
    assert (await harness.hawk(renewed)).status == 200
    assert (await harness.hawk(project)).status == 400


async def test_many_unknown_tokens_share_a_few_reads_of_mongodb(harness, monkeypatch):
    reloads, reload = [], ProjectCache._reload
    monkeypatch.setattr(ProjectCache, "_reload", lambda self: reloads.append(1) or reload(self))
    await harness.start()
    responses = await asyncio.gather(*(harness.sentry(unknown_project()) for _ in range(300)))
    assert {response.status for response in responses} == {401}
    assert len(reloads) < 15


async def test_the_rate_is_the_projects_else_its_workspaces_else_its_plans(harness):
    plan = (await harness.db.plans.insert_one(rate(4))).inserted_id
    workspaces = [{"tariffPlanId": plan, **rate(3)}, {"tariffPlanId": plan, **rate(0, 0)}]
    limited, plain = (await harness.db.workspaces.insert_many(workspaces)).inserted_ids
    projects = [
        await harness.project(workspaceId=limited, **rate(2)),
        await harness.project(workspaceId=limited),
        await harness.project(workspaceId=plain),
        await harness.project(rateLimitSettings="nonsense"),
    ]
    await harness.start()
    assert [await accepted(harness, project, 10) for project in projects] == [2, 3, 4, 10]

    assert (await harness.hawk(projects[0])).said["code"] == 402
    response = await harness.sentry(projects[0])
    wait = response.headers["Retry-After"]
    assert (response.status, response.headers["X-Sentry-Rate-Limits"]) == (429, f"{wait}::project")
    assert int(wait) == pytest.approx(DECADE - time.time() % DECADE, abs=5)


async def test_sessions_and_traces_are_not_queued_and_leave_the_rate_to_errors(harness):
    project = await harness.project(**rate(1))
    await harness.start()
    for kind in (b"session", b"transaction"):
        assert (await harness.sentry(project, b'{}\n{"type":"%s"}\n{}' % kind)).status == 200
    assert (await harness.sentry(project, b'{}\n{"type" : "event"}\n{}')).status == 200
    assert len(await harness.queued("external/sentry")) == 1


async def test_projects_that_have_gone_quiet_cost_redis_no_writes(redis_url):
    async with redis.asyncio.Redis.from_url(redis_url) as client:

        async def writes():
            return (await client.info("commandstats"))["cmdstat_incrby"]["calls"]

        quotas = Quotas(client)
        for number in range(1000):
            quotas.check(CachedProject(str(number), Rate(5, DECADE))).unsynced += 1
        await quotas.sync()
        before = await writes()
        await client.incrby(quotas.check(CachedProject("7", Rate(5, DECADE))).key, 3)
        await quotas.sync()
        assert await writes() == before + 1
        assert quotas.check(CachedProject("7", Rate(5, DECADE))).synced == 4


async def test_a_rate_opens_again_with_its_next_period(harness):
    project = await harness.project(**rate(1, seconds=1))
    await harness.start()
    await answers(harness, project, 402)
    await answers(harness, project, 200)


async def test_collectors_share_their_counts_and_hawks_blocked_set(harness, redis_url):
    limited, blocked = await harness.project(**rate(5)), await harness.project()
    await harness.start()
    assert await accepted(harness, limited, 5) == 5
    with redis.Redis.from_url(redis_url) as client:
        client.sadd("DisabledProjectsSet", blocked.id)
        await answers(harness, blocked, 402)
        assert (await harness.sentry(blocked)).status == 429
        client.srem("DisabledProjectsSet", blocked.id)
        await answers(harness, blocked, 200)

        await harness.start()
        await answers(harness, limited, 402)
        (key,) = client.keys(f"warrener:rate:{limited.id}:*")
        assert 5 <= int(client.get(key)) <= 10
    assert await accepted(harness, limited, 3) == 0


async def test_known_projects_go_on_while_mongodb_and_redis_are_down(harness, mongo, redis_server):
    project = await harness.project(**rate(3))
    with Proxy(mongo.port) as to_mongo, Proxy(redis_server.port) as to_redis:
        await harness.start(
            MONGO_URL=to_mongo.route(harness.settings["MONGO_URL"])
            + "?serverSelectionTimeoutMS=900",
            REDIS_URL=to_redis.route(harness.settings["REDIS_URL"]),
        )
        to_mongo.stop()
        to_redis.stop()
        newcomer = await harness.project()
        assert (await harness.hawk(newcomer)).status == 503  # not "invalid": nobody can tell
        await reports(harness, 200, mongo_db_status=False, redis_status=False)
        assert await accepted(harness, project, 5) == 3

        to_mongo.start()
        to_redis.start()
        await answers(harness, newcomer, 200)
        await reports(harness, 200, mongo_db_status=True, redis_status=True)


async def test_nothing_gets_200_or_uses_quota_unless_the_broker_confirmed_it(harness, rabbit):
    project = await harness.project(**rate(2))
    with Proxy(rabbit.port) as proxy:
        url = proxy.route(harness.settings["REGISTRY_URL"])
        await harness.start(REGISTRY_URL=url, COLLECTOR_CONFIRM_TIMEOUT="1")
        await answers(harness, project, 200)
        proxy.freeze()
        assert (await harness.hawk(project)).status == 503
        proxy.stop()
        response = await harness.sentry(project)
        assert (response.status, response.headers["Retry-After"]) == (503, "5")
        await reports(harness, 503, broker_status=False)

        proxy.thaw()
        proxy.start()
        await reports(harness, 200, broker_status=True)
        await answers(harness, project, 200)
    assert len(await harness.queued("errors/default")) == 2


@pytest.mark.slow
async def test_a_body_past_the_brokers_own_limit_is_too_large_and_harms_no_other(harness):
    project = await harness.project()
    with RabbitMQ("max_message_size = 100000") as broker:
        await harness.start(REGISTRY_URL=broker.url)
        bodies = [ENVELOPE] * 5 + [ENVELOPE.ljust(90_000)] + [ENVELOPE] * 5
        responses = await asyncio.gather(*(harness.sentry(project, body) for body in bodies))
    assert [response.status for response in responses] == [200] * 5 + [413] + [200] * 5


async def test_sigterm_lets_an_upload_finish_and_the_log_holds_no_key(harness, fleet):
    project, port = await harness.project(), free_port()
    collector = fleet.start("collector", "--port", str(port), LOG_LEVEL="silly", **harness.settings)
    await eventually(lambda: "listening" in collector.output, timeout=30)
    harness.url = f"http://{LOOPBACK}:{port}"
    line = f"POST /api/0/envelope/?sentry_key={project.key}"

    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    writer.write(f"{line} HTTP/9x\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()

    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    head = f"{line} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(ENVELOPE)}\r\n\r\n"
    writer.write(head.encode() + ENVELOPE[:10])
    async with harness.http.ws_connect(f"{harness.url}/ws") as socket:
        await socket.send_bytes(project.report())
        assert (await socket.receive_json())["code"] == 200
        os.kill(collector.pid, signal.SIGTERM)
        assert (await socket.receive()).data == aiohttp.WSCloseCode.GOING_AWAY
    await eventually(lambda: not is_listening(port))
    writer.write(ENVELOPE[10:])
    assert b" 200 " in await reader.readline()
    writer.close()

    assert collector.wait(15) == 0
    assert len(await harness.queued("external/sentry")) == 1
    for secret in (project.key, project.token, "boom", "Traceback"):
        assert secret not in collector.output


async def test_a_port_in_use_is_one_clear_error(harness, fleet):
    port = urlsplit(await harness.start()).port
    done = await asyncio.to_thread(fleet.command, "collector", "--port", port, **harness.settings)
    assert done.returncode == 1
    assert f"cannot listen on {LOOPBACK}:{port}: Address already in use" in done.stderr
    assert "Traceback" not in done.stderr
