"""A cache whose entries expire, kept in this process. `stores.cache` keeps one in Redis."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cachetools import TLRUCache

__all__ = ["Cache"]

Resolver = Callable[[], Any]

DEFAULT_TTL = 60.0
DEFAULT_SIZE = 10_000

MISSING: Any = object()


@dataclass
class _Lookup:
    """One call of a resolver, shared by every caller that waits for its key."""

    task: asyncio.Task[Any]
    waiting: int = 0


class Cache:
    """Keeps up to `size` entries, dropping the least recently used. Times are in seconds."""

    def __init__(self, *, ttl: float = DEFAULT_TTL, size: int = DEFAULT_SIZE) -> None:
        self._ttl = ttl
        self._lookups: dict[str, _Lookup] = {}
        self._entries: TLRUCache[str, tuple[Any, float]] = TLRUCache(
            size, lambda _key, entry, now: now + entry[1], time.monotonic
        )

    async def get(
        self, key: str, resolver: Resolver | None = None, ttl: float | None = None
    ) -> Any:
        """Return the key's value. On a miss, store and return what `resolver` gives, or None.

        The resolver may be sync or async. It is called once however many tasks ask at a time.
        """
        value = await self._read(key)
        if value is not MISSING:
            return value
        if resolver is None:
            return None
        if (lookup := self._lookups.get(key)) is None:
            filling = self._fill(key, resolver, self._lifetime(ttl))
            lookup = self._lookups[key] = _Lookup(asyncio.create_task(filling, name="cache-fill"))
        lookup.waiting += 1
        try:
            return await asyncio.shield(lookup.task)
        finally:
            lookup.waiting -= 1
            # Cancel a resolver that nobody waits for, so that a hung one cannot block its key.
            if lookup.task.done() or not lookup.waiting:
                lookup.task.cancel()
                if self._lookups.get(key) is lookup:
                    del self._lookups[key]

    async def set(self, key: str, value: Any, ttl: float | None = None) -> None:
        """Store `value`. If a resolver is running for this key, its result is not stored."""
        ttl = self._lifetime(ttl)
        self._lookups.pop(key, None)
        await (self._write(key, value, ttl) if ttl else self._remove(key))

    async def delete(self, *keys: str) -> None:
        for key in keys:
            self._lookups.pop(key, None)
        if keys:
            await self._remove(*keys)

    async def flush_all(self) -> None:
        self._lookups.clear()
        await self._clear()

    def _lifetime(self, ttl: float | None) -> float:
        if ttl is not None and not 0 <= ttl < math.inf:
            raise ValueError(f"ttl must be a finite number of seconds, 0 or more, not {ttl!r}")
        return self._ttl if ttl is None else ttl

    async def _fill(self, key: str, resolver: Resolver, ttl: float) -> Any:
        value = await resolve(resolver)
        lookup = self._lookups.get(key)
        # A set or a delete during the call has removed the lookup, and takes precedence.
        if lookup and lookup.task is asyncio.current_task():
            await self._write(key, value, ttl)
        return value

    async def _read(self, key: str) -> Any:
        try:
            return self._entries[key][0]
        except KeyError:
            return MISSING

    async def _write(self, key: str, value: Any, ttl: float) -> None:
        self._entries[key] = (value, ttl)

    async def _remove(self, *keys: str) -> None:
        for key in keys:
            self._entries.pop(key, None)

    async def _clear(self) -> None:
        self._entries.clear()


async def resolve(resolver: Resolver) -> Any:
    value = resolver()
    while inspect.isawaitable(value):
        value = await value
    return value
