"""What an operator does in a real browser."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.support.ports import LOOPBACK, free_port
from tests.support.process import run
from tests.support.waiting import eventually
from warrener import Client, NonCriticalError, Worker
from warrener.env import Env
from warrener.protocol.message import Message
from warrener.transports import open_transport
from warrener.workflows import Workflow, WorkflowClient

pytestmark = pytest.mark.slow

APP = Path(__file__).parents[1] / "tracker/apps/with_sentry.py"
MARKUP = "<script>document.title = 'ran'</script><img src=x>"


class Invoices(Worker):
    type = "billing/invoices"
    broken = True

    async def setup(self):
        self.done = []

    async def handle(self, task):
        if self.broken:
            raise NonCriticalError(f"no invoice {MARKUP}")
        self.done.append(task["invoice"])


class Approval(Workflow):
    type = "orders/approval"

    async def run(self, order):
        await self.task(Invoices, {"invoice": order})
        return await self.signal("approve")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_a_failed_task_is_seen_in_the_stash_and_replayed_from_it(page, start, amqp_url):
    env = Env({"REGISTRY_URL": amqp_url})
    async with Invoices(env) as worker, Client(env=env) as client:
        await page.goto(await start(**env))
        await client.submit(Invoices.type, {"invoice": 7, "password": "hunter2-hunter2"})
        await page.get_by_role("link", name="1", exact=True).click()  # it appears by itself
        await expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
        await expect(page.locator("pre").last).to_contain_text('"password": "[filtered]"')
        assert "hunter2" not in await page.content()

        worker.broken = False
        await button(page, "Replay").click()
        await expect(page.get_by_role("status")).to_have_text("Replayed 1 task.")
        await expect(page.get_by_text("Nothing is stashed")).to_be_visible()
        assert await eventually(lambda: worker.done) == [7]


async def test_a_worker_is_paused_by_keyboard_at_a_phones_width(page, start, settings):
    await page.set_viewport_size({"width": 360, "height": 740})
    async with Invoices(Env(settings)):
        await page.goto(await start())
        await button(page, "Pause billing/invoices").press("Enter")
        await expect(page.locator(".badge")).to_have_text("Paused")
        assert await page.evaluate("() => document.documentElement.scrollWidth") == 360
        await button(page, "Resume billing/invoices").press("Enter")
        await expect(page.locator(".badge")).to_have_text("Idle")


async def test_a_discard_asks_first_and_nothing_behind_the_question_acts(page, start, settings):
    transport = open_transport(Env(settings))
    await transport.publish("stash/t", Message(b"1", "an id"))
    await page.goto(f"{await start()}/stash?type=t")
    await button(page, "Discard all").press("Enter")
    await expect(button(page, "Go back")).to_be_focused()
    for _ in range(4):
        await page.keyboard.press("Tab")
        assert await page.locator("main :focus:not(dialog, dialog *)").count() == 0
    await button(page, "Go back").press("Escape")
    await expect(button(page, "Discard all")).to_be_focused()
    assert await transport.count("stash/t") == 1

    for key in ("Enter", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("status")).to_have_text("Discarded 1 task.")
    assert await transport.count("stash/t") == 0


async def test_the_colours_follow_the_systems_setting(page, start):
    await page.goto(await start())
    for scheme, colour in {"light": "rgb(247, 247, 245)", "dark": "rgb(17, 20, 19)"}.items():
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator("body")).to_have_css("background-color", colour)


async def test_a_run_is_resumed_signalled_and_cancelled(page, start, settings, mongo_url):
    env = Env(settings | {"MONGO_URL": mongo_url})
    async with Invoices(env) as worker, Approval(env), WorkflowClient(env=env) as client:

        async def state_is(id, state):
            return (await client.get(id)).state == state

        await client.start(Approval, 7, id="order/7")
        await eventually(lambda: state_is("order/7", "failed"), timeout=60)
        url = await start(**env)
        await page.goto(f"{url}/workflows")
        await page.get_by_role("link", name="order/7").click()
        await expect(page.locator(".timeline .badge")).to_have_text(["Failed"])

        worker.broken = False
        await button(page, "Resume").click()
        await expect(page.locator(".timeline .badge").last).to_have_text("Waiting")
        await button(page, "Send a signal").click()
        await page.get_by_label("Value, as JSON").fill('{"by": 12}')
        await button(page, "Send").click()
        assert await client.result("order/7", timeout=60) == {"by": 12}

        await client.start(Approval, 8, id="order/8")
        await page.goto(f"{url}/workflows?run=order/8")
        await button(page, "Cancel").click()
        await button(page, "Yes, cancel").click()
        await expect(page.locator(".heading .badge")).to_have_text("Cancelled")


async def test_an_sdks_error_shows_its_source_and_markup_stays_text(
    page, fleet, amqp_url, mongo_url, redis_url
):
    collector, dashboard = free_port(), free_port()
    fleet.env |= {
        "REGISTRY_URL": amqp_url,
        "MONGO_URL": mongo_url,
        "REDIS_URL": redis_url,
        "COLLECTOR_URL": f"http://{LOOPBACK}:{collector}",
        "EVENT_SECRET": "a secret for tests",
    }

    def report_two_errors():
        made = json.loads(fleet.command("project", "create", "shop", "--json").stdout)
        fleet.run("sentry", "default", "grouper")
        servers = [
            fleet.start("collector", "--port", collector),
            fleet.start("dashboard", "--port", dashboard),
        ]
        for server in servers:
            server.wait_for("listening", timeout=60)
        env = {"SENTRY_DSN": made["dsn"], "no_proxy": LOOPBACK}
        run([sys.executable, APP], env=env | {"THE_PASSWORD": "hunter2-x", "THE_CARD": "none"})
        script = f"import sentry_sdk; sentry_sdk.init(); raise OSError({MARKUP!r})"
        run([sys.executable, "-c", script], env=env)

    async def both_are_listed():
        await page.goto(f"http://{LOOPBACK}:{dashboard}/errors")
        return await page.locator("a.name").count() == 2

    await asyncio.to_thread(report_two_errors)
    await eventually(both_are_listed, timeout=60, interval=0.5)

    await page.get_by_role("link", name="was declined").click()
    await expect(page.locator(".thrown").first).to_contain_text('raise ValueError(f"card {number}')
    await expect(page.locator(".trail")).to_contain_text("paying with")
    assert "hunter2-x" not in await page.content()
    await button(page, "Resolve").click()
    await expect(page.locator(".heading .badge")).to_have_text("Resolved")

    await page.get_by_role("link", name="Errors in shop").click()
    await expect(page.locator("a.name")).to_have_text([f"OSError: {MARKUP}"])
    await page.locator("a.name").click()
    await expect(page.locator("h1")).to_have_text(f"OSError: {MARKUP}")
    assert await page.locator("main script, main img").count() == 0
    assert await page.title() != "ran"
    for action, state in {"Ignore": "Ignored", "Reopen": "Open"}.items():
        await button(page, action).click()
        await expect(page.locator(".heading .badge")).to_have_text(state)
