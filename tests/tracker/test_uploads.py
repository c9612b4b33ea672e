"""Who may upload source maps, what is refused, and which map a frame then gets."""

import hashlib
import io
import json
import time
import zipfile
from datetime import datetime

import pytest

from tests.support.waiting import eventually
from tests.tracker.test_collector import form
from warrener import Client
from warrener.tracking import bundles
from warrener.tracking.access_tokens import list_tokens, revoke_token
from warrener.tracking.admin.projects import choose_project, create_project, set_needs_uploader
from warrener.tracking.roles import Role
from warrener.tracking.source_maps import delete_maps_and_tokens, expire_source_maps
from warrener.tracking.storage import DAY
from workers.javascript import JavaScriptWorker, finder
from workers.release import ReleaseWorker
from workers.release import assembler as release_assembler
from workers.release import bundle as release_bundle

API = "/api/0/organizations/any"
ONE, TWO = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"


def map_to(source):
    return json.dumps({"version": 3, "file": "index.js", "sources": [source], "mappings": "AAAA"})


def zipped(*maps, method=zipfile.ZIP_DEFLATED):
    """A bundle of maps, each given as its script's URL, its content and its debug id."""
    file, files = io.BytesIO(), {}
    with zipfile.ZipFile(file, "w", method) as archive:
        for number, (url, content, debug_id) in enumerate(maps):
            headers = {"debug-id": debug_id} if debug_id else {}
            files[str(number)] = {"url": f"{url}.map", "type": "source_map", "headers": headers}
            archive.writestr(str(number), content)
        archive.writestr("manifest.json", json.dumps({"files": files}))
    return file.getvalue()


def sha1(content):
    return hashlib.sha1(content).hexdigest()


class Uploader:
    def __init__(self, harness, project, token):
        self.harness, self.project, self.token = harness, project, token

    async def post(self, path, body):
        return await self.harness.post(path, body, Authorization=f"Bearer {self.token}")

    async def curl(self, *maps, **values):
        files = [("file", content.encode(), name) for name, content in maps]
        return await self.post("/release", form(("release", "1.0"), *values.items(), *files))

    async def chunk(self, content, name=None):
        return await self.post(
            f"{API}/chunk-upload/", form(("file", content, name or sha1(content)))
        )

    async def assemble(self, content, chunks, **more):
        asked = {"checksum": sha1(content), "chunks": [*map(sha1, chunks)], "projects": ["shop"]}
        return await self.post(f"{API}/artifactbundle/assemble/", json.dumps(asked | more))

    async def upload(self, content, **more):
        """Send a bundle in two chunks, and return why it is refused, if it is."""
        chunks = [content[:20], content[20:]]
        for chunk in chunks:
            assert (await self.chunk(chunk)).status == 200
        while (said := (await self.assemble(content, chunks, **more)).said)["state"] == "created":
            pass
        assert said["state"] == ("error" if said["detail"] else "ok")
        return said["detail"]

    async def send(self, frame, **payload):
        frames = [{"line": 1, "column": 1} | frame]
        payload = {"release": "1.0", "backtrace": frames} | payload
        async with Client(self.harness.settings["REGISTRY_URL"]) as client:
            await client.submit(
                "errors/javascript", {"projectId": self.project.id, "payload": payload}
            )

    async def forwarded(self):
        await eventually(lambda: self.harness.broker.count("grouper"), timeout=60)
        async with self.harness.broker.read("grouper") as reader:
            delivery = await reader.take()
            await delivery.ack()
            await reader.flush()
        return json.loads(delivery.message.body)["payload"]

    async def source_of(self, file, debug_id=None, **payload):
        await self.send({"file": file} | ({"debugId": debug_id} if debug_id else {}), **payload)
        (frame,) = (await self.forwarded())["backtrace"]
        return frame["file"] if frame.get("mapped") else None

    async def lists(self, **fields):
        await eventually(
            lambda: self.harness.db.releases.find_one({"files": {"$elemMatch": fields}})
        )


@pytest.fixture
async def uploader(harness):
    project = await harness.project()
    await harness.start()
    return Uploader(harness, project, await harness.token(project=project))


@pytest.fixture
async def workers(harness, monkeypatch):
    monkeypatch.setattr(finder, "LOOKUP_TTL", 0)
    settings = harness.settings | {"SOURCE_MAP_WAIT": "0"}
    async with ReleaseWorker(settings), JavaScriptWorker(settings):
        yield


