"""Resolving, ignoring and reopening errors."""

import time
from datetime import datetime

import msgspec
from bson import ObjectId

from warrener import WarrenerError
from warrener.db import Document, Mongo
from warrener.protocol.message import new_id
from warrener.tracking.admin.filters import count_by
from warrener.tracking.admin.groups import SHORT_ID, Group, read_occurrence, stored_in
from warrener.tracking.marks import Mark, Terms, number
from warrener.tracking.projects import Project

_MAX_RELEASES = 1000
_MAX_COUNT = 10**12


async def mark_group(
    db: Mongo,
    group: Group,
    mark: Mark | None,
    *,
    next_release: bool = False,
    until: datetime | None = None,
    count: int | None = None,
) -> Group:
    """Mark the group as resolved or ignored, replacing the other mark. None reopens it.

    With `next_release`, only an occurrence in a later release is a regression. An ignored group
    alerts again after the time `until`, or at the last of `count` more occurrences.
    """
    _check_terms(mark, next_release, until, count)
    events, this = stored_in(db, group.project_id).events, {"_id": ObjectId(group.id)}
    cleared = ["comeback", *(f"marks.{name}" for name in ("resolved", "ignored") if name != mark)]
    if mark is None:
        await events.update_one(this, {"$unset": dict.fromkeys([*cleared, "markTerms"], "")})
        return msgspec.structs.replace(group, status="open", terms=None)

    now = int(time.time())
    # A client's clock may be ahead of ours, and stored events must not count as a regression.
    terms = Terms(new_id(), mark, max(now, group.last_seen), now)
    if until is not None:
        terms.until = until.timestamp()
    if next_release:
        terms.releases = await releases_of(db, group)
    if count is not None:
        stored = await events.find_one(this, ["totalCount"]) or {}
        terms.until_count = int(number(stored.get("totalCount"))) + count
    fields: Document = {f"marks.{mark}": terms.value, "markTerms": msgspec.to_builtins(terms)}
    await events.update_one(this, {"$set": fields, "$unset": dict.fromkeys(cleared, "")})
    return msgspec.structs.replace(group, status=mark, terms=terms.describe())


async def releases_of(db: Mongo, group: Group) -> list[str]:
    """The releases in which an error has occurred. Raises `WarrenerError` if there is none."""
    tallies = await count_by(
        db, [Project(group.project_id)], "release", group_hash=group.group_hash
    )
    latest = (await read_occurrence(db, group)).get("release")  # It may have no labels.
    releases = dict.fromkeys(filter(None, [latest, *(tally.value for tally in tallies)]))
    if not releases:
        raise WarrenerError(
            f"the events of {group.group_hash[:SHORT_ID]} name no release, so the next one cannot "
            "be told from them. Set the SDK's `release`, or resolve the error plainly."
        )
    return list(releases)[:_MAX_RELEASES]


def _check_terms(
    mark: Mark | None, next_release: bool, until: datetime | None, count: int | None
) -> None:
    if mark not in ("resolved", "ignored", None):
        raise WarrenerError(f"a mark is 'resolved', 'ignored' or None, not {mark!r}")
    if next_release and mark != "resolved":
        raise WarrenerError("only a resolved error can wait for the next release")
    if (until is not None or count is not None) and mark != "ignored":
        raise WarrenerError("only an ignored error can wait for a time or a count")
    if until is not None and until.timestamp() <= time.time():
        raise WarrenerError(f"{until:%Y-%m-%d %H:%M} has passed; give a time in the future")
    if count is not None and not 1 <= count <= _MAX_COUNT:
        raise WarrenerError(f"the count is 1 to {_MAX_COUNT:,} more occurrences, not {count}")
