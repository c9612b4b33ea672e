"""Our own reading and writing of frames, held against pamqp's."""

import asyncio
from types import SimpleNamespace

import pamqp.frame
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp.body import ContentBody
from pamqp.commands import Basic
from pamqp.header import ContentHeader

from tests.support.waiting import eventually
from warrener import Client, Worker
from warrener.protocol.message import Message
from warrener.transports.rabbitmq import wire
from warrener.transports.rabbitmq.consumer_channel import ConsumerChannel
from warrener.transports.rabbitmq.frames import _FrameRouter
from warrener.transports.rabbitmq.prefetch import Prefetch

ids = st.sampled_from(["0" * 32, "g" * 32]) | st.text(min_size=1, max_size=40)


@settings(derandomize=True, deadline=None)
@given(ids, st.sampled_from([{}, {"zone": "a"}]))
def test_a_header_that_we_write_is_the_one_pamqp_would(id, headers):
    written = wire.write_header(Message(b"body", id, headers), "f" * 32, 131072)

    properties = Basic.Properties(
        "application/json", None, {"warrener-id": id} | headers, 2, message_id="f" * 32
    )
    assert written == ContentHeader(0, 4, properties).marshal()
    read = wire.read_message(written, b"body")
    assert (read.id, read.headers) == (id, headers)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=25), min_size=1, max_size=5), st.integers(1, 200))
def test_deliveries_arrive_whole_however_the_stream_is_cut(bodies, chunk):
    foreign = pamqp.frame.marshal(Basic.QosOk(), 2)
    stream = b""
    for tag, body in enumerate(bodies, 1):
        frames = [Basic.Deliver("c", tag, tag == 2, "", "q"), ContentHeader(0, len(body))]
        frames += [ContentBody(body[at : at + 10]) for at in range(0, len(body), 10)]
        stream += b"".join(pamqp.frame.marshal(frame, 1) + foreign for frame in frames)

    async def feed():
        got, socket = [], SimpleNamespace(handlers={})
        channel = SimpleNamespace(number=1, closing=asyncio.Future())
        ConsumerChannel(channel, socket, Prefetch(10, 2**20), got.append)
        reader = _FrameRouter(socket.handlers)
        for at in range(0, len(stream), chunk):
            reader.feed_data(stream[at : at + chunk])
        reader.feed_eof()
        return got, await reader.read()

    got, passed_on = asyncio.run(feed())

    expected = [(body, tag, tag == 2) for tag, body in enumerate(bodies, 1)]
    assert [(each.message.body, each.tag, each.redelivered) for each in got] == expected
    assert passed_on.count(foreign) == stream.count(foreign)


async def test_a_connection_too_busy_for_heartbeats_is_not_taken_for_dead(amqp_url):
    class Steady(Worker):
        type = "t"
        done = 0

        async def handle(self, task):
            await asyncio.sleep(0.1)
            self.done += 1

    async with Client(amqp_url) as client:
        await client.submit_all("t", range(110))  # 11 s; aiormq gives up after 9 of silence

    async with Steady({"REGISTRY_URL": amqp_url + "?heartbeat=2"}) as worker:
        await eventually(lambda: worker.done >= 110, 90)
        assert worker._runtime.pipelines[0].consumers[0].reconnects == 0
