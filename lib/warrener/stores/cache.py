"""The cache that processes share through Redis, and the setting that selects it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from warrener.cache import DEFAULT_SIZE, DEFAULT_TTL, MISSING, Cache, Resolver, resolve
from warrener.env import Env
from warrener.stores.lease import Lease, milliseconds

if TYPE_CHECKING:
    from redis.asyncio import Redis

_LEASED = b"\0\0\0\0"  # A BSON document starts with its length, which is never zero.


def open_cache(env: Mapping[str, str], namespace: str, redis: Callable[[], Redis]) -> Cache:
    """Return the cache that the CACHE setting asks for. Only a shared one calls `redis`."""
    env = Env(env)
    ttl = env.number("CACHE_TTL", DEFAULT_TTL, minimum=0)
    if env.choice("CACHE", ("memory", "redis"), "memory") == "redis":
        return RedisCache(redis(), namespace, ttl=ttl)
    return Cache(ttl=ttl, size=env.integer("CACHE_SIZE", DEFAULT_SIZE, minimum=1))


class RedisCache(Cache):
    """Values are stored as BSON, so MongoDB's documents come back whole.

    A resolver runs under a lease on its key, while other processes wait for the value. A set or
    a delete in any process ends the lease, and the resolver's result is then not stored.
    """

    lease_seconds = 5.0

    def __init__(self, redis: Redis, namespace: str, *, ttl: float = DEFAULT_TTL) -> None:
        super().__init__(ttl=ttl)
        self._redis = redis
        # Quoting removes colons and wildcards, so no namespace reaches into another.
        self._prefix = f"warrener:cache:{quote(namespace)}:"

    async def _fill(self, key: str, resolver: Resolver, ttl: float) -> Any:
        async def resolve_and_encode() -> tuple[Any, bytes]:
            value = await resolve(resolver)
            return value, _encode(value)

        lease = Lease(self._redis, self._prefix + key, _LEASED, self.lease_seconds)
        if (content := await lease.acquire_or_read()) is not None:
            return _decode(content)
        value, content = await lease.hold_during(resolve_and_encode())
        await lease.replace(content, ttl)
        return value

    async def _read(self, key: str) -> Any:
        content: Any = await self._redis.get(self._prefix + key)
        if content is None or content.startswith(_LEASED):
            return MISSING
        return _decode(content)

    async def _write(self, key: str, value: Any, ttl: float) -> None:
        await self._redis.set(self._prefix + key, _encode(value), px=milliseconds(ttl))

    async def _remove(self, *keys: str) -> None:
        await self._redis.unlink(*(self._prefix + key for key in keys))

    async def _clear(self) -> None:
        cursor = None
        while cursor != 0:
            cursor, names = await self._redis.scan(cursor or 0, self._prefix + "*", count=1000)
            if names:
                await self._redis.unlink(*names)


def _encode(value: Any) -> bytes:
    import bson

    try:
        return bson.encode({"value": value})
    except (bson.InvalidDocument, ValueError, OverflowError):
        raise TypeError(
            f"This {type(value).__name__} cannot be cached in Redis, which takes what MongoDB "
            "can store: JSON's types, bytes, datetimes and ObjectIds."
        ) from None


def _decode(content: bytes) -> Any:
    import bson

    return bson.decode(content)["value"]
