"""FastStream on uvloop, without its log line per message or its argument validation."""

import asyncio
import sys

import uvloop
from faststream.rabbit import Channel, QueueType, RabbitBroker, RabbitQueue
from tally import AT_ONCE, QUEUE, QUORUM, URL, WAIT, count, task

channel = Channel(prefetch_count=AT_ONCE)
broker = RabbitBroker(URL, default_channel=channel, logger=None, apply_types=False)
queue = RabbitQueue(QUEUE, QueueType.QUORUM if QUORUM else QueueType.CLASSIC, durable=True)


@broker.subscriber(queue, no_reply=True)
async def empty(payload):
    if WAIT:
        await asyncio.sleep(WAIT)
    count()


async def consume():
    # It ignores what arrives while it is starting, and at a prefetch of 1 then gets no more.
    for subscriber in broker.subscribers:
        subscriber.running = True
    await broker.start()
    await asyncio.Future()


async def send():
    await broker.connect()
    await broker.declare_queue(queue)
    await broker.publish(task(), queue, persist=True)
    await broker.stop()


uvloop.run({"consume": consume, "send": send}[sys.argv[1]]())
