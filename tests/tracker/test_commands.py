"""`warrener project` and `warrener errors`, on what the real grouper stores."""

import asyncio
import json
import shlex
import sys
import time

import pymongo
import pytest
from typer.testing import CliRunner

from tests.support.environment import ROOT
from tests.support.ports import LOOPBACK, free_port
from tests.support.process import run
from tests.support.waiting import eventually
from warrener import Client, WarrenerError
from warrener.cli.app import app
from warrener.db import Mongo
from warrener.runtime.discovery import Fleet
from warrener.tracking.tokens import key_of


class Terminal:
    def __init__(self, settings):
        self.settings = settings

    def __call__(self, line):
        result = CliRunner().invoke(
            app, shlex.split(line), env=self.settings, catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, line):
        return json.loads(self(f"{line} --json"))

    def refuses(self, line, cause):
        with pytest.raises(WarrenerError, match=cause):
            self(line)

    def report(self, project, *events):
        """Have the grouper store (payload, seconds ago) pairs."""

        async def store():
            grouper = Fleet(ROOT).load_class("grouper")(env=self.settings)
            async with (
                grouper,
                Client(self.settings["REGISTRY_URL"]) as client,
                Mongo(self.settings) as db,
            ):

                async def counted():
                    return sum(
                        [row["count"] async for row in db[f"dailyEvents:{project['id']}"].find()]
                    )

                async def all_counted():
                    return await counted() == before + len(events)

                before = await counted()
                for payload, age in events:
                    event = {"projectId": project["id"], "catcherType": "errors/python"}
                    timestamp = int(time.time() - age)
                    await client.submit(
                        "grouper", event | {"payload": payload, "timestamp": timestamp}
                    )
                await eventually(all_counted)

        asyncio.run(store())


@pytest.fixture
def warrener(mongo_url, redis_url, request):
    return Terminal(
        {
            "REGISTRY_URL": f"memory://{request.node.name}",
            "MONGO_URL": mongo_url,
            "REDIS_URL": redis_url,
            "EVENT_SECRET": "a secret for tests",
            "COLLECTOR_URL": "https://example.com/errors/",
        }
    )


def test_a_project_is_made_once_and_found_by_name_by_id_or_by_being_alone(warrener):
    warrener.refuses("project show", "no project yet")
    shop = warrener.json("project create shop")
    assert shop["dsn"] == f"https://{key_of(shop['token'])}@example.com/errors/0"
    assert len(key_of(shop["token"])) == 64
    assert shop["dsn"] in warrener("project show")
    warrener.refuses("project create shop", "already")
    warrener.refuses("project create ' '", "1 to 100")

    warrener("project create blog")
    assert warrener.json("project show shop") == warrener.json(f"project show {shop['id']}") == shop
    warrener.refuses("project rule list", "choose a project with --project: 'shop', 'blog'")
    warrener.refuses("project show shpo", "There are: 'shop', 'blog'")
    warrener("project limit 600 --per hour -p blog")
    rates = [project["rate"] for project in warrener.json("project list")]
    assert rates == [None, {"events": 600, "seconds": 3600}]
    assert "600 in 3,600 s" in warrener("project list")


def test_rules_are_added_switched_and_removed_and_their_urls_stay_secret(warrener):
    warrener("project create shop")
    first = warrener.json("project rule add --email team@example.com --excluding timeout")
    warrener("project rule add --slack https://example.com/T0/s3cret --threshold 20 --per day")
    listing = warrener("project rule list")
    assert "an error is new, without 'timeout'" in listing
    assert "an error is seen 20 times per day" in listing
    assert "s3cret" not in listing + warrener("project rule list --json")

    second = warrener.json("project rule list")[1]
    warrener(f"project rule disable {second['id'][-6:]}")
    assert [rule["enabled"] for rule in warrener.json("project rule list")] == [True, False]
    warrener(f"project rule remove {first['id']}")
    warrener(f"project rule enable {second['id']}")
    assert warrener.json("project rule list") == [second]

    warrener.refuses("project rule add", "say where alerts go")
    warrener.refuses("project rule add --email nobody", "one address")
    warrener.refuses("project rule add --webhook example.com", "https://")
    warrener.refuses("project rule add --email a@example.com --per day", "needs --threshold")
    warrener.refuses("project rule remove zz", "no rule has")


def test_a_pattern_is_checked_and_then_obeyed_by_the_grouper(warrener):
    shop = warrener.json("project create shop")
    warrener.refuses("project pattern add '(oops'", "not a regular expression")
    warrener.refuses("project pattern add '.*'", "any title")
    pattern = warrener.json(r"project pattern add '^No order \d+'")
    warrener.refuses(r"project pattern add '^No order \d+'", "already")

    warrener.report(shop, ({"title": "No order 1"}, 2), ({"title": "No order 2"}, 1))
    assert [group["count"] for group in warrener.json("errors list")] == [2]
    assert pattern["id"][-6:] in warrener("project pattern list")
    warrener(f"project pattern remove {pattern['id'][-6:]}")
    assert warrener.json("project pattern list") == []


