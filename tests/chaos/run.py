"""One run: events go in slices, and a fault strikes while each slice is being worked on."""

import asyncio
import contextlib
import itertools
import json
import random
import time
from collections import Counter

import pymongo
from bson import ObjectId

from tests.chaos.harness import Harness
from tests.support.events import MIDNIGHT, PROJECT, Stored, event, expected_totals
from tests.support.waiting import eventually
from warrener import Client
from warrener.env import Env
from warrener.errors import BrokerError
from warrener.tracking.storage import DAY
from warrener.transports import open_transport

GROUPS, USERS, DAYS = 200, 500, 3
SENDERS = 200
STUCK_AFTER = 300  # seconds; well past the longest wait between retries


async def run(event_count, fault_count, seed, say):
    """Return `{check: (expected, found)}`."""
    chance, started = random.Random(seed), time.monotonic()
    events = numbered_events(event_count, chance)
    with Harness() as harness:
        harness.start()
        database = harness.enter_context(
            pymongo.MongoClient(harness.mongo_url, w=1, journal=True)
        ).chaos
        rule = {"isEnabled": True}
        database.projects.insert_one({"_id": ObjectId(PROJECT), "notifications": [rule]})

        def stored():
            harness.check_workers()
            kinds = ("events", "repetitions")
            return sum(database[f"{kind}:{PROJECT}"].count_documents({}) for kind in kinds)

        faults = harness.faults()
        names = [*itertools.islice(shuffled_rounds(faults, chance), fault_count), None]
        bounds = [event_count * part // len(names) for part in range(len(names) + 1)]
        async with Client(harness.rabbit.url) as client:
            for name, (start, end) in zip(names, itertools.pairwise(bounds), strict=True):
                sending = asyncio.create_task(send(client, events[start:end]))
                if name:
                    await until(lambda start=start: stored() > start, interval=0.1)
                    await asyncio.sleep(chance.uniform(0, 0.1))
                    say(f"{time.monotonic() - started:5.0f} s  past event {start:,}: {name}")
                    await asyncio.to_thread(faults[name])
                await asyncio.wait_for(sending, STUCK_AFTER)

        with contextlib.suppress(AssertionError):  # the table then shows what is missing
            await until(lambda: stored() >= event_count, interval=0.5)
            await until(lambda: unfinished(harness.queue_lengths()) == 0, interval=0.5)
        harness.check_workers()
        checks = compare(events, Stored(database), harness.queue_lengths(), await notices(harness))
    seconds = time.monotonic() - started
    say(f"{event_count:,} events, {fault_count} faults, seed {seed}, {seconds:.0f} s")
    return checks


def numbered_events(count, chance):
    weights = [1 / rank for rank in range(1, GROUPS + 1)]
    return [
        event(
            f"KeyError: {group}",
            backtrace=[{"file": "shop.py", "function": f"step{group}"}],
            user=f"user-{chance.randrange(USERS)}",
            timestamp=MIDNIGHT + chance.randrange(DAYS * DAY),
            context={"number": number},
        )
        for number, group in enumerate(chance.choices(range(GROUPS), weights, k=count))
    ]


def shuffled_rounds(names, chance):
    """Every kind of fault comes once before any comes again."""
    while True:
        yield from chance.sample(list(names), len(names))


async def until(condition, interval):
    await eventually(lambda: asyncio.to_thread(condition), STUCK_AFTER, interval)


async def send(client, events):
    """As a careful producer does: again, with the same id, until the broker confirms."""

    async def sender(remaining):
        for each in remaining:
            while True:
                with contextlib.suppress(BrokerError):
                    await client.submit("errors/default", each, id=f"event-{number_of(each)}")
                    break
                await asyncio.sleep(0.5)

    shared = iter(events)
    await asyncio.gather(*(sender(shared) for _ in range(SENDERS)))


def number_of(sent):
    return sent["payload"]["context"]["number"]


def unfinished(lengths):
    ends = ("stash/", "notifier")
    return sum(length for name, length in lengths.items() if not name.startswith(ends))


async def notices(harness):
    """What a notifier would act on: each id once."""
    transport, by_id = open_transport(Env({"REGISTRY_URL": harness.rabbit.url})), {}
    await transport.declare("notifier")
    async with transport.read("notifier") as reader:
        while delivery := await reader.take():
            by_id[delivery.message.id] = json.loads(delivery.message.body)["event"]
    await transport.close()
    return list(by_id.values())


def compare(events, stored, lengths, notices):
    expected, found, payloads = expected_totals(events), stored.totals(), stored.payloads()
    groups = [key for key in expected if key[1] is None]
    rows = [key for key in expected if key[1] is not None]
    copies = Counter(payload["context"]["number"] for payload in payloads)
    intact = sum(each == events[each["context"]["number"]]["payload"] for each in payloads)

    def exact(keys, column):
        return len(keys), sum(k in found and found[k][column] == expected[k][column] for k in keys)

    return {
        "events stored exactly once": (len(events), list(copies.values()).count(1)),
        "payloads rebuilt intact": (len(events), intact),
        "groups": (len(groups), len(stored.groups)),
        "repetitions": (len(events) - len(groups), len(stored.repetitions)),
        "daily rows": (len(rows), len(stored.daily)),
        "groups with exact totalCount": exact(groups, 0),
        "groups with exact usersAffected": exact(groups, 1),
        "daily rows with exact count": exact(rows, 0),
        "daily rows with exact affectedUsers": exact(rows, 1),
        "events in notices": (len(events), sum(notice["count"] for notice in notices)),
        "first-seen notices": (len(groups), sum(notice["isNew"] for notice in notices)),
        "stashed": (0, sum(n for name, n in lengths.items() if name.startswith("stash/"))),
        "still queued": (0, unfinished(lengths)),
    }
