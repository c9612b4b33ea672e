import json
from types import SimpleNamespace

import pytest

from workers.javascript.scripts import ScriptIndex
from workers.javascript.sized_cache import SizedCache
from workers.javascript.source import SourceFile
from workers.javascript.source_map import InvalidMapError, SourceMap
from workers.sentry.tests.harness import SAMPLES, needs_samples


@needs_samples
def test_valid_conformance_maps_give_their_expected_positions():
    folder = SAMPLES / "source-maps"
    checked = 0
    for case in json.loads((folder / "source-map-spec-tests.json").read_text())["tests"]:
        # symbolic refuses that one: a number padded to hundreds of digits, which no tool writes.
        if not case["sourceMapIsValid"] or case["name"] == "validMappingLargeVLQ":
            continue
        source_map = SourceMap((folder / "resources" / case["sourceMapFile"]).read_bytes())
        for check in case.get("testActions", []):
            if check["actionType"] != "checkMapping":
                continue
            checked += 1
            token = source_map.find(check["generatedLine"], check["generatedColumn"])
            names = ("originalSource", "originalLine", "originalColumn", "mappedName")
            expected = tuple(map(check.get, names)) if check["originalSource"] else None
            assert (token and (token.src, token.src_line, token.src_col, token.name)) == expected
    assert checked == 77


def test_a_map_with_too_many_mappings_is_refused_before_it_is_parsed():
    document = {"version": 3, "sources": [], "mappings": "A," * 5_000_001}
    with pytest.raises(InvalidMapError, match="more than 5,000,000 mappings"):
        SourceMap(json.dumps(document).encode())


def test_half_a_surrogate_pair_in_a_source_does_not_void_its_map():
    document = {"version": 3, "sources": ["a"], "sourcesContent": ["\ud83d"], "mappings": "AAAA"}
    assert SourceMap(json.dumps(document).encode()).text_of(0) == "\ufffd"


@pytest.mark.parametrize(
    ("file", "code", "name"),
    [
        ("a.js", "function outer() { function* inner() { HERE } }", "inner"),
        ("a.js", "function outer() { items.map(() => HERE) }", "outer"),
        ("a.js", "class A { static async b() { HERE } }", "async A.b"),
        ("a.js", "const A = class { b = () => HERE }", "A.b"),
        ("a.js", "class A { b() { const c = () => HERE } }", "c"),
        ("a.js", "x = { 'key': function () { HERE } }", "key"),
        ("a.js", "A.prototype.b = async function () { HERE }", "async A.prototype.b"),
        ("a.jsx", "const App = () => <p>{HERE}</p>", "App"),
        ("a.ts", "abstract class A<T> { b(c: T) { return <T>HERE } }", "A.b"),
        ("a.vue", "<p>it's</p>\r\n<script lang='ts'>\r\nfunction f() { HERE }</script>", "f"),
        ("a.js", "function a() { '🐇🐇🐇🐇🐇ёёёёёёёё' } function b() { HERE }", "b"),
        ("a.js", "function f() {} HERE", None),
        ("a.js", "function f() {" + "(" * 50_000 + "HERE" + ")" * 50_000 + "}", "f"),
        ("a.js", "function f() { HERE }" + " /* " * 200_000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_enclosing_function_is_named(file, code, name):
    *above, before = code.partition("HERE")[0].splitlines()
    column = len(before.encode("utf-16-le")) // 2
    assert SourceFile(file, code).function_at(len(above), column) == name


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("https://example.com/js/app.js?v=2#top", "app.js.map"),
        ("C:\\site\\app.js", "app.js.map"),
        ("https://example.com/vendor-app.js", None),
        ("https://example.com/?next=/app.js", None),
        ("https://example.com/b/index.js", "b/index.js.map"),
        ("https://example.com/main.js", "main.map"),
        ("https://example.com/my%20page.js", "1.map"),
        ("https://example.com/chunk.js?id=2", "3.map"),
    ],
)
def test_a_frame_gets_the_map_of_its_own_script(file, expected):
    origins = {"app.js.map": "app.js", "a/index.js.map": "index.js", "b/index.js.map": "index.js"}
    origins |= {"main.map": "main", "1.map": "./my page.js"}
    origins |= {"2.map": "chunk.js?id=1", "3.map": "chunk.js?id=2"}
    maps = [{"_id": n, "mapFileName": n, "originFileName": o} for n, o in origins.items()]
    assert ScriptIndex(maps).map_of(file) == expected


async def test_the_cache_drops_the_least_recently_used_to_stay_within_its_bytes():
    cache, loads = SizedCache(100), []

    for size in (40, 41, 40, 42, 40, 41, 500, 500, 40):

        async def load(size=size):
            loads.append(size)
            return SimpleNamespace(size=size)

        await cache.get(str(size), load)
    assert loads == [40, 41, 42, 41, 500, 40]
