import re
import time

import pytest

from tests.failures.scene import NEXT, TYPE, Scene
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.rabbitmq import RabbitCluster, RabbitMQ
from tests.support.waiting import eventually
from warrener import BrokerError, Client, Message
from warrener.protocol.message import CRASHES
from warrener.runtime.stages.crashes import STASH


def failed_connects(worker):
    return len(re.findall("waiting (for|to reach) the broker", worker.output))


async def test_one_consumer_returns_after_each_broker_restart_and_nothing_is_lost(
    fragile_scene, fragile_rabbit
):
    scene = fragile_scene
    await scene.send([0], "collect")
    await scene.send(range(1, 6000), "forward", amount=100)
    scene.start(SIMULTANEOUS_TASKS=4)

    for end in (fragile_rabbit.kill, fragile_rabbit.stop, fragile_rabbit.kill):
        before = len(scene.events("done"))
        await eventually(lambda: len(scene.events("done")) > before + 20, 30)  # noqa: B023
        end()
        await scene.until_ready(False)
        assert scene.probe("/healthz")[0] == 200
        fragile_rabbit.start()
        await scene.until_ready()

    await scene.until_done(range(6000), 90)
    consumers = fragile_rabbit.list("consumers", "queue_name", "prefetch_count", url=scene.url)
    assert [each["prefetch_count"] for each in consumers if each["queue_name"] == TYPE] == [4]
    assert scene.metric("warrener_reconnects_total") == 3
    forwarded = await scene.messages(NEXT)
    assert len({message.id for message in forwarded}) == 5999
    assert len({message.body for message in forwarded}) == 5999


async def test_a_deleted_queue_is_declared_and_consumed_again(scene):
    worker = scene.start()

    await scene.delete(TYPE)

    worker.wait_for("the broker cancelled the consumer")
    worker.wait_for("consuming again")
    await scene.send([1])
    await scene.until_done([1])


async def test_a_link_that_goes_silent_is_noticed_on_both_connections(scene, proxy):
    scene.start(REGISTRY_URL=proxy.route(scene.url) + "?heartbeat=2", SIMULTANEOUS_TASKS=8)
    await scene.send([0], "forward")
    await scene.until_done([0])

    proxy.freeze()
    await scene.send(range(1, 20), "forward")
    await scene.until_ready(False, timeout=15)
    assert scene.probe("/healthz")[0] == 200
    proxy.thaw()

    await scene.until_done(range(20))
    assert len({message.id for message in await scene.messages(NEXT)}) == 20


async def test_a_publish_into_a_silent_link_fails_within_seconds(scene, proxy):
    async with Client(proxy.route(scene.url) + "?heartbeat=1", timeout=60) as client:
        await client.submit(TYPE, {"n": 0})
        proxy.freeze()
        began = time.monotonic()
        with pytest.raises(BrokerError, match="did not answer"):
            await client.submit(TYPE, {"n": 1})
        assert time.monotonic() - began < 25
        proxy.thaw()
        await client.submit(TYPE, {"n": 2})


async def test_a_worker_waits_for_a_late_broker_and_obeys_signals_meanwhile(scene, proxy):
    proxy.stop()
    patient, stopped = (scene.start(False, REGISTRY_URL=proxy.route(scene.url)) for _ in "ab")
    for worker in (patient, stopped):
        await eventually(lambda: failed_connects(worker) >= 4)  # noqa: B023

    assert stopped.stop(timeout=5) == 0
    proxy.start()
    await scene.send([1])
    await scene.until_done([1])
    assert failed_connects(patient) < 12


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda url: url.replace(":guest@", ":hunter2@"), "refused the login of 'guest'"),
        (lambda url: url + "-typo", "refused the virtual host"),
        (lambda url: url.replace(":guest@", ":hunter2/x@"), "%2F"),
        (lambda url: url.replace(":guest@", ":hunter2#x@"), "%23"),
    ],
)
def test_a_refused_login_is_named_and_the_password_is_not(scene, spoil, named):
    worker = scene.start(False, REGISTRY_URL=spoil(scene.url))

    assert worker.wait() == 1
    assert named in worker.output
    assert "hunter2" not in worker.output and "Traceback" not in worker.output


async def test_a_blocking_handler_in_a_thread_keeps_its_connection(scene):
    scene.start(KIND="thread", REGISTRY_URL=scene.url + "?heartbeat=1")

    await scene.send([1], "block", amount=6)

    await scene.until_done([1])
    assert len(scene.events("began")) == 1
    assert scene.metric("warrener_reconnects_total") == 0


@pytest.mark.slow
async def test_a_task_that_stalls_the_loop_past_its_heartbeats_is_reported_and_stashed(scene):
    worker = scene.start(REGISTRY_URL=scene.url + "?heartbeat=2")

    await scene.send([1], "block", amount=10)
    await scene.send([2])

    [message] = await scene.stashed(1, timeout=120)
    assert "stalled" in message.headers["warrener-reason"]
    assert "the event loop was blocked" in worker.output
    await scene.until_done([2])


