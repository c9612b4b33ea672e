import asyncio
import json
import re
import subprocess
import threading

import jwt
import msgspec
import pytest

from tests.support.needs import node_package
from tests.support.waiting import eventually
from workers.javascript import JavaScriptWorker, mapper
from workers.release import ReleaseWorker
from workers.sentry.tests.harness import PROJECT, SAMPLES, Harness, needs_samples, upload

QUEUE = "errors/javascript"
CART = """\
export class Cart {
  total(items: number[]): number {
    const note = "ёж 🐇"; if (!items.length) throw new Error(note);
    return <number>items[0];
  }
}
"""
MAIN = """\
import { Cart } from "./cart";

const price = (items) => new Cart().total(items);

async function checkout() {
  await null;
  return price([]);
}

checkout().catch((error) => console.log(error.stack));
"""
FRAME = {"file": "https://example.com/app.js?v=1", "line": 1, "column": 1, "function": "t"}


def map_to(source, mappings="AAAA"):
    document = {"version": 3, "sources": [source], "sourcesContent": ["a()"], "mappings": mappings}
    return json.dumps(document).encode()


class Tracker:
    def __init__(self, harness, release):
        self._harness, self._release = harness, release

    async def upload(self, files):
        await self._release.handle(self._release.decode(msgspec.json.encode(upload(files))))

    async def forward(self, payload):
        await self._harness.send(QUEUE, {"projectId": PROJECT, "payload": payload})
        return (await self._harness.take_json("grouper"))["payload"]

    async def restore(self, *frames, release="1.0"):
        return (await self.forward({"release": release, "backtrace": frames}))["backtrace"]


@pytest.fixture
async def tracker(mongo_url):
    async with (
        Harness(MONGO_URL=mongo_url) as harness,
        ReleaseWorker(harness.env) as release,
        JavaScriptWorker(harness.env),
    ):
        yield Tracker(harness, release)


def frames_thrown(folder, *options):
    stack = subprocess.check_output(["node", *options, "app.js"], cwd=folder, text=True)
    found = re.findall(r"at (\S+) \((.+):(\d+):(\d+)\)", stack)
    return [
        {"function": function, "file": file, "line": int(line), "column": int(column)}
        for function, file, line, column in found
    ]


async def test_frames_of_a_minified_bundle_get_the_positions_that_node_gives(tracker, tmp_path):
    (tmp_path / "cart.ts").write_text(CART)
    (tmp_path / "main.js").write_text(MAIN)
    options = ["--bundle", "--minify", "--sourcemap", "--charset=utf8", "--outfile=app.js"]
    esbuild = node_package("esbuild") / "bin/esbuild"
    subprocess.run([esbuild, "main.js", *options], cwd=tmp_path, check=True)
    minified = frames_thrown(tmp_path)
    assert [frame["line"] for frame in minified] == [1, 1, 1]

    await tracker.upload({"app.js.map": (tmp_path / "app.js.map").read_bytes()})
    frames = await tracker.restore(*minified)

    assert [(str(tmp_path / f["file"]), f["line"], f["column"]) for f in frames] == [
        (f["file"], f["line"], f["column"]) for f in frames_thrown(tmp_path, "--enable-source-maps")
    ]
    assert [frame["function"] for frame in frames] == ["Cart.total", "price", "async checkout"]
    for frame, source, first, last in ((frames[0], CART, 1, 6), (frames[2], MAIN, 2, 10)):
        lines = [{"line": n, "content": text} for n, text in enumerate(source.splitlines(), 1)]
        assert frame["sourceCode"] == lines[first - 1 : last]


async def test_an_upload_and_its_replacement_take_effect_within_seconds(tracker):
    async def is_mapped_to(source):
        return (await tracker.restore(FRAME))[0]["file"] == source

    assert await tracker.restore(FRAME) == [FRAME]
    for source in ("first.js", "second.js"):
        await tracker.upload({"app.js.map": map_to(source)})
        await eventually(lambda source=source: is_mapped_to(source), timeout=5, interval=0.1)


