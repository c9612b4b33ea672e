import asyncio

import msgspec
import pytest

from tests.failures.scene import TYPE, Scene
from tests.support.rabbitmq import RabbitCluster
from warrener.runtime.monitoring.control import Command, is_paused, pause_queue
from warrener.status.pausing import pause, resume


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_a_pause_holds_while_its_queue_has_no_leader(fleet):
    with RabbitCluster() as cluster:
        # The pause lives on the first node alone, so it has no leader until that node is back.
        async with Scene(fleet, cluster.urls[0]).channel() as channel:
            arguments = {"x-queue-type": "quorum", "x-quorum-initial-group-size": 1}
            await channel.queue_declare(pause_queue(TYPE), durable=True, arguments=arguments)
        scene = Scene(fleet, cluster.urls[2], QUEUE_TYPE="quorum")
        async with scene.transport() as transport:
            await pause(transport, TYPE)
            await scene.send([1])
            running = scene.start(False)
            running.wait_for("paused", timeout=90)

            cluster.nodes[0].kill()

            await scene.until_count(pause_queue(TYPE), 0)
            assert await is_paused(transport, TYPE)
            await transport.broadcast(msgspec.json.encode(Command("check-pause")))
            late = scene.start(False)
            late.wait_for("paused", timeout=90)
            assert "resumed" not in running.output and not scene.events("began")

            await asyncio.to_thread(cluster.nodes[0].start)
            await scene.until_count(pause_queue(TYPE), 1, timeout=90)
            assert await resume(transport, TYPE)
            await scene.until_done([1])
            assert not await is_paused(transport, TYPE)