def test_retention_environments_terms_and_deletion_have_commands(warrener):
    assert "kept for 90 days" in warrener("project create shop")
    shop = warrener.json("project show")
    warrener.refuses("project retention 0", "from 1, or `forever`")
    for days, stored in (("7", 7), ("forever", 0)):
        warrener(f"project retention {days}")
        assert warrener.json("project list")[0]["retentionDays"] == stored
    rule = warrener.json("project rule add --email a@example.com --environment production")
    assert rule["environments"] == ["production"]

    events = [({"title": "A", "release": "1", "user": {"id": id}}, 0) for id in ("ann", "bob")]
    warrener.report(shop, *events)
    id = warrener.json("errors list")[0]["id"]
    assert "from the next release" in warrener(f"errors resolve {id} --next-release")
    assert "UTC, or until it has occurred 7" in warrener(f"errors ignore {id} --until 2h --count 5")
    warrener.refuses(f"errors ignore {id} --until soon", "not a time")

    assert warrener("project delete-user ann --yes") == "Deleted 1 event.\n"
    assert warrener.json(f"errors show {id} --first")["payload"]["user"] == {"id": "bob"}
    warrener(f"errors delete {id} --yes")
    assert warrener.json("errors list --status all") == []
    warrener("project delete shop --yes")
    assert warrener.json("project list") == []


def test_errors_are_listed_latest_first_and_a_resolved_one_can_regress(warrener):
    def listed(options=""):
        return [(g["title"], g["status"]) for g in warrener.json(f"errors list {options}")]

    shop, blog = warrener.json("project create shop"), warrener.json("project create blog")
    old, bad = {"title": "Old"}, {"title": "Bad"}
    warrener.report(shop, (old, 200_000), (bad, 100_000), (old, 50))
    warrener.report(blog, (bad, 500))
    assert [(g["project"], g["count"]) for g in warrener.json("errors list")] == [
        *(("shop", 2), ("blog", 1), ("shop", 1))
    ]
    assert listed("OL") == listed("--limit 1") == [("Old", "open")]
    assert "raise --limit" in warrener("errors list --limit 1")

    old_id, bad_id = (g["groupHash"][:8] for g in warrener.json("errors list -p shop"))
    warrener.refuses(f"errors ignore {bad_id}", "choose with --project")
    warrener.refuses(f"errors resolve {old_id} 0000000000", "no error has")
    assert listed("--status resolved") == []
    assert warrener(f"errors resolve {old_id}") == f"Resolved {old_id}: Old\n"
    warrener(f"errors ignore {bad_id} -p shop")
    assert listed("-p shop") == []
    assert listed("-p shop --status all") == [("Old", "resolved"), ("Bad", "ignored")]

    warrener.report(shop, (old, -5), (bad, -5))
    assert listed("-p shop") == [("Old", "regressed")]
    warrener(f"errors resolve {old_id}")
    warrener(f"errors reopen {bad_id} -p shop")
    assert listed("-p shop") == [("Bad", "open")]


def test_a_search_finds_each_word_anywhere_in_a_title(warrener):
    def found(words):
        return {group["title"] for group in warrener.json(f"errors list '{words}'")}

    titles = ["Order 5 not found", "ReadTimeoutError: slow", "a timeout", "Заказ (потерян)"]
    warrener.report(warrener.json("project create shop"), *(({"title": t}, 1) for t in titles))
    assert found("Order found") == found("FOUND  ord") == {titles[0]}
    assert found("timeout") == {titles[1], titles[2]}
    assert found("заказ (п") == {titles[3]}
    assert found("Order timeout") == set()


def test_errors_are_filtered_and_counted_by_their_labels(warrener):
    def listed(options):
        return [group["title"] for group in warrener.json(f"errors list {options}")]

    def counted(options):
        return [tuple(row.values()) for row in warrener.json(f"errors count {options}")]

    def sent(title, environment, release, user, **more):
        known = {"environment": environment, "release": release, "user": {"id": user}}
        return {"title": title, **known, **more}

    events = [
        sent("Bad 1", "staging", "1", "ann", tags={"shop": "a=b"}),
        sent("Bad 2", "production", "1", "bob", tags=[["shop", "c"]]),
        sent("Bad 3", "production", "2", "bob"),
        sent("Slow", "production", "2", "ann", level="warning"),
    ]
    shop = warrener.json("project create shop")
    warrener.report(shop, *zip(events, (9, 8, 7, 6), strict=True))
    assert listed("--environment production") == listed("--user ann") == ["Slow", "Bad 1"]
    assert listed("--environment staging") == listed("--tag shop=a=b") == ["Bad 1"]
    assert listed("--level warning") == listed("--user ann --release 2") == ["Slow"]
    assert listed("bad --release 2") == ["Bad 1"]
    assert listed("--environment staging --release 2") == listed("--tag shop=") == []

    id = warrener.json("errors list bad")[0]["id"]
    assert counted("environment") == [("production", 3, 2), ("staging", 1, 1)]
    assert counted("tag:shop") == [("a=b", 1, 1), ("c", 1, 1)]
    assert counted(f"user --error {id} --release 1") == [("ann", 1, 1), ("bob", 1, 1)]
    assert "production" in warrener("errors count environment")
    for options, title in (("--release 1", "Bad 2"), ("--user ann", "Bad 1")):
        assert warrener.json(f"errors show {id} {options}")["payload"]["title"] == title
    assert warrener.json(f"errors show {id} --first --user bob")["payload"]["title"] == "Bad 2"
    assert "the message, without its values" in warrener(f"errors show {id}")

    warrener.refuses(f"errors show {id} --level info", "no occurrence")
    warrener.refuses("errors count colour", "tag:NAME")
    warrener.refuses("errors list --tag shop", "NAME=VALUE")
    warrener.refuses("errors list --event-id 12", "32 hex digits")


def test_a_project_can_group_by_title_and_go_back(warrener):
    shop = warrener.json("project create shop")
    warrener("project grouping title")
    assert warrener.json("project list")[0]["grouping"] == "title"
    warrener.report(shop, ({"title": "Lost 1"}, 9), ({"title": "Lost 2"}, 8))
    warrener("project grouping default")
    warrener.report(shop, *(({"title": f"Lost {n}"}, 7 - n) for n in (2, 3, 4)))
    listed = [(g["title"], g["count"], g["groupedBy"]) for g in warrener.json("errors list")]
    assert listed == [("Lost 3", 2, "message"), ("Lost 2", 2, "title"), ("Lost 1", 1, "title")]


def test_show_gives_the_latest_occurrence_and_its_text_stays_text(warrener):
    text = "[bold]x\x1b[2J\x9b\u202e\r\nnext :smile:"
    frame = {"file": text, "line": 3, "function": text, "arguments": [text]}
    payload = {
        "title": text,
        "backtrace": [frame | {"sourceCode": [{"line": 3, "content": text}]}, "odd", {}],
        "breadcrumbs": [{"message": text}, text],
        "context": {text: text},
        "user": {"id": text},
    }
    shop = warrener.json("project create shop")
    warrener.report(shop, (payload | {"release": "1.0"}, 9), (payload | {"release": "2.0"}, 1))
    (group,) = warrener.json("errors list")
    assert warrener.json(f"errors show {group['id']}")["payload"]["release"] == "2.0"
    assert warrener.json(f"errors show {group['id']} --first")["payload"]["release"] == "1.0"

    for line in ("errors list", f"errors show {group['id']}", f"errors resolve {group['id']}"):
        output = warrener(line)
        assert r"[bold]x\x1b[2J\x9b\u202e\r\nnext :smile:" in output
        assert output.replace("\n", "").isprintable()


def test_an_unreachable_database_is_one_message_without_its_password(fleet):
    url = f"mongodb://me:s3cret@{LOOPBACK}:{free_port()}/db?serverSelectionTimeoutMS=100"
    done = fleet.command("errors", "list", MONGO_URL=url)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot reach MongoDB" in done.stderr
    assert "s3cret" not in done.stderr


@pytest.mark.parametrize("line", ["collector", "project pattern list"])
def test_a_missing_extra_is_one_message(line):
    hiding = "import sys; sys.modules.update(aiohttp=None, regex=None); import warrener.__main__"
    done = run([sys.executable, "-c", hiding, *line.split()])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "`tracker` extra, run: pip install" in done.stderr


def test_a_token_is_shown_once_stored_hashed_and_revoked(warrener, mongo_url):
    shop = warrener.json("project create shop")
    made = warrener.json("token create build --role uploader --project shop")
    warrener("token create ann --role viewer")
    warrener.refuses("token create ann --role operator", "named 'ann' already")
    warrener.refuses("token create bob --role viewer --project nope", "no project is named")
    listed = warrener.json("token list")
    assert [(t["name"], t["role"], t["projectId"]) for t in listed] == [
        ("ann", "viewer", None),
        ("build", "uploader", shop["id"]),
    ]
    with pymongo.MongoClient(mongo_url) as client:
        db = client.get_default_database()
        assert made["token"] not in f"{listed} {list(db.accessTokens.find())}"
        warrener("project uploads --hawk-token")
        assert db.projects.find_one()["uploadsNeedUploaderToken"] is False
    warrener("token revoke build")
    warrener.refuses("token revoke build", "no token is named")
    assert [token["name"] for token in warrener.json("token list")] == ["ann"]
