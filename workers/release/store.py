"""Writing a release, so that no race or crash leaves a map listed twice or a file unlisted.

A file and the document that lists it cannot be written together. So the document has a second
list, `unlisted`, of the files that may be in GridFS without being in `files`:

1. An upload adds the ids that it is about to write to `unlisted`, and then writes the files.
2. One update moves them to `files`, and the maps that they replace to `unlisted`.
   Only the last claim on a name may move. An earlier one was overtaken, or its process died.
3. It deletes the files that can no longer move, and then takes them off `unlisted`.

A task that dies at any step comes back, and its step 3 clears what it left.
"""

from bson import ObjectId
from pymongo.errors import DuplicateKeyError

from warrener import CriticalError
from warrener.db import Document, Mongo
from warrener.tracking.releases import AMBIGUOUS, delete_maps, listed_maps
from warrener.tracking.storage import EVENTS_DATABASE, RELEASES

from .upload import MapFile

UNLISTED = "unlisted"


class StoredRelease:
    def __init__(self, db: Mongo, project_id: str, name: str) -> None:
        self._releases = db.database(EVENTS_DATABASE)[RELEASES]
        self._db = db
        self._key = {"projectId": project_id, "release": name}

    async def save(self, commits: list[Document], maps: list[MapFile]) -> None:
        """Without commits, those already stored stay."""
        uploads = [
            {"_id": ObjectId(), "mapFileName": each.name, "originFileName": each.origin}
            | ({AMBIGUOUS: True} if each.is_ambiguous else {})
            for each in maps
        ]
        await self._claim(commits, uploads)
        if not maps:
            return
        bucket = self._db.bucket(RELEASES, EVENTS_DATABASE)
        for upload, each in zip(uploads, maps, strict=True):
            await bucket.upload_from_stream_with_id(upload["_id"], each.name, each.content)
        while (unwanted := await self._list(uploads)) is None:
            pass  # another upload changed the release meanwhile, so one of us made progress
        await self._discard(unwanted)

    async def _claim(self, commits: list[Document], uploads: list[Document]) -> None:
        update: Document = {"$setOnInsert": {"files": []}}
        if commits:
            update["$set"] = {"commits": commits}
        else:
            update["$setOnInsert"]["commits"] = []
        if uploads:
            update["$push"] = {UNLISTED: {"$each": uploads}}
        try:
            await self._releases.update_one(self._key, update, upsert=True)
        except DuplicateKeyError:  # another upload has just created it
            await self._releases.update_one(self._key, update, upsert=True)

    async def _list(self, uploads: list[Document]) -> list[Document] | None:
        """Move the uploads to `files`. Return the files to delete, or None after losing a race."""
        release = await self._releases.find_one(self._key, {"files": 1, UNLISTED: 1})
        if release is None:
            await self._discard(uploads)
            raise CriticalError("the release was deleted while its maps were being stored")
        unlisted: list[Document] = release.get(UNLISTED, [])
        last_claims = {each["mapFileName"]: each for each in unlisted if not each.get("spent")}
        winners = {e["mapFileName"]: e for e in uploads if last_claims.get(e["mapFileName"]) == e}
        moved = {each["_id"] for each in winners.values()}
        ours = {each["_id"] for each in uploads}

        files, waiting = [], []
        # Delete our uploads that lost, even if unclaimed: another task may have tried to delete
        # them before we wrote them.
        spent = {each["_id"]: each for each in uploads if each["_id"] not in moved}
        for each in listed_maps(release):
            if each.get("mapFileName") in winners:
                spent[each["_id"]] = each
            else:
                files.append(each)
        for each in unlisted:
            if each["_id"] in ours:
                continue
            if each.get("spent") or each["mapFileName"] in winners:
                spent[each["_id"]] = each
            else:
                waiting.append(each)

        unchanged = {name: release.get(name) for name in ("_id", "files", UNLISTED)}
        lists = {
            "files": [*files, *winners.values()],
            UNLISTED: [*waiting, *(each | {"spent": True} for each in spent.values())],
        }
        result = await self._releases.update_one(unchanged, {"$set": lists})
        return list(spent.values()) if result.matched_count else None

    async def _discard(self, uploads: list[Document]) -> None:
        ids = [each["_id"] for each in uploads]
        await delete_maps(self._db, ids)
        if ids:
            await self._releases.update_one(self._key, {"$pull": {UNLISTED: {"_id": {"$in": ids}}}})
        await self._releases.update_one({**self._key, UNLISTED: []}, {"$unset": {UNLISTED: ""}})
