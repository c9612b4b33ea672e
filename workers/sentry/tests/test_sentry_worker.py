import json

import pytest

from tests.support.waiting import eventually
from warrener.protocol.message import REASON
from workers.default import DefaultWorker
from workers.grouper import GrouperWorker
from workers.javascript import JavaScriptWorker
from workers.sentry import SentryWorker
from workers.sentry.tests.harness import (
    PROJECT,
    SAMPLES,
    Harness,
    envelope_of,
    needs_samples,
    received,
)

QUEUE = "external/sentry"
EVENT_ID = "9ec79c33-ec99-42ab-8353-589fcb2e04dc"


async def test_an_envelope_sent_to_the_errors_exchange_becomes_an_event(amqp_url):
    async with Harness(amqp_url) as harness, SentryWorker(harness.env), DefaultWorker(harness.env):
        envelope = envelope_of({"message": "hi"})
        await harness.send_as_collector(QUEUE, received(envelope))
        event = await harness.take_json("grouper")
    assert event.pop("payload")["title"] == "hi"
    assert event == {"projectId": PROJECT, "catcherType": "errors/default", "timestamp": 1800000000}


@pytest.mark.parametrize(
    "header",
    [{}, {"sent_at": "2027-09-01T00:00:00Z"}, {"sent_at": "2001-01-01T00:00:00Z"}],
    ids=str,
)
async def test_whatever_the_clients_clock_says_the_time_is_that_of_arrival(header):
    async with Harness() as harness, SentryWorker(harness.env):
        await harness.send(QUEUE, received(envelope_of({"message": "hi"}, **header)))
        assert (await harness.take_json("errors/default"))["timestamp"] == 1_800_000_000


async def test_an_event_of_five_megabytes_is_passed_on():
    async with Harness() as harness, SentryWorker(harness.env):
        await harness.send(
            QUEUE, received(envelope_of({"message": "hi", "extra": "x" * 5_000_000}))
        )
        assert (await harness.take_json("errors/default"))["payload"]["title"] == "hi"


async def test_events_without_an_id_of_their_own_stay_distinct():
    async with Harness() as harness, SentryWorker(harness.env):
        await harness.send(QUEUE, received(envelope_of({}, {}, event_id=EVENT_ID)))
        for _ in range(2):
            await harness.send(QUEUE, received(envelope_of({"event_id": "0" * 32})))
        assert len({message.id for message in await harness.take("errors/default", 4)}) == 4


async def test_a_damaged_item_is_stashed_and_costs_no_earlier_event(capfd):
    envelope = envelope_of({"message": "hi"}) + b'\n{"length":500}\nhunter2'
    message = received(envelope)
    async with Harness() as harness, SentryWorker(harness.env):
        await harness.send(QUEUE, message)
        [stashed] = await harness.take(f"stash/{QUEUE}")
        assert await harness.count("errors/default") == 1
    assert "length of item 2" in stashed.headers[REASON]
    assert stashed.attempt == 1
    shown = f"{stashed.headers} {capfd.readouterr()}"
    assert "hunter2" not in shown and message["payload"]["envelope"] not in shown


@needs_samples
async def test_every_sample_reaches_the_grouper_or_holds_no_event(mongo_url):
    folder = SAMPLES / "sentry"
    envelopes = [path.read_bytes() for path in folder.glob("envelopes/*/*")]
    envelopes += [envelope_of(json.loads(path.read_bytes())) for path in folder.glob("events/*/*")]
    async with Harness(MONGO_URL=mongo_url, SOURCE_MAP_WAIT="0") as harness:  # none has a map
        async with (
            SentryWorker(harness.env),
            DefaultWorker(harness.env),
            JavaScriptWorker(harness.env),
        ):
            for envelope in envelopes:
                await harness.send(QUEUE, received(envelope))
            await harness.take("grouper", 47 + 8)
        for queue in (QUEUE, "errors/default", "errors/javascript"):
            assert await harness.count(f"stash/{queue}") == 0
        assert await harness.count("grouper") == 0


async def test_a_resend_counts_once(mongo_url):
    async with (
        Harness(MONGO_URL=mongo_url, EVENT_SECRET="secret") as harness,
        SentryWorker(harness.env),
        DefaultWorker(harness.env),
        JavaScriptWorker(harness.env),
        GrouperWorker(harness.env) as grouper,
    ):
        events = grouper.db[f"events:{PROJECT}"]

        async def send(title, sdk, event_id, sent_at):
            event = {"message": title, "sdk": {"name": sdk}, "event_id": event_id}
            await harness.send(QUEUE, received(envelope_of(event, sent_at=sent_at)))
            await eventually(lambda: events.find_one({"payload.title": title}))

        for sdk, event_id in (("python", EVENT_ID), ("browser", "a" * 32)):
            await send(sdk, sdk, event_id, "2026-01-01T23:59:59Z")
            await send(sdk, sdk, event_id.replace("-", "").upper(), "2026-01-02T00:00:09Z")
            await send(f"after {sdk}", sdk, None, None)
        assert [group["totalCount"] async for group in events.find()] == [1, 1, 1, 1]


async def test_an_event_that_a_map_could_serve_goes_to_the_javascript_worker():
    def event(file, **more):
        frames = [{"filename": file, "lineno": 1, "colno": 2}]
        return {"exception": [{"type": "E", "stacktrace": {"frames": frames}}], **more}

    image = {"type": "sourcemap", "code_file": "/app", "debug_id": EVENT_ID}
    async with Harness() as harness, SentryWorker(harness.env):
        for sent, queue, debug_id in [
            (event("/app", debug_meta={"images": [image]}), "errors/javascript", EVENT_ID),
            (event("/app", release="1", platform="node"), "errors/javascript", None),
            (event("/app.mjs?v=1", release="1"), "errors/javascript", None),
            (event("/app.js", platform="node"), "errors/default", None),
            (event("/App.cs", release="1", platform="csharp"), "errors/default", None),
        ]:
            await harness.send(QUEUE, received(envelope_of(sent)))
            forwarded = await harness.take_json(queue)
            assert forwarded["catcherType"] == "errors/default"
            assert forwarded["payload"]["backtrace"][0].get("debugId") == debug_id
