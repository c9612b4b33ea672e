"""The part of Sentry's web API that its tools call to upload source maps.

Any name does for the organisation. What the tools say about releases, commits and deploys is
acknowledged and not stored.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from warrener.db import Document, Mongo
from warrener.log import get_logger
from warrener.tracking import bundles
from warrener.tracking.access_tokens import AccessToken
from warrener.tracking.bundles import CHUNK_SIZE, AddBundle, Assembly, Bundle, Chunks
from warrener.tracking.collector.bodies import decompress, read_body
from warrener.tracking.collector.forms import read_form
from warrener.tracking.collector.memory import Reservation
from warrener.tracking.collector.publisher import RELEASE_QUEUE, Publisher
from warrener.tracking.collector.refusals import Malformed, NotFound, OverQuota, Refusal
from warrener.tracking.collector.replies import Handler, reply
from warrener.tracking.collector.uploaders import (
    bearer_of,
    find_uploader,
    refusing_without_mongodb,
    target_project,
)
from warrener.tracking.releases import LONGEST_NAME, Name
from warrener.tracking.storage import (
    ASSEMBLIES,
    CHUNKS,
    MAP_NAMES,
    ensure_indexes_or_warn,
    primary_events_database,
)

T = TypeVar("T")
Endpoint = Callable[[web.Request, AccessToken], Awaitable[Any]]

_ORGANIZATION = "/api/0/organizations/{organization}"
_PROJECT = "/api/0/projects/{organization}/{project}"
_LARGEST_REQUEST = CHUNK_SIZE + 2**16
_ASSEMBLY_WAIT = 10  # seconds
_POLL_INTERVAL = 0.1

_Projects = Annotated[list[str], msgspec.Meta(max_length=20)]
_Label = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]


class _AssembleRequest(msgspec.Struct):
    checksum: bundles.Checksum
    chunks: bundles.Checksums
    projects: _Projects
    version: _Label | None = None
    dist: _Label | None = None


class _NewRelease(msgspec.Struct):
    version: Name
    projects: _Projects = []


class _NewDeploy(msgspec.Struct):
    environment: Name
    name: _Label | None = None


class SentryApi:
    def __init__(self, publisher: Publisher, db: Mongo) -> None:
        self._publisher = publisher
        self._db = db

    def routes(self) -> Iterator[tuple[str, str, Handler]]:
        """Each method, path and handler."""
        endpoints: list[tuple[str, str, Endpoint]] = [
            ("GET", "/api/0/", self._describe_token),
            ("GET", f"{_ORGANIZATION}/", self._describe_organization),
            ("GET", f"{_ORGANIZATION}/repos/", self._list_repositories),
            ("GET", f"{_ORGANIZATION}/chunk-upload/", self._describe_chunks),
            ("POST", f"{_ORGANIZATION}/chunk-upload/", self._store_chunks),
            ("POST", f"{_ORGANIZATION}/artifactbundle/assemble/", self._assemble),
            ("POST", f"{_ORGANIZATION}/releases/{{version}}/deploys/", self._create_deploy),
        ]
        for owner in (_ORGANIZATION, _PROJECT):
            endpoints += [
                ("POST", f"{owner}/releases/", self._create_release),
                ("GET", f"{owner}/releases/{{version}}/", self._describe_release),
                ("PUT", f"{owner}/releases/{{version}}/", self._describe_release),
                ("*", f"{owner}/{{rest:.*}}", self._refuse_unknown),
            ]
        for method, path, endpoint in endpoints:
            yield method, path, self._for_uploaders(endpoint)

    def _for_uploaders(self, endpoint: Endpoint) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            try:
                with refusing_without_mongodb():
                    token = await find_uploader(self._db, bearer_of(request))
                    return reply(msgspec.json.encode(await endpoint(request, token)))
            except Refusal as refusal:
                body = msgspec.json.encode({"detail": str(refusal)})
                return reply(body, refusal.sentry_status, refusal.headers)

        return handle

    async def _describe_chunks(self, request: web.Request, _token: AccessToken) -> Document:
        """Each upload starts here, which makes it the time to tidy up."""
        for name in (CHUNKS, ASSEMBLIES, MAP_NAMES):
            await ensure_indexes_or_warn(primary_events_database(self._db)[name], get_logger())
        await bundles.delete_abandoned(self._db)
        return {
            "url": self._base_url(request) + request.rel_url.raw_path,
            "chunkSize": CHUNK_SIZE,
            "chunksPerRequest": 1,
            "maxRequestSize": CHUNK_SIZE,
            "maxFileSize": bundles.MAX_BUNDLE_SIZE,
            "concurrency": 4,
            "hashAlgorithm": "sha1",
            "compression": ["gzip"],
            "accept": ["release_files", "artifact_bundles", "artifact_bundles_v2"],
        }

    async def _store_chunks(self, request: web.Request, token: AccessToken) -> Document:
        chunks = Chunks(self._db, token.digest)
        with Reservation(self._publisher.memory) as reservation:
            body = await read_body(request, _LARGEST_REQUEST, reservation)
            for part in await read_form(request, body):
                encoding = "gzip" if part.name == "file_gzip" else ""
                content = decompress(part.content, encoding, CHUNK_SIZE)
                checksum = hashlib.sha1(content, usedforsecurity=False).hexdigest()
                if part.filename != checksum:
                    raise Malformed("A chunk's file name must be its SHA-1 checksum")
                if not await chunks.make_room():
                    raise OverQuota("This token has too many unfinished uploads", 60)
                await chunks.put(checksum, content)
        return {}

    async def _assemble(self, request: web.Request, token: AccessToken) -> Document:
        asked = await self._read(request, _AssembleRequest)
        if not asked.projects:
            raise Malformed("Name a project, with --project or SENTRY_PROJECT")
        bundle = Bundle(
            token.digest, asked.checksum, asked.chunks, asked.version or None, asked.dist or None
        )
        tasks = [AddBundle(id, bundle) for id in await self._projects(token, asked.projects)]
        if unsent := [task for task in tasks if not await Assembly(self._db, task).read()]:
            missing = await Chunks(self._db, token.digest).keep(asked.chunks)
            if missing or not asked.chunks:
                return _state("not_found", missing=missing)
            for task in unsent:
                await self._publisher.publish(RELEASE_QUEUE, task)
                await Assembly(self._db, task).mark_queued()
        return await self._outcome([Assembly(self._db, task) for task in tasks])

    async def _outcome(self, assemblies: list[Assembly]) -> Document:
        """Wait a little, since the tools do not by default, and would miss any error."""
        deadline = time.monotonic() + _ASSEMBLY_WAIT
        for assembly in assemblies:
            while not (state := await assembly.read()) or not state["isDone"]:
                if time.monotonic() > deadline:
                    return _state("created")
                await asyncio.sleep(_POLL_INTERVAL)
            if state["error"]:
                await assembly.forget()  # so that the same upload can be tried again
                return _state("error", detail=state["error"])
        return _state("ok")

    async def _create_release(self, request: web.Request, token: AccessToken) -> Document:
        release = await self._read(request, _NewRelease)
        await self._projects(token, release.projects)
        return _release(release.version)

    async def _describe_release(self, request: web.Request, _token: AccessToken) -> Document:
        return _release(request.match_info["version"])

    async def _create_deploy(self, request: web.Request, _token: AccessToken) -> Document:
        deploy = msgspec.structs.asdict(await self._read(request, _NewDeploy))
        return deploy | {"id": "0", "dateFinished": datetime.now(UTC)}

    async def _describe_token(self, _request: web.Request, _token: AccessToken) -> Document:
        return {"version": "0", "auth": {"scopes": ["project:releases"]}, "user": None}

    async def _describe_organization(self, request: web.Request, _token: AccessToken) -> Document:
        name, url = request.match_info["organization"], self._base_url(request)
        links = {"organizationUrl": url, "regionUrl": url}
        return {"id": "0", "slug": name, "name": name, "links": links}

    async def _list_repositories(self, _request: web.Request, _token: AccessToken) -> list[Any]:
        return []

    async def _refuse_unknown(self, _request: web.Request, _token: AccessToken) -> None:
        raise NotFound("Of Sentry's API, the collector has only what uploads source maps")

    async def _projects(self, token: AccessToken, names: list[str]) -> set[str]:
        ids = {await target_project(self._db, token, name) for name in names}
        for id in ids:
            self._publisher.quotas.check_not_blocked(id)
        return ids

    async def _read(self, request: web.Request, kind: type[T]) -> T:
        with Reservation(self._publisher.memory) as reservation:
            body = await read_body(request, _LARGEST_REQUEST, reservation)
        try:
            return msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Malformed(f"The request is not valid: {error}") from None

    def _base_url(self, request: web.Request) -> str:
        """Where the tool reaches us. It needs a whole URL, and sends its token there."""
        is_secure = request.headers.get("X-Forwarded-Proto", "").startswith("https")
        scheme = "https" if is_secure else "http"
        return self._publisher.settings.public_url or f"{scheme}://{request.host}"


def _state(state: str, *, missing: list[str] | None = None, detail: str | None = None) -> Document:
    return {"state": state, "missingChunks": missing or [], "detail": detail}


def _release(version: str) -> Document:
    return {"version": version, "dateCreated": datetime.now(UTC), "projects": []}
