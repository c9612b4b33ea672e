"""Sentry's real tools upload a minified bundle's maps, and its real SDKs report its errors."""

import contextlib
import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pymongo
import pytest
from playwright.sync_api import sync_playwright

from tests.dashboard.conftest import QUIET
from tests.support.environment import ROOT
from tests.support.fleet import Fleet
from tests.support.needs import node_package, unavailable
from tests.support.ports import LOOPBACK, free_port
from tests.support.process import run
from tests.support.waiting import wait_until
from warrener.tracking.tokens import dsn_of, new_token

pytestmark = pytest.mark.slow

SHOP = Path(__file__).with_name("apps") / "shop"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "SENTRY_CLI_NO_TELEMETRY": "1",
    "SENTRY_CLI_NO_UPDATE_CHECK": "1",
    "SENTRY_DISABLE_UPDATE_CHECK": "1",
}
VITE_CONFIG = """
import { sentryVitePlugin } from "@sentry/vite-plugin";
export default {
  build: {
    sourcemap: "hidden",
    rollupOptions: { input: "src/main.js", output: { entryFileNames: "js/app.js" } },
  },
  plugins: [sentryVitePlugin({ telemetry: false, release: { name: "1.0", deploy: { env: "a" } } })],
};
"""


@pytest.fixture(scope="module")
def tracker(rabbit, mongo, redis_server, tmp_path_factory):
    port = free_port()
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        settings = {
            "REGISTRY_URL": enter(rabbit.isolated_url()),
            "MONGO_URL": enter(mongo.isolated_url()),
            "REDIS_URL": enter(redis_server.isolated_url()),
            "EVENT_SECRET": "a secret for tests",
            "SOURCE_MAP_WAIT": "150",  # so that the late map is in time on a slow machine
        }
        fleet = enter(Fleet(tmp_path_factory.mktemp("fleet"), settings))
        fleet.run("sentry", "javascript", "release", "grouper")
        fleet.start("collector", "--port", port).wait_for("listening")
        made = fleet.command("token", "create", "build", "--role", "uploader", "--json")
        yield SimpleNamespace(
            db=enter(pymongo.MongoClient(settings["MONGO_URL"])).get_default_database(),
            url=f"http://{LOOPBACK}:{port}",
            token=json.loads(made.stdout)["token"],
        )


class Site:
    """A project, and a folder in which its application is built."""

    def __init__(self, tracker, folder):
        self.folder, token = folder, new_token()[0]
        id = tracker.db.projects.insert_one({"name": folder.name, "token": token}).inserted_id
        self.events = tracker.db[f"events:{id}"]
        self.options = json.dumps({"dsn": dsn_of(token, tracker.url), "release": "1.0"})
        self.env = NO_TELEMETRY | {
            "HOME": folder,
            "no_proxy": LOOPBACK,
            "SENTRY_URL": tracker.url,
            "SENTRY_AUTH_TOKEN": tracker.token,
            "SENTRY_ORG": "anything",
            "SENTRY_PROJECT": folder.name,
        }
        shutil.copytree(SHOP, folder / "src")
        (folder / "node_modules").symlink_to(ROOT / "node_modules")

    def run(self, *command, fails=False, **env):
        done = run(command, cwd=self.folder, env=self.env | env)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def esbuild(self, *arguments):
        self.run(node_package("esbuild") / "bin/esbuild", "--bundle", "--minify", *arguments)

    def bundle(self, maps="linked"):
        self.esbuild("src/main.js", f"--sourcemap={maps}", "--outfile=dist/js/app.js")

    def cli(self, *arguments, **options):
        return self.run(
            "node", node_package("@sentry/cli") / "bin/sentry-cli", *arguments, **options
        )

    def assert_mapped(self, count=1):
        group = wait_until(lambda: self.events.find_one({"totalCount": count}), timeout=60)
        frames = group["payload"]["backtrace"][:2]
        assert [(f["file"].rpartition("src/")[2], f["line"], f["function"]) for f in frames] == [
            ("cart.js", 3, "Cart.total"),
            ("main.js", 5, "checkout"),
        ]
        assert "the basket is empty" in str(frames[0]["sourceCode"])


@pytest.fixture
def site(tracker, tmp_path):
    return Site(tracker, tmp_path)


def with_sentry_cli_3(site):
    site.bundle()
    site.cli("sourcemaps", "inject", "dist")
    site.cli("sourcemaps", "upload", "dist")


def with_sentry_cli_4(site):
    site.bundle()
    for step in ("inject", "upload"):
        site.run("node", node_package("sentry-cli-4") / "dist/bin.cjs", "sourcemaps", step, "dist")


def with_vite(site):
    (site.folder / "vite.config.mjs").write_text(VITE_CONFIG)
    output = site.run("node", node_package("vite") / "bin/vite.js", "build")
    assert "Successfully uploaded" in output and "Error" not in output, output


def in_node(site):
    start = f"globalThis.Sentry = require('@sentry/node'); Sentry.init({site.options});"
    site.run("node", "-e", start + "require('./dist/js/app.js'); Sentry.close(30000)")


def in_chromium(site):
    chromium = shutil.which("chromium") or unavailable("chromium is not on PATH")
    sdk = f"import {{init, captureException}} from '@sentry/browser'; init({site.options});"
    (site.folder / "sdk.js").write_text(sdk + "globalThis.Sentry = {captureException};")
    site.esbuild("sdk.js", "--outfile=dist/sdk.js")
    html = "<script src=sdk.js></script><script src=js/app.js></script>"
    (site.folder / "dist/index.html").write_text(html)
    files = partial(SimpleHTTPRequestHandler, directory=site.folder / "dist")
    with ThreadingHTTPServer((LOOPBACK, 0), files) as server, sync_playwright() as playwright:
        Thread(target=server.serve_forever, daemon=True).start()
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        try:
            page.goto(f"http://{LOOPBACK}:{server.server_port}/", timeout=60_000)
            wait_until(site.events.find_one, timeout=60)
        finally:
            server.shutdown()


@pytest.mark.parametrize("report", [in_node, in_chromium])
@pytest.mark.parametrize("upload", [with_sentry_cli_3, with_sentry_cli_4, with_vite])
def test_an_uploaded_bundle_gives_the_file_line_and_function(site, upload, report):
    upload(site)
    report(site)
    site.assert_mapped()


def test_a_release_made_as_sentrys_docs_do_needs_no_debug_ids(site):
    site.bundle(maps="inline")
    site.cli("info")
    site.cli("releases", "new", "1.0")
    site.cli("sourcemaps", "upload", "--release", "1.0", "--wait", "dist")
    site.cli("releases", "finalize", "1.0")
    site.cli("deploys", "new", "--release", "1.0", "--env", "production")
    in_node(site)
    site.assert_mapped()


def test_an_error_that_comes_before_its_map_is_mapped(site):
    site.bundle()
    site.cli("sourcemaps", "inject", "dist")
    in_node(site)
    site.cli("sourcemaps", "upload", "dist")
    site.assert_mapped()


def test_the_tool_shows_why_an_upload_is_refused(site):
    site.bundle()
    upload = partial(site.cli, "sourcemaps", "upload", "--release", "1.0", "dist", fails=True)
    assert "warrener token create" in upload(SENTRY_AUTH_TOKEN="wrong")
    assert "no project named 'other'" in upload(SENTRY_PROJECT="other")
    upload(fails=False)
    site.bundle(maps="inline")
    assert "neither is used" in upload()