async def test_only_an_uploader_token_for_the_project_may_upload(harness, uploader):
    other = await harness.project(name="other")

    async def statuses(token):
        uploader.token = token
        assembled = await uploader.assemble(b"a", [b"a"])
        return assembled.status, (await uploader.curl(project="shop")).status

    assert await statuses(uploader.token) == (200, 200)
    await revoke_token(harness.db, (await list_tokens(harness.db))[0].name)
    assert await statuses(uploader.token) == (401, 400)
    assert await statuses(uploader.project.key) == (401, 400)
    assert await statuses(await harness.token(project=other)) == (403, 403)
    for role in (Role.viewer, Role.operator):
        assert await statuses(await harness.token(role)) == (403, 403)
        assert (await uploader.chunk(b"a")).status == 403
    assert await statuses(await harness.token()) == (200, 200)
    assert "Name the project" in (await uploader.curl()).said["message"]
    assert [task["projectId"] for task in await harness.queued("release")] == [
        uploader.project.id
    ] * 2


async def test_a_projects_own_token_uploads_only_while_the_project_allows_it(harness, uploader):
    async def gets(status):
        return (await uploader.curl()).status == status

    uploader.token = uploader.project.token
    assert await gets(200)
    await set_needs_uploader(harness.db, await choose_project(harness.db, "shop"), True)
    uploader.token = (await create_project(harness.db, "new")).document["token"]
    assert await gets(403)
    uploader.token = uploader.project.token
    await eventually(lambda: gets(403))


async def test_maps_that_curl_gives_one_name_are_refused_and_never_misapplied(uploader, workers):
    shop, admin = map_to("shop.js"), map_to("admin.js")
    assert [(await uploader.curl(("index.js.map", m))).status for m in (shop, shop)] == [200, 200]
    refused = await uploader.curl(("index.js.map", admin))
    assert (refused.status, "filename=" in refused.said["message"]) == (409, True)
    assert (await uploader.curl(("a.js.map", shop), ("a.js.map", admin))).status == 409
    await uploader.lists(mapFileName="a.js.map")
    assert await uploader.source_of("https://example.com/shop/index.js") is None
    assert await uploader.source_of("https://example.com/a.js") is None

    assert (await uploader.curl(("a.js.map", admin), replace="true")).status == 200
    await uploader.curl(("shop/index.js.map", shop), ("admin/index.js.map", admin))
    await uploader.lists(mapFileName="admin/index.js.map")
    paths = ("shop/index.js", "admin/index.js", "blog/index.js", "a.js")
    sources = [await uploader.source_of(f"https://example.com/{path}") for path in paths]
    assert sources == ["shop.js", "admin.js", None, "admin.js"]


async def test_a_map_named_with_a_folder_serves_only_that_folder(uploader, workers):
    await uploader.curl(("web/dist/shop/index.js.map", map_to("shop.js")))
    await uploader.lists(originFileName="shop/index.js")
    sources = [await uploader.source_of(f"/js/{name}/index.js") for name in ("shop", "admin")]
    assert sources == ["shop.js", None]


async def test_a_debug_id_comes_first_and_then_the_release_dist_and_path(uploader, workers):
    for source, debug_id, url in (("one", ONE, "~/a.js"), ("two", TWO, "~/b.js")):
        assert not await uploader.upload(zipped((url, map_to(source), debug_id)), version="1.0")
    for dist in ("ios", "web"):
        bundle = zipped(("~/index.js", map_to(dist), None))
        assert not await uploader.upload(bundle, version="1.0", dist=dist)
    web = {"sentry": {"dist": "web"}}
    assert await uploader.source_of("/a.js", TWO.upper(), release=None) == "two"
    assert await uploader.source_of("/a.js") == "one"
    assert await uploader.source_of("/a.js", "3" * 32) is None  # another build of that file
    assert await uploader.source_of("/a.js", release="2.0") is None
    assert await uploader.source_of("/srv/index.js", addons=web) == "web"
    assert await uploader.source_of("/srv/node_modules/express/index.js", addons=web) is None
    assert await uploader.source_of("/srv/index.js") is None

    cause = {"backtrace": [{"file": "x", "debugId": ONE, "line": 1, "column": 1}]}
    await uploader.send({"file": "x"}, addons={"sentry": {"exceptions": [cause]}})
    (cause,) = (await uploader.forwarded())["addons"]["sentry"]["exceptions"]
    assert cause["backtrace"][0]["file"] == "one"

    uploader.project = await uploader.harness.project(name="other")
    assert await uploader.source_of("/a.js", ONE) is None


async def test_two_bundles_with_different_maps_for_one_path_give_neither(uploader, workers):
    shop, admin = (zipped(("~/index.js", map_to(name), None)) for name in ("shop", "admin"))
    assert not await uploader.upload(shop, version="1.0")
    assert "neither is used" in await uploader.upload(admin, version="1.0")
    assert await uploader.source_of("/shop/index.js") is None


