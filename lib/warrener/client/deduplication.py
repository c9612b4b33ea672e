"""Sending a task once per key, as Redis remembers it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redis.asyncio import Redis

_SENDING, _SENT = b"?", b"!"
_CLAIM = 5_000  # milliseconds; renewed while its sender lives
_POLL = 0.02  # seconds


async def send_once(
    redis: Redis, key: str, window: float, id: str, publish: Callable[[], Awaitable[None]]
) -> str:
    """Publish, unless that was done under `key` within `window` seconds. Returns the first id.

    The key counts only once the broker has confirmed, so a sender that dies holds back no repeat.
    """
    key, claim = f"warrener:once:{key}", _SENDING + id.encode()
    while not await redis.set(key, claim, nx=True, px=_CLAIM):
        if (found := await redis.get(key)) and found[:1] == _SENT:
            return bytes(found)[1:].decode()  # type: ignore[arg-type]
        await asyncio.sleep(_POLL)
    publishing = asyncio.ensure_future(publish())
    try:
        while not (await asyncio.wait([publishing], timeout=_CLAIM / 3000))[0]:
            await redis.pexpire(key, _CLAIM)
        publishing.result()
    except Exception:
        with suppress(Exception):  # the claim would soon expire anyway
            await redis.delete(key)
        raise
    finally:
        publishing.cancel()
    await redis.set(key, _SENT + id.encode(), px=max(1, round(window * 1000)))
    return id
