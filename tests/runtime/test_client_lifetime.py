"""Clients beside threads, forks, other event loops, the garbage collector and sandboxes."""

import asyncio
import sys
import textwrap
import time

import pytest
from redis import Redis

from tests.support.process import run
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from warrener import BlockingClient, BrokerError, Client, Worker
from warrener.env import Env
from warrener.testing import BlockingSandbox, Sandbox
from warrener.workflows import WorkflowClient

SLOW_IMPORT = """
import os, sys, threading, time
from warrener import BlockingClient

importing = threading.Event()

class Slow:
    def find_spec(self, name, *_):
        if name == "redis.exceptions":
            importing.set()
            time.sleep(1)

sys.meta_path.insert(0, Slow())
client = BlockingClient()
"""


class Echo(Worker):
    type = "t"

    async def handle(self, task):
        return task


@pytest.fixture
def script(amqp_url, redis_url):
    def run_script(source, prelude=""):
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c"]
        env = {"REGISTRY_URL": amqp_url, "REDIS_URL": redis_url}
        result = run([*command, prelude + textwrap.dedent(source)], env=env, timeout=60)
        assert (result.returncode, result.stderr) == (0, "")

    return run_script


def count(url):
    async def ask():
        async with Client(url) as client:
            return await client.transport.count("t")

    return asyncio.run(ask())


def test_first_use_is_safe_beside_a_thread_that_imports_redis(script, amqp_url):
    source = """
        from warrener.stores.outages import is_outage
        client.submit("t", 1)
        threading.Thread(target=__import__, args=["redis"]).start()
        importing.wait()
        assert not is_outage(ValueError())
        client.submit("t", 2, key="k")
    """
    script(source, SLOW_IMPORT)
    assert count(amqp_url) == 2


def test_a_fork_during_first_use_gets_a_working_client(script, amqp_url):
    source = """
        import signal
        first = threading.Thread(target=lambda: client.submit("t", 1, key="parent"))
        first.start()
        importing.wait()
        if os.fork() == 0:
            signal.alarm(40)
            client.submit("t", 2, key="child")
            sys.exit()
        assert os.wait()[1] == 0
        first.join()
        client.submit("t", 3)
    """
    script(source, SLOW_IMPORT)
    assert count(amqp_url) == 3


def test_an_async_client_works_on_a_later_loop_and_in_a_fork(script, amqp_url):
    script("""
        import asyncio, os
        from warrener import Client
        client, first = Client(timeout=20), asyncio.new_event_loop()
        first.run_until_complete(client.submit("t", 1, key="1"))

        async def send(key):
            async with client:
                await client.submit("t", 2, key=key)

        if os.fork() == 0:
            asyncio.run(send("child"))
            os._exit(0)
        assert os.wait()[1] == 0
        asyncio.run(send("later"))
        asyncio.run(send("later still"))
        first.run_until_complete(send("first again"))
    """)
    assert count(amqp_url) == 5


def test_clients_that_are_never_closed_are_freed_when_collected(script, amqp_url):
    script("""
        import asyncio, gc, threading, time, psutil
        from warrener import BlockingClient, Client

        def held():
            gc.collect()
            return threading.active_count(), len(psutil.Process().net_connections("tcp"))

        for n in range(10):
            BlockingClient().submit("t", n, key=str(n))
        while held() != (1, 0):
            time.sleep(0.05)
        assert psutil.Process().num_fds() < 15

        async def main():
            for n in range(10):
                await Client().submit("t", n)
            while held()[1]:
                await asyncio.sleep(0.05)

        asyncio.run(main())
    """)
    assert count(amqp_url) == 20


@pytest.mark.parametrize("how", ["key", "call"])
async def test_callers_on_a_silent_broker_wait_one_timeout(rabbit, amqp_url, redis_url, how):
    with Proxy(rabbit.port) as proxy:
        env = Env({"REGISTRY_URL": proxy.route(amqp_url), "REDIS_URL": redis_url})
        async with Client(env=env, timeout=2) as client:
            proxy.freeze()
            began = time.monotonic()
            calls = [
                client.submit("t", 1, key="k") if how == "key" else client.call("t", 1)
                for _ in range(30)
            ]
            errors = await asyncio.gather(*calls, return_exceptions=True)

            assert {type(each) for each in errors} == {BrokerError}
            assert time.monotonic() - began < 30  # One after the other, they would take 60 s.


async def test_a_sender_that_stalls_and_fails_leaves_anothers_record(rabbit, amqp_url, redis_url):
    env = Env({"REGISTRY_URL": amqp_url, "REDIS_URL": redis_url})
    with Proxy(rabbit.port) as proxy, Redis.from_url(redis_url) as redis:
        async with Client(proxy.route(amqp_url), env=env) as stalled, Client(env=env) as other:
            proxy.freeze()
            stalling = asyncio.create_task(stalled.submit("t", 1, key="k"))
            redis.delete(*await eventually(redis.keys))  # as when its lease expires
            first = await other.submit("t", 1, key="k")
            proxy.stop()
            with pytest.raises(BrokerError):
                await stalling

            assert await other.submit("t", 1, key="k") == first
            assert await other.transport.count("t") == 1


def test_a_connected_client_submits_to_each_sandbox_and_then_to_its_broker_again(amqp_url):
    with BlockingClient(amqp_url) as client:
        client.submit(Echo, "before")
        for payload in ("one", "two"):
            with BlockingSandbox() as sandbox:
                client.submit(Echo, payload)
                assert [each.outcome.value for each in sandbox.run(Echo)] == [payload]
        client.submit(Echo, "after")

    assert count(amqp_url) == 2


async def test_an_async_client_made_earlier_submits_to_the_sandbox(amqp_url):
    async with Client(amqp_url) as client:
        with Sandbox() as sandbox:
            await client.submit(Echo, 1)
            assert len(await sandbox.run(Echo)) == 1
        assert await client.transport.count("t") == 0


async def test_a_workflow_client_made_earlier_uses_the_sandboxs_database(amqp_url, mongo):
    with mongo.isolated_url() as real, mongo.isolated_url() as own:
        async with WorkflowClient(env=Env({"REGISTRY_URL": amqp_url, "MONGO_URL": real})) as client:
            await client.start("w", id="real")
            with Sandbox({"MONGO_URL": own}):
                await client.start("w", id="sandboxed")
                assert [run.id for run in await client.list()] == ["sandboxed"]
            assert [run.id for run in await client.list()] == ["real"]


def test_an_unclosed_async_client_serves_one_asyncio_run_after_another(script, amqp_url):
    script("""
        import asyncio, gc
        from warrener import Client
        client = Client(timeout=20)
        for n in range(3):
            asyncio.run(client.submit("t", n, key=str(n)))
            gc.collect()
    """)
    assert count(amqp_url) == 3


def test_closing_a_client_lets_another_threads_call_finish(script, amqp_url):
    source = """
        import asyncio, threading, time
        from warrener import BlockingClient, Worker

        validating, closed = threading.Event(), threading.Event()

        class Slow(Worker):
            type = "t"
            async def validate(self, task):
                validating.set()
                while not closed.is_set():
                    await asyncio.sleep(0.01)

        client = BlockingClient()
        sender = threading.Thread(target=client.submit, args=[Slow, 1])
        sender.start()
        validating.wait()
        client.close()
        closed.set()
        sender.join()
        while any(each.name == "warrener" for each in threading.enumerate()):
            time.sleep(0.01)
    """
    script(source)
    assert count(amqp_url) == 1
