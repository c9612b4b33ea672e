"""What we take for granted in aio-pika and pamqp, and what we leave alone."""

import asyncio
import sys

import aio_pika
import pytest

from tests.support.process import run
from warrener.errors import SettingError


async def test_a_library_that_ignores_our_socket_is_named_at_connect(
    connect, amqp_url, monkeypatch
):
    real = aio_pika.Connection.connect

    async def connect_without_factory(self, **options):
        del self.kwargs["transport_factory"]
        await real(self, **options)

    monkeypatch.setattr(aio_pika.Connection, "connect", connect_without_factory)

    with pytest.raises(SettingError, match=r"aio-pika [\d.]+ .* `transport_factory`"):
        await asyncio.wait_for(connect(amqp_url).consume("t", print, 1), 30)


def test_pamqp_works_as_before_for_the_rest_of_the_process():
    script = """
from pamqp import decode, encode
tables = lambda: [dict(each) for each in (decode.METHODS, decode.TABLE_MAPPING, encode.METHODS)]
before = tables()
from warrener.env import Env
from warrener.transports import open_transport
open_transport(Env({"REGISTRY_URL": "amqp://127.0.0.1:1"}))
print(tables() == before)
"""
    assert run([sys.executable, "-c", script]).stdout == "True\n"
