"""What the collector's endpoints accept, and what they queue."""

import base64
import gzip
import json
import sys
import time
import tracemalloc
import zlib
from importlib import import_module

import aiohttp
import brotli
import pytest

from tests.tracker.harness import ENVELOPE, unknown_project
from warrener.tracking.collector.bodies import decompress
from warrener.tracking.collector.refusals import Malformed, TooLarge

OK = {"code": 200, "error": False, "message": "OK"}
ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
COMPRESSORS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", lambda body: zlib.compress(body, wbits=-15)),
    ("br", lambda body: brotli.compress(body, quality=1)),
    ("zstd", lambda body: import_module(ZSTD).compress(body)),
]


@pytest.fixture
async def project(harness):
    project = await harness.project()
    await harness.start(MAX_ERROR_CATCHER_MESSAGE_SIZE="5000", MAX_REQUEST_BODY_SIZE="500000")
    return project


async def envelopes(harness):
    return [
        base64.b64decode(t["payload"]["envelope"]) for t in await harness.queued("external/sentry")
    ]


def form(*fields):
    data = aiohttp.FormData(default_to_multipart=True, quote_fields=False)
    for name, value, *file in fields:
        data.add_field(name, value, filename=file[0] if file else None)
    return data


async def test_a_hawk_event_is_queued_by_its_catcher_type_without_its_token(harness, project):
    for kind in ("errors/python", "errors/javascript", "grouper"):
        report = project.report(catcherType=kind, payload={"title": "half \ud83d"})
        assert (await harness.post("/", report)).said == OK

    default, javascript = [await harness.queued(f"errors/{q}") for q in ("default", "javascript")]
    assert [task["catcherType"] for task in default] == ["errors/python", "grouper"]
    assert javascript == [
        {
            "projectId": project.id,
            "catcherType": "errors/javascript",
            "payload": {"title": "half \ufffd"},
            "timestamp": pytest.approx(time.time(), abs=30),
        }
    ]


async def test_a_bad_hawk_request_gets_400_and_its_cause(harness, project):
    for body, cause in {
        b"": "empty",
        b"{nope": "not JSON",
        b"[]": "Expected `object`",
        b'{"token":"t","payload":{}}': "catcherType",
        project.report(payload=None): "Payload is empty",
        project.report(token="not base64"): "token invalid",
        unknown_project().report(): "token invalid",
        project.report(payload="x" * 5000): "limit is 5000 bytes",
        project.report(payload=json.loads("[" * 300 + "]" * 300)): "nested",
    }.items():
        response = await harness.post("/", body)
        assert (response.status, response.said["code"], response.said["error"]) == (400, 400, True)
        assert cause in response.said["message"]
    assert await harness.queued("errors/default") == []


async def test_a_websocket_answers_each_frame_in_order(harness, project):
    frames = [
        project.report(),
        b"nope",
        project.report(payload="x" * 6000),
        unknown_project().report(),
    ]
    async with harness.http.ws_connect(f"{harness.url}/ws") as socket:
        for frame in frames:
            await socket.send_str(frame.decode())
        await socket.send_bytes(project.report())
        codes = [(await socket.receive_json())["code"] for _ in range(5)]
    assert codes == [200, 400, 400, 400, 200]
    assert len(await harness.queued("errors/default")) == 2


async def test_a_release_is_queued_with_its_commits_and_its_files_byte_for_byte(harness, project):
    content, commits = bytes(range(256)) * 1000 + b"\r\n", [{"hash": "abc", "title": "é"}]
    data = form(("release", "1.0"), ("commits", json.dumps(commits)), ("file", content, "js/é.map"))
    response = await harness.post("/release", data, Authorization=f"Bearer {project.token}")
    assert response.said == OK

    files = [{"name": "js/é.map", "payload": base64.b64encode(content).decode()}]
    payload = {"release": "1.0", "commits": commits, "files": files}
    expected = {"projectId": project.id, "type": "add-release", "payload": payload}
    assert await harness.queued("release") == [expected]


