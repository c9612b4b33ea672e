"""The stores that a worker is given. Each is imported and opened when first asked for."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from warrener.cache import Cache
from warrener.env import Env
from warrener.stores.cache import open_cache
from warrener.stores.redis import open_redis

if TYPE_CHECKING:
    from redis.asyncio import Redis

    from warrener.db import Mongo


class Resources:
    def __init__(self, env: Env, namespace: str) -> None:
        self._env = env
        self._namespace = namespace
        self._opening = threading.RLock()  # Several handler threads may ask at once.
        self._db: Mongo | None = None
        self._redis: Redis | None = None
        self._cache: Cache | None = None

    def db(self) -> Mongo:
        with self._opening:
            if self._db is None:
                from warrener.db import Mongo

                self._db = Mongo(self._env)
            return self._db

    def redis(self) -> Redis:
        with self._opening:
            if self._redis is None:
                self._redis = open_redis(self._env)
            return self._redis

    def cache(self) -> Cache:
        with self._opening:
            if self._cache is None:
                self._cache = open_cache(self._env, self._namespace, self.redis)
            return self._cache

    async def close(self) -> None:
        db, redis = self._db, self._redis
        self._db = self._redis = self._cache = None
        if db is not None:
            await db.close()
        if redis is not None:
            await redis.aclose()
