import re

import pytest

from warrener.db import Mongo
from warrener.tracking import admin

SLACK = {"slack": "https://chat.example.com/hook"}


@pytest.mark.parametrize("others", [{}, SLACK])
async def test_the_link_in_a_mail_asks_and_then_stops_only_that_mail(
    start, http, mongo_url, others
):
    async with Mongo({"MONGO_URL": mongo_url}) as db:
        project = await admin.create_project(db, "shop")
        rule = await admin.add_rule(db, project, {"email": "ann@example.com", **others})

        async def channels():
            (stored,) = admin.list_rules(await admin.choose_project(db, "shop"))
            return set(stored.channels) if stored.enabled else set()

        url = (await start(MONGO_URL=mongo_url)).rstrip("/")
        link = f"{url}/unsubscribe/{project.id}/{rule.id}"
        page = await (await http.get(link)).text()
        assert "ann@example.com" in page
        assert await channels() == {"email", *others}

        key = re.search(r'name="key" value="([^"]+)"', page)[1]
        assert "sends no mail" in await (await http.post(link, data={"key": key})).text()
        assert await channels() == set(others)
        assert (await http.get(f"{link}0")).status == 404
        assert (await http.get(f"{url}/project/{project.id}")).status == 200
