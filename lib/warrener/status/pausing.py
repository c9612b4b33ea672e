"""Pausing a worker, and resuming it."""

import asyncio
import time
from contextlib import suppress

import msgspec

from warrener.errors import BrokerError, WarrenerError
from warrener.protocol import queues
from warrener.protocol.message import Message, new_id
from warrener.runtime.monitoring.control import Command, is_paused, pause_queue
from warrener.transports import Observable, Transport

_PATIENCE = 10  # seconds
_PATIENCE_WITH_NUDGE = 2


async def pause(transport: Transport, type: str) -> None:
    """Its processes finish the tasks in hand and take no more, nor does any that starts later."""
    observable(transport)
    if not await is_paused(transport, queues.check_type(type)):
        note = Message(msgspec.json.encode({"pausedAt": time.time()}), new_id())
        try:
            async with asyncio.timeout(_PATIENCE):
                await transport.publish(pause_queue(type), note)
        except TimeoutError:
            raise BrokerError(
                "the broker has not confirmed the pause; it may have a memory or disk alarm"
            ) from None
    await _nudge(transport)


async def resume(transport: Transport, type: str) -> bool:
    """Returns whether it was paused. It stores nothing, so it works under a broker's alarm."""
    observable(transport)
    if not await is_paused(transport, queues.check_type(type)):
        return False
    async with transport.read(pause_queue(type)) as reader:
        while note := await reader.take():
            await note.ack()
        await reader.flush()
    await _nudge(transport)
    return True


def observable(transport: Transport) -> Observable:
    if not isinstance(transport, Observable):
        raise WarrenerError(f"workers on {transport.system} cannot be watched or paused from here")
    return transport


async def _nudge(transport: Transport) -> None:
    """Only to save time: workers also look for themselves."""
    with suppress(WarrenerError, TimeoutError):
        async with asyncio.timeout(_PATIENCE_WITH_NUDGE):
            await transport.broadcast(msgspec.json.encode(Command("check-pause")))
