"""Sending a task only once per key. Redis remembers the keys."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from warrener.stores.lease import Lease, milliseconds

if TYPE_CHECKING:
    from redis.asyncio import Redis

_SENDING, _SENT = b"?", b"!"


async def send_once(
    redis: Redis, key: str, window: float, id: str, publish: Callable[[], Awaitable[None]]
) -> str:
    """Publish, unless that was done under `key` within `window` seconds. Returns the first id.

    The key is recorded only after the broker confirms, so a sender that dies blocks no repeat.
    """
    key, sent = f"warrener:once:{key}", _SENT + id.encode()
    lease = Lease(redis, key, _SENDING)
    if (first := await lease.acquire_or_read()) is not None:
        return first.removeprefix(_SENT).decode()
    await lease.hold_during(publish())
    if not await lease.replace(sent, window):  # The lease expired, but the task was sent.
        await redis.set(key, sent, nx=True, px=milliseconds(window))
    return id
