import re
import time

import pytest

from tests.support.ports import LOOPBACK, free_port
from warrener.dashboard import stash
from warrener.dashboard.access import AccessControl
from warrener.env import Env
from warrener.errors import SettingError
from warrener.protocol.message import STASHED_AT, Message
from warrener.runtime.monitoring.control import is_paused
from warrener.transports import open_transport

TOKEN = "a token of some length"


async def stash_page(http, url, settings, *bodies):
    """Stash tasks that have no id of their own, and return the page that shows them."""
    transport = open_transport(Env(settings))
    for body in bodies:
        await transport.publish("stash/t", Message(body, "the same id"))
    return await (await http.get(f"{url}/stash?type=t")).text()


def values(html, name):
    return re.findall(rf'name="{name}" value="([^"]+)"', html)


@pytest.mark.parametrize(
    ("host", "given"),
    [
        ("0.0.0.0", {}),
        ("", {}),
        (LOOPBACK, {"DASHBOARD_HOSTS": "ops.example.com"}),
        (LOOPBACK, {"DASHBOARD_TOKEN": "short"}),
    ],
)
def test_it_is_not_exposed_without_a_good_token(host, given):
    with pytest.raises(SettingError, match="DASHBOARD_TOKEN"):
        AccessControl(Env(given), host)


async def test_a_foreign_host_is_refused_unless_it_is_named(start, http):
    url = await start(DASHBOARD_TOKEN=TOKEN, DASHBOARD_HOSTS="ops.example.com")
    for host, status in {
        "other.example.com": 421,
        "ops.example.com": 401,
        "localhost": 401,
    }.items():
        assert (await http.get(url, headers={"Host": host})).status == status


async def test_the_token_opens_the_pages_and_leads_only_to_them(start, http):
    url = await start(DASHBOARD_TOKEN=TOKEN)
    assert (await http.post(f"{url}/login", data={"token": "wrong"})).status == 401
    assert 'name="token"' in await (await http.get(f"{url}/login")).text()
    assert (await http.post(f"{url}/fleet/pause", data={"type": "t"})).status == 401
    form = {"token": TOKEN, "next": "//other.example.com"}
    answer = await http.post(f"{url}/login", data=form, allow_redirects=False)
    assert answer.headers["Location"] == "/"
    assert "No workers yet" in await (await http.get(url)).text()


async def test_signing_out_closes_the_pages_again(start, http):
    assert "Sign out" not in await (await http.get(await start())).text()
    url = await start(DASHBOARD_TOKEN=TOKEN)
    html = await (await http.post(f"{url}/login", data={"token": TOKEN})).text()
    assert "Sign out" in html
    assert (await http.post(f"{url}/logout")).status == 403
    await http.post(f"{url}/logout", data={"key": values(html, "key")[0]})
    assert (await http.get(url)).status == 401


async def test_only_a_form_of_its_own_acts(start, http, settings):
    url, transport = await start(), open_transport(Env(settings))
    form = {"type": "t", "key": values(await stash_page(http, url, settings, b"1"), "key")[0]}
    pause = f"{url}/fleet/pause"
    assert (await http.get(pause, params=form)).status == 405
    assert (await http.post(pause, data={"type": "t"})).status == 403
    assert (
        await http.post(pause, data=form, headers={"Sec-Fetch-Site": "same-site"})
    ).status == 403
    assert not await is_paused(transport, "t")
    assert (await http.post(pause, data=form)).status == 200
    assert await is_paused(transport, "t")


async def test_a_discard_takes_only_what_the_page_showed(start, http, settings):
    url = await start()
    html = await stash_page(http, url, settings, b'"first"', b'"second"')
    form = {"type": "t", "key": values(html, "key")[0]}
    assert (await http.post(f"{url}/stash/discard", data=form)).status == 400

    await http.post(f"{url}/stash/discard", data=form | {"tasks": values(html, "tasks")[-1]})
    html = await stash_page(http, url, settings)
    assert "first" in html and "second" not in html


@pytest.mark.parametrize(("shown", "field"), [(200, "tasks"), (1, "counted")])
async def test_discarding_all_spares_later_tasks_even_from_an_old_page(
    start, http, settings, monkeypatch, shown, field
):
    monkeypatch.setattr(stash, "SHOWN", shown)
    url, transport = await start(), open_transport(Env(settings))
    html = await stash_page(http, url, settings, b"1", b"2")
    form = {"type": "t", "key": values(html, "key")[0], field: values(html, field)[0]}
    later = {STASHED_AT: int(time.time() * 1000) + 1}
    await transport.publish("stash/t", Message(b"3", "later").with_headers(later))
    for discarded in ("2 tasks", "0 tasks"):
        answer = await http.post(f"{url}/stash/discard", data=form)
        assert f"Discarded {discarded}." in await answer.text()
        assert await transport.count("stash/t") == 1


async def test_a_failed_action_leads_back_and_is_not_tried_again(start, http, settings):
    url = await start(MONGO_URL=f"mongodb://{LOOPBACK}:{free_port()}/?serverSelectionTimeoutMS=200")
    form = {"run": "r", "key": values(await stash_page(http, url, settings, b"1"), "key")[0]}
    came_from = {"Referer": f"{url}/workflows?run=r"}
    answer = await http.post(f"{url}/workflows/cancel", data=form, headers=came_from)
    html = await answer.text()
    assert answer.status == 503
    assert 'href="/workflows?run=r"' in html and "data-live" not in html


async def test_a_page_whose_store_is_down_says_so(start, http):
    nowhere = f"{LOOPBACK}:{free_port()}"
    url = await start(
        REGISTRY_URL=f"amqp://user:hunter2@{nowhere}",
        MONGO_URL=f"mongodb://user:hunter2@{nowhere}/?serverSelectionTimeoutMS=200",
    )
    pages = {"": "broker", "stash?type=t": "broker", "errors": "MongoDB", "workflows": "MongoDB"}
    for path, store in pages.items():
        answer = await http.get(f"{url}/{path}")
        html = await answer.text()
        assert answer.status == 503
        assert f"{store} is out of reach" in html and "hunter2" not in html
