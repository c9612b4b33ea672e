"""Pausing a worker, and resuming it."""

import asyncio
import time
from contextlib import suppress

import msgspec

from warrener.errors import BrokerError, WarrenerError
from warrener.protocol import queues
from warrener.protocol.message import Message, new_id
from warrener.runtime.monitoring.control import Command, has_pause_marker, is_paused, pause_queue
from warrener.transports import Observable, Transport

_CONFIRM_TIMEOUT = 10  # seconds
_NOTIFY_TIMEOUT = 2


async def pause(transport: Transport, type: str) -> None:
    """Stop a type's processes, present and future, from taking tasks. Running tasks finish."""
    require_observable(transport)
    if not await has_pause_marker(transport, queues.check_type(type)):
        marker = Message(msgspec.json.encode({"pausedAt": time.time()}), new_id())
        try:
            async with asyncio.timeout(_CONFIRM_TIMEOUT):
                await transport.publish(pause_queue(type), marker)
        except TimeoutError:
            raise BrokerError(
                "the broker has not confirmed the pause; it may have a memory or disk alarm"
            ) from None
    await transport.set_flag(pause_queue(type), True)
    await _notify_workers(transport)


async def resume(transport: Transport, type: str) -> bool:
    """Return whether it was paused. This stores nothing, so it works during a broker alarm."""
    require_observable(transport)
    if not await is_paused(transport, queues.check_type(type)):
        return False
    async with transport.read(pause_queue(type)) as reader:
        while marker := await reader.take():
            await marker.ack()
        await reader.flush()
    await transport.set_flag(pause_queue(type), False)
    await _notify_workers(transport)
    return True


def require_observable(transport: Transport) -> Observable:
    if not isinstance(transport, Observable):
        raise WarrenerError(f"workers on {transport.system} cannot be watched or paused from here")
    return transport


async def _notify_workers(transport: Transport) -> None:
    """Tell workers to check for a pause now. They also poll, so a failure only delays them."""
    with suppress(WarrenerError, TimeoutError):
        async with asyncio.timeout(_NOTIFY_TIMEOUT):
            await transport.broadcast(msgspec.json.encode(Command("check-pause")))
