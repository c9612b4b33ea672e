"""A lease on a Redis key, which lets one process at a time compute the key's value."""

from __future__ import annotations

import asyncio
import math
import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from redis.asyncio import Redis

T = TypeVar("T")

_REPLACE_IF_OWNED = """
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
    if ARGV[3] == '0' then return redis.call('DEL', KEYS[1]) end
    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
    return 1
"""


class Lease:
    """While it is held, the key holds `marker` and a token that only the owner knows.

    No real value may start with `marker`. If the owner dies, the lease expires in `seconds`.
    """

    def __init__(self, redis: Redis, key: str, marker: bytes, seconds: float = 5) -> None:
        self._redis = redis
        self._key = key
        self._marker = marker
        self._token = marker + os.urandom(16)
        self._seconds = seconds

    async def acquire_or_read(self) -> bytes | None:
        """Return None once the lease is ours, or the value that another owner has stored."""
        backoff = 0.01  # Redis does not announce that a key has changed or expired.
        lifetime = milliseconds(self._seconds)
        while not await self._redis.set(self._key, self._token, nx=True, px=lifetime):
            value: Any = await self._redis.get(self._key)
            if value is not None and not value.startswith(self._marker):
                return bytes(value)
            await asyncio.sleep(backoff)
            backoff = min(backoff * 1.5, 0.25)
            _raise_if_cancelled()
        return None

    async def hold_during(self, work: Awaitable[T]) -> T:
        """Renew the lease until `work` ends, and release it if `work` fails."""
        working = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([working], timeout=self._seconds / 3))[0]:
                _raise_if_cancelled()
                await self.replace(self._token, self._seconds)
            return working.result()
        except BaseException:
            working.cancel()
            with suppress(Exception):  # The lease expires anyway, and the first error matters more.
                await self.replace(b"", 0)
            raise

    async def replace(self, value: bytes, ttl: float) -> bool:
        """Store `value` for `ttl` seconds. If the lease was lost, do nothing and return False."""
        arguments = (self._key, self._token, value, milliseconds(ttl))
        return bool(await self._redis.eval(_REPLACE_IF_OWNED, 1, *arguments))


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def _raise_if_cancelled() -> None:
    """redis-py sends under `wait_for`, which before Python 3.12 can swallow a cancellation."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError
