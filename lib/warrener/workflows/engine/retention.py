"""Deletes finished runs when their retention ends.

A TTL index cannot do this: a run has many documents and GridFS files, and a resume keeps it alive.
"""

import re
from datetime import UTC, datetime, timedelta

from warrener.db import Document
from warrener.workflows.engine.journal import Journal

_BATCH_SIZE = 200
# A blob is stored before the message that refers to it arrives, so a recent one may be wanted.
_KEEP_BLOBS = timedelta(days=1)
_BLOB_KEY = re.compile(r"[0-9a-f]{64}\.\w+")


async def prune_continued(journal: Journal) -> None:
    """Delete the entries from before runs continued as new, except those that hold a state."""
    entries, due = journal.entries, {"prune": {"$lte": datetime.now(UTC)}}
    fields = ["of", "n", "prune"]
    while bases := await entries.find(due, fields).limit(_BATCH_SIZE).to_list(None):
        ordered = sorted(bases, key=lambda each: each["n"])
        for token, base in {each["_id"].partition(":")[0]: each for each in ordered}.items():
            await journal.set_base(base["of"], token, base["n"])
            earlier = _entries_of(token) | {"n": {"$lt": base["n"]}}
            await entries.delete_many(earlier | {"run": {"$exists": False}})
            await _prune_blobs(journal, token, base)
        done = {"_id": {"$in": [each["_id"] for each in bases]}}
        await entries.update_many(done, {"$unset": {"prune": True}})


async def _prune_blobs(journal: Journal, token: str, base: Document) -> None:
    """Delete the old blobs that no entry from the base on refers to."""
    run, before = base["of"], base["prune"] - _KEEP_BLOBS
    if not (unused := await journal.blobs.keys_before(run, before)):
        return
    async for entry in journal.entries.find(_entries_of(token) | {"n": {"$gte": base["n"]}}):
        text = entry.get("moves") or (await journal.blobs.get(run, entry["blob"])).decode()
        unused -= {entry.get("blob"), *_BLOB_KEY.findall(text)}
    for key in unused:
        await journal.blobs.delete_unused(run, key, before)


def _entries_of(token: str) -> Document:
    """A query for all of a run's entries but the first."""
    return {"_id": {"$gt": f"{token}:", "$lt": f"{token};"}}


async def delete_expired(journal: Journal) -> None:
    """The entry with `expires` is deleted last, so an interrupted deletion is finished later."""
    entries, due = journal.entries, {"expires": {"$lte": datetime.now(UTC)}}
    fields = {"run": True, "token": True, "n": True}
    while endings := await entries.find(due, fields).limit(_BATCH_SIZE).to_list(None):
        of_these_runs = {"run": {"$in": [each["run"] for each in endings]}}
        states = await entries.find(of_these_runs, fields).to_list(None)
        latest = {each["token"]: each["n"] for each in sorted(states, key=lambda each: each["n"])}
        token_by_id = {each["run"]: each["token"] for each in states if each["n"] == 0}
        expired = [each for each in endings if latest.get(each["token"]) == each["n"]]
        if resumed := [each["_id"] for each in endings if each not in expired]:
            await entries.update_many({"_id": {"$in": resumed}}, {"$unset": {"expires": True}})
        if not expired:
            continue
        tokens, last = [each["token"] for each in expired], [each["_id"] for each in expired]
        # Once its first entry is gone, a run's id may belong to a new run.
        ids = [each["run"] for each in expired if token_by_id.get(each["run"]) == each["token"]]
        await journal.blobs.delete(ids)
        await journal.requests.delete_many({"_id": {"$in": ids}})
        firsts = [f"run:{id}" for id in ids]
        await entries.delete_many({"_id": {"$in": firsts}, "token": {"$in": tokens}})
        ranges = [_entries_of(token) for token in tokens]
        middles = await entries.find({"$or": ranges}, {"_id": True}).to_list(None)
        unwanted = list({each["_id"] for each in middles} - set(last))
        for start in range(0, len(unwanted), 10_000):
            await entries.delete_many({"_id": {"$in": unwanted[start : start + 10_000]}})
        await entries.delete_many({"_id": {"$in": last}, "token": {"$in": tokens}})