async def test_a_handler_that_outlives_its_channel_acknowledges_nothing_on_the_next(scene, proxy):
    worker = scene.start(REGISTRY_URL=proxy.route(scene.url), SIMULTANEOUS_TASKS=5)
    await scene.send([1], "wait", amount=2)
    await eventually(lambda: scene.events("began", 1))

    proxy.stop()
    await scene.until_count(TYPE, 1)
    async with scene.channel() as channel:
        await channel.queue_purge(TYPE)
    await scene.send([2], "wait once")  # it gets the old task's delivery tag
    proxy.start()
    await eventually(lambda: scene.events("began", 2))
    await scene.until_done([1])
    await scene.send([3])
    await scene.until_done([3])
    worker.kill()

    scene.fleet.write("go", "")
    scene.start()
    await scene.until_done([2])


async def test_a_handler_that_hangs_is_ended_by_its_time_limit(scene):
    scene.start(TIME_LIMIT=0.3)

    await scene.send([1], "wait", amount=3600)
    await scene.send([2])

    await scene.until_done([2])
    [message] = await scene.stashed(1)
    assert message.headers["warrener-reason"] == "the handler passed its time limit of 0.3 s"
    assert len(scene.events("began", 1)) == 3


@pytest.mark.slow
async def test_the_brokers_own_timeout_is_survived(fleet):
    config = "consumer_timeout = 60000"
    with RabbitMQ(config) as rabbit:
        scene = Scene(fleet, rabbit.url)
        worker = scene.start(SIMULTANEOUS_TASKS=2)
        await scene.send([1], "wait once")
        await eventually(lambda: scene.events("began"))
        fleet.write("go", "")

        await scene.until_done([1], timeout=150)

        assert "timed out" in worker.output


@pytest.mark.parametrize(
    "arguments", [{"x_queue_type": "quorum"}, {"x_dead_letter_exchange": "stash"}]
)
async def test_a_queue_that_exists_with_other_arguments_is_used_as_it_is(scene, arguments):
    await scene.declare(TYPE, **arguments)
    await scene.send([1, 2], "fail once")

    scene.start()

    await scene.until_done([1, 2])
    await scene.declare(TYPE, **arguments)  # refused if the queue had been replaced


async def test_a_worker_moves_to_its_other_address(scene, proxy, rabbit):
    with Proxy(rabbit.port) as other:
        scene.start(REGISTRY_URL=f"{proxy.route(scene.url)}, {other.route(scene.url)}")
        await scene.send([1], "forward")
        await scene.until_done([1])
        assert (proxy.connections, other.connections) == (2, 0)

        proxy.stop()

        await scene.send([2], "forward")
        await scene.until_done([2])
        assert other.connections == 2


async def test_tls_is_verified(fragile_scene, fragile_rabbit):
    scene = fragile_scene
    url = fragile_rabbit.tls_url + scene.url.rpartition("/")[2]
    trusted = f"{url}?cafile={fragile_rabbit.ca_file}"
    for refused in (url, trusted.replace("localhost", "127.0.0.1")):
        worker = scene.start(False, REGISTRY_URL=refused)
        assert worker.wait() == 1
        assert "certificate that cannot be trusted" in worker.output

    scene.start(REGISTRY_URL=trusted)

    await scene.send([1], "forward")
    await scene.until_done([1])


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_killing_a_cluster_node_under_load_loses_no_task_and_no_waiting_retry(fleet):
    with RabbitCluster() as cluster:
        # The first node gets every connection, and so leads every queue.
        scene = Scene(fleet, ",".join(cluster.urls), QUEUE_TYPE="quorum")
        scene.start(SIMULTANEOUS_TASKS=32)
        await scene.send(range(1000), "fail once", amount=20)
        await scene.until_count(f"delay/{TYPE}/16s", 1000)
        await scene.send(range(1000, 11_000), "forward")
        assert 0 < len(scene.done()) < 10_000

        cluster.nodes[0].kill()

        await scene.until_done(range(11_000), timeout=300)
        assert len({message.id for message in await scene.messages(NEXT)}) == 10_000
        assert await scene.count(f"stash/{TYPE}") == 0


async def test_a_peer_that_accepts_and_hangs_up_is_waited_out(scene, proxy):
    broker_port, proxy.target_port = proxy.target_port, free_port()
    worker = scene.start(False, REGISTRY_URL=proxy.route(scene.url))
    await eventually(lambda: failed_connects(worker) >= 5, 30)

    proxy.target_port = broker_port

    await scene.send([1])
    await scene.until_done([1])


async def test_a_suspect_whose_link_is_cut_while_it_runs_alone_is_not_convicted(scene, proxy):
    body = b'{"n": 1, "do": "wait", "amount": 1}'
    async with scene.transport() as transport:
        await transport.publish(f"suspects/{TYPE}", Message(body, "id", {CRASHES: STASH - 1}))
    scene.start(False, REGISTRY_URL=proxy.route(scene.url))
    await eventually(lambda: scene.events("began"), 30)

    proxy.cut()

    await eventually(lambda: len(scene.events("done")) == 2, 30)
    assert await scene.count(f"stash/{TYPE}") == 0
