"""What the log says of a task's outcome."""

import pytest

from tests.support.waiting import eventually
from warrener import Worker
from warrener.bpmn import BpmnError
from warrener.transports import Source, register_transport
from warrener.transports.memory import Memory


class Engine(Source):
    """Brings tasks but has no stash, as a process engine does."""

    system = "engine"

    def __init__(self, url, env):
        self._queues = Memory(env["REGISTRY_URL"], env)

    async def consume(self, *args):
        return await self._queues.consume(*args)

    async def settle(self, type, delivery, outcome):
        await delivery.ack()

    async def close(self):
        await self._queues.close()


class Declines(Worker):
    type = "t"
    handled = False

    async def handle(self, task):
        raise BpmnError("DECLINED")

    async def on_handled(self, message, outcome):
        self.handled = True


@pytest.mark.parametrize(("source", "is_stashed"), [("", True), ("engine://", False)])
async def test_a_bpmn_error_is_logged_as_stashed_only_if_it_is(bench, capsys, source, is_stashed):
    register_transport("engine", Engine)
    worker = await bench.start(Declines, SOURCE_URL=source)

    await bench.client.submit("t", {})

    await eventually(lambda: worker.handled)
    log = capsys.readouterr().err
    assert ("task stashed" in log, "a business error" in log) == (is_stashed, not is_stashed)
    assert len(await bench.reasons()) == is_stashed
