"""The first payloads of groups, which deltas start from."""

import msgspec
from bson import ObjectId
from cachetools import LRUCache

from warrener.db import Collection, Document
from warrener.tracking.cleanup import Payload, from_stored
from warrener.tracking.writing.queries import find_all

CAPACITY = 16 * 2**20  # bytes of JSON


class FirstPayloads:
    """An LRU cache by the group's `_id`, which changes if the group is deleted and recurs.

    The key also has the group's `revision`, which rises when its first payload is replaced.
    """

    def __init__(self) -> None:
        self._known = LRUCache[tuple[str, ObjectId, int], Payload](CAPACITY, getsizeof=_size)

    async def of(self, events: Collection, groups: list[Document]) -> dict[ObjectId, Payload]:
        """A group that has just been deleted is left out."""
        keys = {each["_id"]: (events.name, each["_id"], each.get("revision", 0)) for each in groups}
        found = {}
        for id, key in keys.items():
            if (payload := self._known.get(key)) is not None:
                found[id] = payload
        if unknown := [id for id in keys if id not in found]:
            for group in await find_all(events, {"_id": {"$in": unknown}}, "_id", "payload"):
                id = group["_id"]
                found[id] = self._known[keys[id]] = from_stored(group.get("payload"))
        return found


def _size(payload: Payload) -> int:
    return min(len(msgspec.json.encode(payload)), CAPACITY)
