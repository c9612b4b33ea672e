"""Groups that were made by title go on, and bugs that were hidden in them come out."""

import hmac

import msgspec
import pytest
from bson import ObjectId

from tests.support.events import MIDNIGHT, PROJECT, SECRET, event
from workers.sentry.convert import payload_of

SLOW = "TimeoutError: slow"


def exception(kind, value, *functions, **more):
    frames = [
        {"filename": "shop/pay.py", "module": "shop.pay", "function": name, "in_app": True}
        for name in functions
    ]
    frames.append({"filename": "httpx/_client.py", "function": "send", "in_app": False})
    return {"type": kind, "value": value, "stacktrace": {"frames": frames}, **more}


def sent(*chain, **more):
    payload = msgspec.to_builtins(payload_of({"exception": {"values": [*chain]}, **more}, {}))
    return event() | {"payload": payload}


def old_frames(*functions):
    own = [{"file": "shop/pay.py", "function": name, "line": 1} for name in reversed(functions)]
    return [{"file": "httpx/_pool.py", "function": "connect", "line": 1}, *own]


def store_old(tracker, title, backtrace, sentry=(), by_hawk=False):
    hash = hmac.new(SECRET.encode(), f"errors/python{title}".encode(), "sha256").hexdigest()
    addons = msgspec.json.encode({"sentry": {"level": "error", **dict(sentry)}}).decode()
    payload = {"title": title, "backtrace": backtrace, "addons": addons, "catcherVersion": "1.0.1"}
    group = {"groupHash": hash, "payload": payload, "totalCount": 1, "timestamp": MIDNIGHT}
    tracker.collection("events").insert_one(group | ({} if by_hawk else {"taskKey": hash[:32]}))


def counts(tracker):
    return [(group["payload"]["title"], group["totalCount"]) for group in tracker.stored().groups]


TIMEOUT = exception("TimeoutError", "slow", "view", "charge")
HANDLED = exception("TimeoutError", "slow", "pay", "charge")
CRASH = exception("AttributeError", "no cache", "view", "pay")


async def test_the_same_bug_joins_its_old_group_and_a_hidden_one_gets_its_own(tracker):
    store_old(tracker, SLOW, old_frames("view", "charge"))
    elsewhere = exception("TimeoutError", "slow", "view", "refund")
    events = [
        sent(TIMEOUT),
        sent(TIMEOUT, CRASH),
        sent(elsewhere),
        sent(TIMEOUT, fingerprint=["a"]),
    ]
    grouper = await tracker.grouper()
    for _ in range(2):
        await tracker.store(grouper, events)
    assert counts(tracker) == [(SLOW, 3), ("AttributeError: no cache", 2), (SLOW, 2), (SLOW, 2)]


async def test_an_old_group_that_a_chain_began_goes_on_with_that_chain(tracker):
    crash = {"type": "AttributeError", "value": "no cache", "backtrace": old_frames("view", "pay")}
    chain = [{"type": "TimeoutError", "value": "slow"}, crash]
    store_old(tracker, SLOW, old_frames("pay", "charge"), {"exceptions": chain})
    other = exception("AttributeError", "no cache", "view", "ship")
    events = [sent(HANDLED, CRASH), sent(HANDLED, other), sent(HANDLED)]
    await tracker.store(await tracker.grouper(), events)
    assert counts(tracker) == [(SLOW, 2), ("AttributeError: no cache", 1), (SLOW, 1)]


async def test_a_chain_that_hawk_stored_is_known_by_its_first_cause(tracker):
    store_old(tracker, SLOW, old_frames("pay", "charge"), by_hawk=True)
    other = exception("KeyError", "'sku'", "view")
    await tracker.store(await tracker.grouper(), [sent(HANDLED, CRASH), sent(TIMEOUT, other)])
    assert counts(tracker) == [(SLOW, 2), ("KeyError: 'sku'", 1)]


async def test_each_of_a_bugs_old_groups_keeps_its_events(tracker):
    for number in (1, 2):
        store_old(tracker, f"shipment {number} lost", None)
    events = [event(f"shipment {number} lost") for number in (3, 2, 1, 4, 2)]
    await tracker.store(await tracker.grouper(), events)
    assert [count for _, count in counts(tracker)] == [2, 3, 2]


async def test_an_event_that_the_old_worker_converted_makes_a_group_that_goes_on(tracker):
    queued = event(SLOW, backtrace=old_frames("view", "charge"), catcherVersion="1.0.1")
    queued["payload"]["addons"] = {"sentry": {"level": "error"}}
    await tracker.store(await tracker.grouper(), [queued, sent(TIMEOUT)])
    assert counts(tracker) == [(SLOW, 2)]


async def test_a_group_made_by_a_message_takes_no_exception_of_that_title(tracker):
    await tracker.store(await tracker.grouper(), [event(SLOW), sent(TIMEOUT)])
    assert [group["groupedBy"] for group in tracker.stored().groups] == ["message", "stack"]


@pytest.mark.parametrize("patterns", [[], ["^Timeout"]])
async def test_a_project_can_choose_hawks_rule(tracker, patterns):
    tracker.set_project(patterns)
    tracker.database.projects.update_one(
        {"_id": ObjectId(PROJECT)}, {"$set": {"grouping": "title"}}
    )
    store_old(tracker, SLOW, old_frames("view", "refund"))
    events = [sent(TIMEOUT), sent(HANDLED, CRASH), event("Error 1"), event("Error 2")]
    await tracker.store(await tracker.grouper(), events)
    assert counts(tracker) == [(SLOW, 3), ("Error 1", 1), ("Error 2", 1)]
    assert "hawkTitle" not in str(tracker.stored().payloads())


async def test_a_pattern_comes_before_frames_and_fingerprints(tracker):
    grouper = await tracker.grouper()
    await tracker.store(grouper, [sent(exception("TimeoutError", "late", "view", "charge"))])
    tracker.set_project(["slow"])
    await tracker.store(grouper, [sent(TIMEOUT)])
    await tracker.store(grouper, [sent(HANDLED, fingerprint=["a"]), event("too slow")])
    assert counts(tracker) == [("TimeoutError: late", 1), (SLOW, 3)]
    assert tracker.stored().groups[1]["groupedBy"] == "pattern"
