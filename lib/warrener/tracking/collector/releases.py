"""Hawk's endpoint for a release: a multipart form with its commits and source maps."""

import time
from collections import defaultdict
from hashlib import sha256
from typing import Any

import msgspec
from aiohttp import web
from pymongo import UpdateOne

from warrener import InvalidTaskError
from warrener.db import Mongo
from warrener.protocol import payloads
from warrener.tracking.access_tokens import PREFIX, AccessToken
from warrener.tracking.collector.bodies import read_body
from warrener.tracking.collector.forms import Part, read_form
from warrener.tracking.collector.memory import Reservation
from warrener.tracking.collector.publisher import RELEASE_QUEUE, Publisher
from warrener.tracking.collector.refusals import Conflict, Forbidden, Malformed, TooLarge
from warrener.tracking.collector.replies import answer_hawk
from warrener.tracking.collector.uploaders import (
    HOW_TO_GET_A_TOKEN,
    bearer_of,
    find_uploader,
    refusing_without_mongodb,
    target_project,
)
from warrener.tracking.releases import AMBIGUOUS, LONGEST_NAME, MAX_COMMITS_SIZE
from warrener.tracking.storage import MAP_NAMES, primary_events_database
from warrener.tracking.tokens import key_of

_MAX_STRINGS_IN_COMMITS = 200_000  # checking their depth takes memory for each
_NAMES_SHOWN = 10

_decode_raw: payloads.Decoder[msgspec.Raw] = payloads.Decoder(msgspec.Raw)


class ReleaseEndpoint:
    def __init__(self, publisher: Publisher, db: Mongo) -> None:
        self._publisher = publisher
        self._db = db

    async def post(self, request: web.Request) -> web.Response:
        return await answer_hawk(self._accept(request))

    async def _accept(self, request: web.Request) -> None:
        with refusing_without_mongodb(), Reservation(self._publisher.memory) as reservation:
            sender = await self._identify(request)
            limit = self._publisher.settings.release_size
            parts = await read_form(request, await read_body(request, limit, reservation))
            if isinstance(sender, AccessToken):
                sender = await target_project(self._db, sender, _value(parts, "project"))
            await self._queue(sender, parts)

    async def _identify(self, request: web.Request) -> AccessToken | str:
        """An uploader token, or else the id of the project whose own token was sent."""
        if (secret := bearer_of(request)) is None:
            raise Malformed("Provide the header Authorization: Bearer <token>")
        if secret.startswith(PREFIX):
            return await find_uploader(self._db, secret)
        project = await self._publisher.projects.find(key_of(secret))
        if project.needs_uploader:
            raise Forbidden(f"This project's uploads need an uploader token. {HOW_TO_GET_A_TOKEN}")
        return project.project_id

    async def _queue(self, project_id: str, parts: list[Part]) -> None:
        self._publisher.quotas.check_not_blocked(project_id)
        release = _read_release(parts)
        files = [file for file in release.get("files", ()) if file["payload"]]
        replace = _value(parts, "replace") in ("1", "true")
        shared = await self._claim_names(project_id, release["release"], files, replace)
        for file in files:
            if file["name"] in shared:
                file[AMBIGUOUS] = True
        task = {"projectId": project_id, "type": "add-release", "payload": release}
        await self._publisher.publish(RELEASE_QUEUE, task)
        if shared:
            names = ", ".join(sorted(shared)[:_NAMES_SHOWN])
            raise Conflict(
                f"This release has different maps named {names}, so none of those is used. "
                "Upload each under its script's path, as in "
                "-F 'file=@shop/index.js.map;filename=shop/index.js.map', "
                "or add -F replace=true to replace a map"
            )

    async def _claim_names(
        self, project_id: str, release: str, files: list[dict[str, Any]], replace: bool
    ) -> set[str]:
        """Record what each name holds, and return the names that have held different maps.

        curl leaves out a file's folder, so a second `index.js.map` may be another script's. The
        release's own document cannot tell, since the first may still be in the queue.
        """
        checksums: defaultdict[str, set[str]] = defaultdict(set)
        for file in files:
            checksums[file["name"]].add(sha256(file["payload"]).hexdigest())
        if not checksums:
            return set()
        names, updates = {}, []
        for name, sums in checksums.items():
            id = sha256(msgspec.json.encode([project_id, release, name])).hexdigest()
            names[id] = name
            fields = {"projectId": project_id, "release": release, "uploadedAt": time.time()}
            update: dict[str, Any] = {"$set": fields}
            if replace:
                fields["checksums"] = list(sums)
            else:
                update["$addToSet"] = {"checksums": {"$each": list(sums)}}
            updates.append(UpdateOne({"_id": id}, update, upsert=True))
        claims = primary_events_database(self._db)[MAP_NAMES]
        await claims.bulk_write(updates)
        shared = {"_id": {"$in": list(names)}, "checksums.1": {"$exists": True}}
        return {names[id] for id in await claims.distinct("_id", shared)}


def _value(parts: list[Part], name: str) -> str | None:
    values = [part.content for part in parts if part.name == name and not part.filename]
    if len(values) > 1:
        raise Malformed(f"Provide a single `{name}` form value")
    return values[0].decode(errors="replace") if values else None


def _read_release(parts: list[Part]) -> dict[str, Any]:
    """The payload of the release's task."""
    name = _value(parts, "release") or ""
    if not name.strip():
        raise Malformed("Provide a single `release` form value")
    if max(len(name), *(len(part.filename or "") for part in parts)) > LONGEST_NAME:
        raise Malformed(f"The name of a release or a file has at most {LONGEST_NAME} characters")
    release: dict[str, Any] = {"release": name}
    for part in parts:
        if part.filename:
            release.setdefault("files", []).append({"name": part.filename, "payload": part.content})
        elif part.name == "commits" and part.content.strip():
            release["commits"] = _read_commits(part.content)
    return release


def _read_commits(content: bytes) -> msgspec.Raw:
    """They stay text, since parsed JSON can take thirty times the memory."""
    if len(content) > MAX_COMMITS_SIZE or content.count(b'"') > 2 * _MAX_STRINGS_IN_COMMITS:
        raise TooLarge("`commits` is too large")
    try:
        commits = _decode_raw(content)
        if bytes(commits).startswith((b"[", b"null")):
            return commits
    except InvalidTaskError:
        pass
    raise Malformed("`commits` must be a JSON list")
