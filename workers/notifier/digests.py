"""Gathering the new errors of a burst into one alert for each rule.

An error waits as a row in `waitingAlerts`. To send a rule's rows, a notifier first stores them as
the rule's digest in `alertDigests`, if no other notifier has done so meanwhile. From then on the
digest's id and content are fixed, so any notifier can finish sending it, and senders drop repeats.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from pymongo import UpdateOne
from pymongo.errors import DuplicateKeyError

from warrener.db import Database, Document
from warrener.protocol.message import new_id
from warrener.tracking.sender_tasks import MAX_EVENTS, AlertedGroup
from warrener.tracking.storage import DIGESTS, WAITING_ALERTS

LONGEST_WAIT = 60  # seconds, after which a burst that is still going on is sent

_REMEMBERED = timedelta(days=7)  # how long a sent row keeps its message from alerting again

Send = Callable[[str, list[AlertedGroup]], Awaitable[None]]
"""Takes a digest's id and its errors, and returns once the broker has them."""


class Digest:
    """The errors that wait for one rule."""

    def __init__(self, database: Database, project_id: str, rule_id: str) -> None:
        self._rows = database[WAITING_ALERTS]
        self._digests = database[DIGESTS]
        self._rule = {"projectId": project_id, "ruleId": rule_id}
        self._id = f"{project_id}:{rule_id}"

    async def add(self, errors: dict[str, AlertedGroup]) -> None:
        """Add errors by their messages' keys. A key that was added before changes nothing."""
        new = self._rule | {"since": time.time(), "isSent": False}
        await self._rows.bulk_write(
            [
                UpdateOne(
                    {"_id": key},
                    {"$setOnInsert": new | {"place": place, "error": msgspec.to_builtins(error)}},
                    upsert=True,
                )
                for place, (key, error) in enumerate(errors.items())
            ]
        )

    async def send_if_due(self, quiet_seconds: float, send: Send) -> float:
        """Send what is due. Return the seconds until the rest may be, or 0 if nothing is left."""
        while True:
            # The digest is read first: rows that were sent before this are marked already.
            last = await self._digests.find_one({"_id": self._id}) or {}
            if last.get("rows"):
                await self._finish(last, send)
                continue
            waiting = self._rows.find(self._rule | {"isSent": False}, ["since", "error"])
            rows = await waiting.sort([("since", 1), ("place", 1)]).limit(MAX_EVENTS).to_list(None)
            if not rows:
                return 0
            due = min(rows[-1]["since"] + quiet_seconds, rows[0]["since"] + LONGEST_WAIT)
            if len(rows) < MAX_EVENTS and (left := due - time.time()) > 0:
                return float(min(left, quiet_seconds))
            await self._replace(last, rows)

    async def _replace(self, last: Document, rows: list[Document]) -> None:
        unchanged = {"_id": self._id, "digestId": last.get("digestId")}
        digest = self._rule | {"digestId": new_id(), "rows": rows}
        with suppress(DuplicateKeyError):  # another notifier was first
            await self._digests.replace_one(unchanged, digest, upsert=True)

    async def _finish(self, digest: Document, send: Send) -> None:
        errors = [row["error"] for row in digest["rows"]]
        await send(digest["digestId"], msgspec.convert(errors, list[AlertedGroup]))
        await self._rows.update_many(
            {"_id": {"$in": [row["_id"] for row in digest["rows"]]}},
            {"$set": {"isSent": True, "until": datetime.now(UTC) + _REMEMBERED}},
        )
        await self._digests.update_one(
            {"_id": self._id, "digestId": digest["digestId"]}, {"$set": {"rows": []}}
        )
