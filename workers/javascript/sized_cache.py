"""A cache that is bounded in bytes, for things that are slow to load."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar, cast

from cachetools import LRUCache, TTLCache

from warrener.cache import Cache


class Sized(Protocol):
    size: int
    """An estimate of the bytes that it keeps in memory."""


Item = TypeVar("Item", bound=Sized | None)

_SIZE_OF_NONE = 500


class SizedCache:
    """An LRU cache. An item larger than the whole cache evicts all the others."""

    def __init__(self, size: int, *, ttl: float | None = None) -> None:
        def size_of(item: Sized | None) -> int:
            return min(_SIZE_OF_NONE if item is None else item.size, size)

        self._items: LRUCache[str, Any] | TTLCache[str, Any] = (
            LRUCache(size, size_of) if ttl is None else TTLCache(size, ttl, getsizeof=size_of)
        )
        self._loading = Cache(ttl=0)  # stores nothing, but merges concurrent loads of a key

    async def get(self, key: str, load: Callable[[], Awaitable[Item]]) -> Item:
        async def load_and_keep() -> Item:
            item = self._items[key] = await load()
            return item

        try:
            return cast("Item", self._items[key])
        except KeyError:
            pass
        return cast("Item", await self._loading.get(key, load_and_keep))

    def discard(self, key: str) -> None:
        self._items.pop(key, None)
