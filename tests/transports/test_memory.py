"""Within one process, the memory transport waits on events and never polls."""

import asyncio
import uuid

import pytest

from tests.support.waiting import eventually
from warrener.env import Env
from warrener.protocol.message import Message
from warrener.transports import open_transport


@pytest.fixture
def transport():
    return open_transport(Env({"REGISTRY_URL": f"memory://{uuid.uuid4()}"}))


async def test_an_idle_consumer_and_listener_run_no_query_and_wake_when_needed(
    transport, monkeypatch
):
    got, answers, queries, run = [], [], [], transport.store.run
    await transport.publish("t", Message(b"later", "id"), delay=3600)
    consumer = await transport.consume("t", got.append, 1)
    async with transport.answers(answers.append):
        await asyncio.sleep(0)  # both take their first look
        monkeypatch.setattr(transport.store, "run", lambda *q: queries.append(q) or run(*q))
        await asyncio.sleep(0.25)
        assert queries == []

        transport.store.skip(3600)
        await asyncio.to_thread(asyncio.run, transport.answer(b"here"))
        await eventually(lambda: got and answers == [b"here"])
    await consumer.close()


@pytest.mark.parametrize("ending", ["ack", "close"])
async def test_an_exclusive_consumer_takes_over_once_the_other_holds_nothing(transport, ending):
    first_got, second_got = [], []
    for body in (b"0", b"1"):
        await transport.publish("t", Message(body, "id"))
    first = await transport.consume("t", first_got.append, 1, exclusive=True)
    await eventually(lambda: first_got)
    second = await transport.consume("t", second_got.append, 1, exclusive=True)
    await first.cancel()
    assert second_got == []

    await (first_got[0].ack() if ending == "ack" else first.close())

    await eventually(lambda: second_got)
    assert second_got[0].message.body == (b"1" if ending == "ack" else b"0")
    await asyncio.gather(first.close(), second.close())
