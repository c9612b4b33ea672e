"""The collector's memory is bounded in bytes, whatever is sent to it."""

import asyncio
import gzip
import re
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.support.ports import LOOPBACK, free_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.tracker.harness import ENVELOPE
from tests.tracker.test_collector import form
from warrener.tracking.collector import connections

LARGE = ENVELOPE.ljust(11_000_000)
LIMIT = 300e6


@pytest.fixture
async def collector(harness, fleet, rabbit):
    """A collector in its own process, whose peak memory is checked afterwards."""
    if not Path("/proc/self/status").exists():
        pytest.skip("peak memory is read from Linux's /proc")
    port = free_port()
    with Proxy(rabbit.port) as proxy:
        settings = harness.settings | {
            "REGISTRY_URL": proxy.route(harness.settings["REGISTRY_URL"])
        }
        process = fleet.start("collector", "--port", port, **settings)
        await eventually(lambda: "listening" in process.output, timeout=60)
        harness.url, process.port, process.proxy = f"http://{LOOPBACK}:{port}", port, proxy
        yield process
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        print(f"peak memory: {int(peak[1]) * 1024 / 1e6:.0f} MB")
        assert int(peak[1]) * 1024 < LIMIT
        assert "Traceback" not in process.output


async def accepts(harness, project, body=ENVELOPE):
    async def does():
        return (await harness.sentry(project, body)).status == 200

    await eventually(does, timeout=60)


async def test_json_that_would_swell_when_parsed_stays_text(harness, collector):
    project = await harness.project()
    path = f"/api/0/store/?sentry_key={project.key}"
    for item in (b"{},", b'"[[",', rb'"\\\\",'):
        swelling = b"[%s0]" % (item * (11_900_000 // len(item)))
        header = gzip.compress(b'{"dsn":%s}' % swelling, 1)
        assert (
            await harness.post("/api/0/envelope/", header, Content_Encoding="gzip")
        ).status == 401
        assert (await harness.post(path, header, Content_Encoding="gzip")).status in (200, 503)
        release = form(("release", "1"), ("commits", swelling.decode()))
        response = await harness.post("/release", release, Authorization=f"Bearer {project.token}")
        assert response.status == 400


@pytest.mark.slow
@pytest.mark.parametrize("broker", ["up", "frozen"])
async def test_a_flood_of_large_bodies_is_told_to_retry(harness, collector, broker):
    project, packed = await harness.project(), gzip.compress(LARGE, 1)
    await accepts(harness, project)

    async def chunked():
        for start in range(0, len(LARGE), 2**20):
            yield LARGE[start : start + 2**20]

    if broker == "frozen":
        collector.proxy.freeze()
    responses = []
    for send in (
        lambda: harness.sentry(project, LARGE),
        lambda: harness.sentry(project, chunked()),
        lambda: harness.sentry(project, packed, Content_Encoding="gzip"),
    ):
        responses += await asyncio.gather(*(send() for _ in range(60)))
    assert {(r.status, r.headers.get("Retry-After")) for r in responses} - {(200, None)} == {
        (503, "5")
    }
    collector.proxy.thaw()
    await accepts(harness, project, LARGE)


async def test_small_events_pass_while_large_bodies_fill_the_budget(harness):
    project = await harness.project()
    port = int((await harness.start()).rpartition(":")[2])
    head = b"POST /api/0/envelope/ HTTP/1.1\r\nHost: x\r\nContent-Length: 12000000\r\n\r\n"
    stalled = [(await asyncio.open_connection(LOOPBACK, port))[1] for _ in range(2)]
    for writer in stalled:
        writer.write(head)
    assert (await harness.sentry(project)).status == 200
    assert (await harness.sentry(project, LARGE)).status == 503
    for writer in stalled:
        writer.close()
    await accepts(harness, project, LARGE)


@pytest.mark.slow
async def test_unfinished_headers_and_frames_are_dropped(harness, collector):
    project = await harness.project()
    headers = b"POST / HTTP/1.1\r\n" + b"".join(
        b"A%d: %s\r\n" % (n, b"a" * 8000) for n in range(100)
    )
    upgrade = (
        b"GET /ws HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    frame = b"\x82\xff" + (1_900_000).to_bytes(8) + bytes(1_800_000)
    writers = []
    for number in range(500):
        reader, writer = await asyncio.open_connection(LOOPBACK, collector.port)
        writers.append(writer)
        if number % 2:
            writer.write(upgrade)
            assert b" 101 " in await reader.readline()
        with suppress(ConnectionError):
            writer.write(frame if number % 2 else headers)
            await writer.drain()
    await accepts(harness, project)
    for writer in writers:
        writer.transport.abort()


async def test_answered_messages_do_not_count_against_their_connection(harness, monkeypatch):
    monkeypatch.setattr(connections, "MAX_BUFFERED", 100_000)
    project = await harness.project()
    await harness.start()
    report = project.report(payload="x" * 40_000)
    async with harness.http.ws_connect(f"{harness.url}/ws") as socket:
        for _ in range(20):
            await socket.send_bytes(report)
            assert (await socket.receive_json())["code"] == 200
            assert (await harness.post("/", report, Cookie="a" * 7000)).status == 200


async def test_past_the_limit_the_quietest_connection_gives_way(harness, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)
    project = await harness.project()
    await harness.start()
    busy, quiet = [await harness.http.ws_connect(f"{harness.url}/ws") for _ in range(2)]
    for _ in range(2):
        await busy.send_bytes(project.report())
        assert (await busy.receive_json())["code"] == 200
        assert (await harness.hawk(project)).status == 200
    assert (await quiet.receive()).type in (aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR)
    await busy.close()
