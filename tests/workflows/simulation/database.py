"""As much of MongoDB as the engine uses while it handles events."""

from collections import defaultdict
from types import SimpleNamespace

from pymongo.errors import BulkWriteError


class Collection(dict):
    def find(self, query, _fields=None):
        ids = query["_id"]["$in"] if "_id" in query else list(self)

        async def to_list(_length):
            return [dict(self[id]) for id in ids if id in self]

        return SimpleNamespace(to_list=to_list)

    async def insert_many(self, documents, ordered):
        taken = [
            n for n, each in enumerate(documents) if self.setdefault(each["_id"], each) is not each
        ]
        if taken:
            raise BulkWriteError({"writeErrors": [{"index": n, "code": 11000} for n in taken]})

    async def update_one(self, query, change):
        document = self[query["_id"]]
        for field, value in change["$max"].items():
            document[field] = max(document.get(field, value), value)


class Database(defaultdict):
    def __init__(self):
        super().__init__(Collection)

    def database(self, _setting=None):
        return self

    def bucket(self, *_names):
        """No value is large enough to need one."""