async def test_a_map_replaced_just_after_the_release_was_read_is_still_used(tracker):
    await tracker.upload({"app.js.map": map_to("first.js")})
    await tracker.restore(FRAME | {"file": "other.js"})
    await tracker.upload({"app.js.map": map_to("second.js")})
    assert (await tracker.restore(FRAME))[0]["file"] == "second.js"


async def test_a_map_is_parsed_once_while_other_events_go_on(tracker, monkeypatch):
    parses, may_finish, parse = [], threading.Event(), mapper.SourceMap

    def slowly(content):
        parses.append(content)
        assert may_finish.wait(10)
        return parse(content)

    monkeypatch.setattr(mapper, "SourceMap", slowly)
    await tracker.upload({"app.js.map": map_to("a.js")})
    harness = tracker._harness
    for column in range(1, 21):
        payload = {"release": "1.0", "backtrace": [FRAME | {"column": column}, FRAME]}
        await harness.send(QUEUE, {"projectId": PROJECT, "payload": payload})
    await eventually(lambda: parses)
    assert await asyncio.wait_for(tracker.forward({"title": "t"}), 5) == {"title": "t"}
    may_finish.set()
    for message in await harness.take("grouper", 20):
        assert [f["file"] for f in json.loads(message.body)["payload"]["backtrace"]] == ["a.js"] * 2
    assert len(parses) == 1


async def test_frames_that_cannot_be_mapped_stay_as_they_came(tracker):
    await tracker.upload({"app.js.map": map_to("a.js", "EAAA,E")})
    odd = [None, True, -1, 2**70, 1.5, "1", [], {}]
    frames = [*odd, *(FRAME | {name: v} for v in odd for name in ("file", "line", "column"))]
    frames += [FRAME, FRAME | {"column": 5}, FRAME | {"line": 2, "column": 3}]
    mapped = FRAME | {"column": 3}
    *kept, last = await tracker.restore(*frames, mapped)
    assert kept == frames and last["file"] == "a.js"
    for release in (*odd, "unknown", "x" * 5000):
        assert await tracker.restore(mapped, release=release) == [mapped]
    for value in odd:
        payload = {"release": "1.0", "backtrace": value, "addons": value}
        assert await tracker.forward(payload) == payload


@needs_samples
async def test_no_invalid_conformance_map_changes_a_frame(tracker):
    folder = SAMPLES / "source-maps"
    cases = json.loads((folder / "source-map-spec-tests.json").read_text())["tests"]
    names = {case["sourceMapFile"] for case in cases if not case["sourceMapIsValid"]}
    await tracker.upload({name: (folder / "resources" / name).read_bytes() for name in names})
    frames = [FRAME | {"file": n.removesuffix(".map"), "column": c} for n in names for c in (1, 9)]
    assert len(frames) > 120
    assert await tracker.restore(*frames) == frames


async def test_an_event_with_a_token_comes_through_the_exchange_and_gets_its_browser(amqp_url):
    secret = "a secret that is long enough for HS256"
    agent = "Mozilla/5.0 (Windows NT 10.0; Win64; x64; rv:121.0) Gecko/20100101 Firefox/121.0"
    async with Harness(amqp_url, JWT_SECRET=secret) as harness, JavaScriptWorker(harness.env):
        token = jwt.encode({"projectId": PROJECT}, jwt.Key.load(secret, "HS256"))
        payload = {"title": "t", "addons": {"userAgent": agent}}
        await harness.send_as_collector(QUEUE, {"token": token, "payload": payload})
        event = await harness.take_json("grouper")
    assert (event["projectId"], event["catcherType"]) == (PROJECT, QUEUE)
    assert event["payload"]["addons"]["beautifiedUserAgent"] == {
        "os": "Windows",
        "osVersion": "10.0.0",
        "browser": "Firefox",
        "browserVersion": "121.0.0",
    }
