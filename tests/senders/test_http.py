import asyncio
import time
import traceback
from contextlib import aclosing
from email.utils import formatdate

import pytest
from aiohttp import web

from tests.senders.support import SECRET_PATH
from tests.support.ports import free_port
from warrener import CriticalError, NonCriticalError
from warrener.tracking.senders import http


async def post(url, allowed="127.0.0.1"):
    async with aclosing(http.HookClient({"WEBHOOK_ALLOWED_HOSTS": allowed})) as client:
        await client.post(url, json={})


async def failure(kind, url, **options):
    with pytest.raises(kind) as caught:
        await post(url, **options)
    assert SECRET_PATH not in "".join(traceback.format_exception(caught.value))
    return caught.value


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_by_address_and_by_name(receiver, host):
    error = await failure(NonCriticalError, receiver.url().replace("127.0.0.1", host), allowed="")
    assert "WEBHOOK_ALLOWED_HOSTS" in str(error)
    assert receiver.requests == []


@pytest.mark.parametrize("allowed", ["localhost", "127.0.0.0/8"])
async def test_a_listed_name_or_network_is_reached(receiver, allowed):
    await post(receiver.url().replace("127.0.0.1", "localhost"), allowed)
    assert len(receiver.requests) == 1


async def test_a_redirect_is_not_followed(receiver):
    receiver.answers[SECRET_PATH] = [web.Response(status=307, headers={"Location": "/other"})]
    assert "redirects" in str(await failure(NonCriticalError, receiver.url()))
    assert receiver.at("/other") == []


async def test_a_refusal_is_final_and_its_body_is_not_quoted(receiver):
    receiver.answers[SECRET_PATH] = [web.Response(status=404, text=f"no {SECRET_PATH}")]
    assert "404" in str(await failure(NonCriticalError, receiver.url()))


@pytest.mark.parametrize("start", ["", "ftp://127.0.0.1", "http://", "http://[", "http://a:b"])
async def test_what_is_not_a_url_is_refused(start):
    assert "not a valid" in str(await failure(NonCriticalError, start + SECRET_PATH))


async def test_the_wait_is_read_in_each_form_that_services_use(receiver):
    def throttled(after):
        return web.Response(status=429, headers={"Retry-After": after})

    for answer, wait in [
        (throttled("7"), 7),
        (throttled(formatdate(time.time() + 600, usegmt=True)), pytest.approx(600, abs=10)),
        (web.json_response({"parameters": {"retry_after": 12}}, status=429), 12),
        (web.json_response({"retry_after": 0.5}, status=429), 0.5),
        (web.Response(status=503, headers={"Retry-After": "3"}), 3),
        (web.Response(status=500, body=b'"\xff"'), 0),
        (throttled("inf"), 86400),
        *((throttled(nonsense), 0) for nonsense in ("soon", "nan", "-1")),
    ]:
        receiver.answers[SECRET_PATH] = [answer]
        assert (await failure(CriticalError, receiver.url())).delay == wait


async def test_a_connection_that_fails_in_any_way_is_retried(receiver, monkeypatch):
    async def hang_up(request):
        request.transport.abort()
        return web.Response()

    monkeypatch.setattr(http, "TIMEOUT", 1)
    receiver.answers[SECRET_PATH] = [hang_up, lambda _request: asyncio.Event().wait()]
    for url, words in [
        (receiver.url(), "cannot reach"),
        (receiver.url(), "did not answer"),
        (receiver.url().replace("http:", "https:"), "TLS"),
        (f"http://127.0.0.1:{free_port()}{SECRET_PATH}", "refused"),
    ]:
        assert words in str(await failure(CriticalError, url))
