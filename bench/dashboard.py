"""Each page of the dashboard with much data, against the same page with a hundredth of it."""

import asyncio
import hashlib
import itertools
import json
import statistics
import tempfile
import time
import urllib.request
from functools import partial

import aiormq
import pymongo
import uvloop
from bson import ObjectId

from bench.harness import fill
from tests.support.fleet import Fleet
from tests.support.ports import LOOPBACK, free_port
from warrener.db import Mongo
from warrener.env import Env
from warrener.protocol import message as headers
from warrener.tracking.admin.groups import stored_in
from warrener.tracking.storage import DAY, day_of, ensure_indexes
from warrener.transports import open_transport

PROJECT = ObjectId()
REQUESTS = 5
WORKER = """
    from warrener import Worker

    class Invoices(Worker):
        type = "invoices"

        async def handle(self, task): ...
"""


def run(bench):
    groups = bench.size(100_000, smoke=400)
    sites = {
        f"{size:,} groups": partial(_time_pages, _serve(bench, size))
        for size in (groups // 100, groups)
    }
    crowded = _serve(bench, groups // 100, projects=bench.size(1000, 3), padding=100_000)
    sites["1,000 projects, 100 KB bodies"] = partial(_time_pages, crowded)
    title = "Milliseconds per page, with 10 repetitions and 0.1 stashed tasks per group"
    small, large, _ = bench.compare(title, sites).values()
    for page in small:
        bench.target(f"{page}, large over small", large[page] / small[page], at_most=3)


def _serve(bench, groups, projects=1, padding=0):
    """Returns each page's URL, and a text that it must hold."""
    enter = bench.enter_context
    env = {
        "REGISTRY_URL": enter(bench.rabbit.isolated_url()),
        "MONGO_URL": enter(bench.mongo.isolated_url()),
    }
    with bench.console.status(f"Storing {groups:,} groups"):
        rows = [{"n": n, "message": f"SELECT {n} FROM orders"} for n in range(padding // 50)]
        _store_errors(env["MONGO_URL"], groups, projects, rows)
        uvloop.run(_prepare(env))
        stashed = (_stashed(n, rows) for n in range(groups // 10 or 1))
        fill(env["REGISTRY_URL"], "stash/invoices", stashed)
    fleet, port = enter(Fleet(enter(tempfile.TemporaryDirectory()), env)), free_port()
    fleet.add_worker("invoices", WORKER)
    fleet.start("dashboard", "--port", port).wait_for("listening")
    site = f"http://{LOOPBACK}:{port}"
    return {
        "fleet": (site, "invoices"),
        "stash": (f"{site}/stash?type=invoices", "no invoice"),
        "errors": (f"{site}/errors", "order0 "),
        "resolved": (f"{site}/errors?status=resolved", "order3 "),
        "common word": (f"{site}/errors?q=TypeError", "order0 "),
        "rare word": (f"{site}/errors?q=order{groups - 2}", f"order{groups - 2} has"),
        "both words": (f"{site}/errors?q=TypeError:+order{groups - 2}", f"order{groups - 2} has"),
        "group": (f"{site}/errors/{PROJECT}/{_hash(0)}", "first occurrence"),
    }


def _time_pages(pages):
    return {
        name: statistics.median(_milliseconds(*page) for _ in range(REQUESTS))
        for name, page in pages.items()
    }


def _milliseconds(url, expected):
    began = time.perf_counter()
    with urllib.request.urlopen(url) as answer:
        assert expected in answer.read().decode(), url
    return (time.perf_counter() - began) * 1000


def _store_errors(url, groups, projects, breadcrumbs):
    """Group 0 was seen last, and has half of all repetitions. One group in 50 is resolved."""
    now, hashes = int(time.time()), [_hash(n) for n in range(groups)]
    seen = [now - 30 * DAY * n // groups for n in range(groups)]
    events = (
        {
            "groupHash": hashes[n],
            "payload": {"title": f"TypeError: order{n} has no address", "breadcrumbs": breadcrumbs},
            "timestamp": seen[n] - 60,
            "totalCount": 6,
            "usersAffected": 3,
        }
        | ({"marks": {"resolved": seen[n] + 1}} if n % 50 == 3 else {})
        for n in range(groups)
    )
    days = (
        {"groupHash": hash, "groupingTimestamp": day_of(at), "lastRepetitionTime": at, "count": 6}
        for hash, at in zip(hashes, seen, strict=True)
    )
    repetitions = (
        {"groupHash": hashes[n], "timestamp": seen[n], "delta": None}
        for n in itertools.chain([0] * 5 * groups, *[range(groups)] * 5)
    )
    with pymongo.MongoClient(url) as client:
        database = client.get_default_database()
        others = ({"name": f"shop {n}"} for n in range(1, projects))
        database.projects.insert_many([{"_id": PROJECT, "name": "shop"}, *others])
        for kind, rows in {
            "events": events,
            "dailyEvents": days,
            "repetitions": repetitions,
        }.items():
            while chunk := list(itertools.islice(rows, 50_000)):
                database[f"{kind}:{PROJECT}"].insert_many(chunk, ordered=False)


async def _prepare(env):
    """Indexes are built quicker after the documents are in."""
    async with Mongo(env) as db:
        await asyncio.gather(*map(ensure_indexes, stored_in(db, str(PROJECT))))
    transport = open_transport(Env(env))
    await transport.declare("stash/invoices")
    await transport.close()


def _stashed(n, rows):
    why = {headers.REASON: f"no invoice {n}", headers.STASHED_AT: int(time.time() * 1000)}
    properties = aiormq.spec.Basic.Properties(message_id=str(n), headers=why, delivery_mode=2)
    return json.dumps({"invoice": n, "rows": rows}).encode(), properties


def _hash(n):
    return hashlib.sha256(b"%d" % n).hexdigest()