async def test_a_bad_release_gets_400_and_its_cause(harness, project):
    bearer = {"Authorization": f"Bearer {project.token}"}
    for body, headers, cause in [
        (form(("release", "1")), {}, "Authorization"),
        (form(("release", "1")), {"Authorization": f"Bearer {unknown_project().token}"}, "invalid"),
        (form(("other", "1")), bearer, "single `release`"),
        (form(("release", "1"), ("release", "2")), bearer, "single `release`"),
        (form(("release", "1"), ("commits", "{")), bearer, "JSON list"),
        (form(("release", "1"), ("file", b"x" * 500_000, "a.map")), bearer, "too large"),
        (b"{}", bearer, "multipart/form-data"),
        (b"--b\r\ncut", bearer | {"Content-Type": "multipart/form-data; boundary=b"}, "not valid"),
        (b"x", bearer | {"Content-Type": "multipart/form-data"}, "not valid"),
    ]:
        response = await harness.post("/release", body, **headers)
        assert (response.status, cause in response.said["message"]) == (400, True), response.said
    assert await harness.queued("release") == []


async def test_an_envelope_is_queued_whole_wherever_its_key_is(harness, project):
    tunnelled = b'{"dsn":"https://%s@example.com/7"}\n{"type":"event"}\n{}' % project.key.encode()
    auth = f"Sentry sentry_version=7, sentry_key={project.key}, sentry_client=x/1"
    assert (await harness.sentry(project)).said == {"id": "a" * 32}
    assert (await harness.post("/api/42/envelope", ENVELOPE, X_Sentry_Auth=auth)).status == 200
    assert (await harness.post("/api/7/envelope/", tunnelled)).status == 200

    assert await envelopes(harness) == [ENVELOPE, ENVELOPE, tunnelled]
    first, *_ = await harness.queued("external/sentry")
    assert (first["projectId"], first["catcherType"]) == (project.id, "external/sentry")


async def test_a_stored_event_is_wrapped_in_an_envelope(harness, project):
    event = json.dumps({"message": "ü\n"}, indent=2, ensure_ascii=False).encode()
    path = f"/api/1/store/?sentry_key={project.key}"
    bodies = (event, base64.b64encode(zlib.compress(event)))
    ids = [(await harness.post(path, body)).said["id"] for body in bodies]

    for id, envelope in zip(ids, await envelopes(harness), strict=True):
        header, item, body = envelope.split(b"\n")
        assert json.loads(header)["event_id"] == id
        assert json.loads(item) == {"type": "event", "length": len(body)}
        assert json.loads(body) == {"message": "ü\n"}
    assert (await harness.post(path, b"[1]")).status == 400


async def test_sentry_refusals_have_sentrys_statuses(harness, project):
    async def endless():
        for _ in range(100):
            yield b"x" * 10_000

    assert (await harness.sentry(unknown_project())).status == 401
    assert (await harness.post("/api/0/envelope/", ENVELOPE)).status == 401
    assert (await harness.sentry(project, b"nope")).status == 400
    assert (await harness.sentry(project, Content_Encoding="gzip")).status == 400
    assert (await harness.sentry(project, Content_Encoding="lzma")).status == 415
    assert (await harness.sentry(project, ENVELOPE.ljust(500_001))).status == 413
    assert (await harness.sentry(project, endless())).status == 413
    assert await envelopes(harness) == []
    assert (await harness.sentry(project, ENVELOPE.ljust(500_000))).status == 200


async def test_compressed_bodies_are_unpacked_and_measured_unpacked(harness, project):
    for encoding, compress in COMPRESSORS:
        for body, status in ((ENVELOPE, 200), (ENVELOPE.ljust(500_001), 413)):
            response = await harness.sentry(project, compress(body), Content_Encoding=encoding)
            assert response.status == status
        response = await harness.post("/", compress(project.report()), Content_Encoding=encoding)
        assert response.said == OK
    assert await envelopes(harness) == [ENVELOPE] * len(COMPRESSORS)


@pytest.mark.parametrize(("encoding", "compress"), COMPRESSORS)
def test_unpacking_stops_at_the_limit_and_notices_a_cut(encoding, compress):
    packed = compress(bytes(30_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            decompress(packed, encoding, 100_000)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    with pytest.raises(Malformed):
        decompress(compress(ENVELOPE)[:-3], encoding, 100_000)


async def test_a_page_of_any_origin_may_send_and_may_read_a_refusal(harness, project):
    for path in ("/", "/release", "/api/0/envelope/", "/api/0/store/"):
        async with harness.http.options(harness.url + path) as response:
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, "*")
    headers = (await harness.sentry(unknown_project())).headers
    assert headers["Access-Control-Allow-Origin"] == "*"
    assert "X-Sentry-Rate-Limits" in headers["Access-Control-Expose-Headers"]
