"""Opening Redis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from warrener.env import Env, invalid_url
from warrener.errors import SettingError

if TYPE_CHECKING:
    from redis.asyncio import Redis


def open_redis(env: Mapping[str, str]) -> Redis:
    """Return a client of REDIS_URL, which connects on first use. Close it with `aclose()`."""
    # The package goes first. Starting with its submodule takes their import locks in the other
    # order than a thread that runs `import redis`, and one of the two gets a half-made module.
    import redis  # noqa: F401
    from redis.asyncio import BlockingConnectionPool, Redis

    url = Env(env).url("REDIS_URL", ("redis", "rediss", "unix"))
    try:
        # With more tasks than connections, this pool makes them wait where the default one fails.
        pool = BlockingConnectionPool.from_url(
            url, max_connections=100, socket_connect_timeout=5, socket_timeout=10
        )
        pool.connection_class(**pool.connection_kwargs)  # refuses an unknown option in the URL
    except (ValueError, TypeError):
        raise invalid_url("REDIS_URL") from None
    if pool.connection_kwargs.get("decode_responses"):
        raise SettingError("Remove decode_responses from REDIS_URL: Warrener keeps bytes in Redis.")
    return Redis.from_pool(pool)
