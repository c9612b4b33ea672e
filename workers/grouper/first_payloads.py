"""The first payloads of groups, which deltas start from."""

import msgspec
from bson import ObjectId
from cachetools import LRUCache

from warrener.db import Collection
from warrener.tracking.cleanup import Payload, from_stored

from .queries import find_all

CAPACITY = 16 * 2**20  # bytes of JSON


class FirstPayloads:
    """An LRU cache by the group's `_id`, which changes if the group is deleted and recurs."""

    def __init__(self) -> None:
        self._known = LRUCache[tuple[str, ObjectId], Payload](CAPACITY, getsizeof=_size)

    async def of(self, events: Collection, ids: list[ObjectId]) -> dict[ObjectId, Payload]:
        """A group that has just been deleted is left out."""
        name, found = events.name, {}
        for id in ids:
            if (payload := self._known.get((name, id))) is not None:
                found[id] = payload
        if unknown := [id for id in ids if id not in found]:
            for group in await find_all(events, {"_id": {"$in": unknown}}, "_id", "payload"):
                id = group["_id"]
                found[id] = self._known[name, id] = from_stored(group.get("payload"))
        return found


def _size(payload: Payload) -> int:
    return min(len(msgspec.json.encode(payload)), CAPACITY)