async def test_an_event_waits_for_a_late_map_but_not_for_ever(harness, uploader):
    async with ReleaseWorker(harness.settings):
        async with JavaScriptWorker(harness.settings | {"SOURCE_MAP_WAIT": "150"}):
            await uploader.send({"file": "/index.js", "column": 900})
            assert await uploader.source_of("/written.js") is None  # it overtakes
            await uploader.curl(("index.js.map", map_to("late")))
            assert (await uploader.forwarded())["backtrace"][0]["file"] == "late"
        async with JavaScriptWorker(harness.settings | {"SOURCE_MAP_WAIT": "1"}):
            assert await uploader.source_of("/other.js", ONE) is None


async def test_a_bad_bundle_is_refused_with_its_cause(uploader, workers, monkeypatch):
    monkeypatch.setattr(release_bundle, "MAX_FILE_SIZE", 10_000)
    monkeypatch.setattr(release_bundle, "MAX_UNPACKED_SIZE", 25_000)
    monkeypatch.setattr(release_assembler, "MAX_FILES", 10)
    good, large = ("~/a.js", map_to("a"), ONE), ("~/a.js", map_to("a").ljust(9000), ONE)
    for content, cause in [
        (b"not a zip file, whatever else", "not a zip file"),
        (zipped(good).replace(b"manifest", b"manifold"), "lacks manifest.json"),
        (zipped(good, method=zipfile.ZIP_STORED).replace(b"AAAA", b"BBBB"), "damaged"),
        (zipped(good, method=zipfile.ZIP_BZIP2), "other than deflate"),
        (zipped(("~/a.js", " " * 5_000_000, ONE)), "more than 10,000 bytes"),
        (zipped(*[large] * 3), "25,000 bytes in all"),
        (zipped(*[good] * 10), "more than 10 files"),
        (zipped(("~/a.js", "<html>", ONE)), "~/a.js are not JSON"),
        (zipped(("~/a.js", map_to("a"), None)), "no debug id and no release"),
    ]:
        assert cause in await uploader.upload(content)
    assert "checksum" in await uploader.upload(zipped(good), checksum="0" * 40)
    assert not await uploader.upload(zipped(good, ("~/stray.js", map_to("b"), None)))


async def test_chunks_are_checked_limited_private_and_expired(harness, uploader, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_CHUNKS_PER_TOKEN", 2)
    assert (await uploader.chunk(b"a", sha1(b"b"))).status == 400
    assert (await uploader.chunk(bytes(bundles.CHUNK_SIZE + 1))).status == 413
    assert (await uploader.assemble(b"a", [b"a"] * 513)).status == 400
    assert [(await uploader.chunk(each)).status for each in (b"a", b"b", b"c")] == [200, 200, 429]
    assert (await uploader.assemble(b"ac", [b"a", b"c"])).said["missingChunks"] == [sha1(b"c")]
    stranger = Uploader(harness, uploader.project, await harness.token())
    assert (await stranger.assemble(b"a", [b"a"])).said["missingChunks"] == [sha1(b"a")]

    await harness.db.bundleChunks.update_one({}, {"$set": {"touchedAt": datetime(2020, 1, 1)}})
    headers = {"Authorization": f"Bearer {uploader.token}", "X-Forwarded-Proto": "https"}
    async with harness.http.get(url := f"{harness.url}{API}/chunk-upload/", headers=headers) as got:
        assert (await got.json())["url"] == url.replace("http:", "https:")
    assert await harness.db.bundleChunks.count_documents({}) == 1


async def test_unused_maps_expire_and_a_project_takes_its_own_with_it(harness, uploader, workers):
    db, project = harness.db, uploader.project
    for digit in "1234":
        await uploader.upload(zipped(("~/a.js", map_to(digit), digit * 32)))
    await db.sourceMaps.update_many({}, {"$inc": {"usedAt": -9 * DAY}})
    assert await uploader.source_of("/a.js", "1" * 32) == "1"
    assert await expire_source_maps(db, project.id, time.time() - DAY) == 1
    assert [await uploader.source_of("/a.js", each * 32) for each in "1234"] == [
        "1",
        None,
        "3",
        "4",
    ]

    await uploader.curl(("a.js.map", map_to("a")))
    await uploader.lists(mapFileName="a.js.map")
    other = await harness.project(name="other")
    await Uploader(harness, other, await harness.token()).upload(
        zipped(("~/a.js", map_to("a"), ONE)), projects=[other.id]
    )
    await delete_maps_and_tokens(db, project.id)
    left = ("releases", "releases.files", "sourceMaps", "sourceMapNames", "accessTokens")
    assert [await db[name].count_documents({}) for name in left] == [0, 1, 1, 0, 1]
