import html
import json
import time

import pytest
from bson import ObjectId

from warrener.db import Mongo
from warrener.tracking.admin import browse
from warrener.tracking.admin.filters import EVERYTHING, Filter
from warrener.tracking.admin.groups import NEEDING_ATTENTION, choose_group, stored_in
from warrener.tracking.admin.projects import create_project
from warrener.tracking.projects import Project
from warrener.tracking.sentry import task_id_of
from warrener.tracking.storage import DAY, day_of, task_key

GROUPS = 90


@pytest.fixture
async def titles(mongo_url, monkeypatch):
    """Gives every title of a list, page after page. Each group was seen today and yesterday."""
    monkeypatch.setattr(browse, "_SCAN_SIZES", (10, 30))
    monkeypatch.setattr(browse, "PAGE", 8)
    monkeypatch.setattr(browse, "_MAX_MATCHES", 20)
    today = day_of(time.time())
    async with Mongo({"MONGO_URL": mongo_url}) as db:
        project = await create_project(db, "shop")
        stored = stored_in(db, project.id)
        await stored.events.insert_many(
            {"groupHash": f"{n}", "payload": {"title": f"Error word{n}x"}, "timestamp": 1}
            | {"labels": [f"release={n % 3}", f"user={n}"]}
            | ({"marks": {"ignored": 1}} if n % 5 == 0 else {})
            for n in range(GROUPS)
        )
        await stored.daily.insert_many(
            {
                "_id": ObjectId(f"{day:012x}{n:012x}"),
                "groupHash": f"{n}",
                "groupingTimestamp": day,
                "lastRepetitionTime": day + n // 7,  # many are tied
                "count": 1,
            }
            for n in range(GROUPS)
            for day in (today - DAY, today)
        )

        async def titles(statuses, search="", where=EVERYTHING):
            found, after = [], None
            while True:
                page = await browse.browse_groups(db, project, statuses, search, after, where)
                found += [each.group.title for each in page.groups]
                if (after := page.next) is None:
                    return found

        yield titles


async def test_pages_hold_each_match_once_and_the_latest_first(titles):
    def named(*numbers):
        return [f"Error word{n}x" for n in numbers]

    unmarked = named(*(n for n in reversed(range(GROUPS)) if n % 5))
    assert await titles(NEEDING_ATTENTION) == unmarked
    assert await titles(NEEDING_ATTENTION, "error") == unmarked
    assert await titles(["ignored"]) == named(*reversed(range(0, GROUPS, 5)))
    assert await titles(["ignored"], "word5x") == named(5)
    assert await titles(NEEDING_ATTENTION, "WORD2X") == named(2)
    assert await titles(NEEDING_ATTENTION, "rd1x") == named(1)
    assert await titles(NEEDING_ATTENTION, "error word2x") == named(2)
    assert await titles(NEEDING_ATTENTION, ".*") == []
    common = Filter(release="1")
    assert await titles(["ignored"], where=common) == named(85, 70, 55, 40, 25, 10)
    assert await titles(NEEDING_ATTENTION, "word8", common) == named(88, 82)
    assert await titles(NEEDING_ATTENTION, "error", Filter(user="7")) == named(7)


async def test_a_group_is_found_among_many_projects_and_lists_who_met_it(mongo_url):
    projects, today = [Project(str(ObjectId())) for _ in range(40)], day_of(time.time())
    async with Mongo({"MONGO_URL": mongo_url}) as db:
        stored, key = stored_in(db, projects[-1].id), {"groupHash": "abcd"}
        payload = {"title": "x", "user": {"id": "ann"}, "backtrace": [{"line": 1}]}
        delta = {"backtrace": {"_t": "a", "0": {"line": [None, 2]}}, "user": {"id": [None, "bob"]}}
        await stored.events.insert_one(key | {"payload": payload})
        await stored.daily.insert_one(key | {"groupingTimestamp": today})
        await stored.repetitions.insert_one(key | {"delta": json.dumps(delta)})
        group = await choose_group(db, projects, "abcd")
        assert await browse.list_groups(db, projects) == [group]
        (occurrence,) = await browse.list_occurrences(db, group, None, 10)
        assert occurrence.payload == {"title": "x", "user": {"id": "bob"}, "release": None}


async def test_a_trend_holds_the_last_days_and_a_dormant_group_keeps_its_place(mongo_url):
    today, days_ago = day_of(time.time()), {"busy": (2, 3, 50), "dormant": (40, 60)}
    async with Mongo({"MONGO_URL": mongo_url}) as db:
        project = await create_project(db, "shop")
        stored = stored_in(db, project.id)
        await stored.events.insert_many({"groupHash": hash, "timestamp": 1} for hash in days_ago)
        await stored.daily.insert_many(
            {"groupHash": hash, "groupingTimestamp": day, "lastRepetitionTime": day, "count": 1}
            for hash, own in days_ago.items()
            for day in (today - ago * DAY for ago in own)
        )
        listed = (await browse.browse_groups(db, project, NEEDING_ATTENTION)).groups
        assert [(sum(each.trend), each.group.last_seen) for each in listed] == [
            (2, today - 2 * DAY),
            (0, today - 40 * DAY),
        ]
        assert sum(await browse.read_trend(db, listed[1].group, 45)) == 1


async def test_an_errors_page_says_what_it_was_grouped_by_and_opens_by_event_id(
    mongo_url, start, http
):
    event_id, key = "a" * 32, {"groupHash": "abcd", "timestamp": 1}
    async with Mongo({"MONGO_URL": mongo_url}) as db:
        project = await create_project(db, "shop")
        stored, task = stored_in(db, project.id), task_key(task_id_of(project.id, event_id))
        await stored.events.insert_one(key | {"payload": {"title": "x"}, "groupedBy": "template"})
        delta = json.dumps({"title": [None, "The chosen one"]})
        await stored.repetitions.insert_one(key | {"delta": delta, "taskKey": task})
    url = await start(MONGO_URL=mongo_url)
    async with http.get(f"{url}/errors/{project.id}/{event_id}") as response:
        page = html.unescape(await response.text())
    assert "<h1>The chosen one</h1>" in page
    assert "Grouped by the log record's template" in page
