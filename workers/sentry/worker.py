import time
from typing import Any

import msgspec

from warrener import Worker
from warrener.tracking.events import ERRORS_EXCHANGE, Event, HexId
from warrener.tracking.sentry import task_id_of

from .convert import catcher_type_of, payload_of
from .envelope import Envelope
from .fields import seconds
from .javascript import JAVASCRIPT_QUEUE, add_debug_ids, may_have_maps


class EnvelopePayload(msgspec.Struct):
    envelope: bytes


class EnvelopeTask(msgspec.Struct, rename="camel"):
    """An envelope as a collector passes it on."""

    project_id: HexId
    payload: EnvelopePayload
    timestamp: Any = None


class SentryWorker(Worker[EnvelopeTask]):
    """Turns the events in a Sentry envelope into those of a Hawk catcher."""

    type = "external/sentry"
    exchange = ERRORS_EXCHANGE
    simultaneous_tasks = 256

    async def handle(self, task: EnvelopeTask) -> None:
        envelope = Envelope(task.payload.envelope)
        header = envelope.header
        # `sent_at` is this same moment by the client's clock, which may be years out.
        timestamp = int(seconds(task.timestamp) or time.time())
        header_id = header.get("event_id")
        # Each is confirmed before the next is read, so a damaged item costs no earlier event.
        for event in envelope.events():
            event["event_id"] = event.get("event_id") or header_id
            add_debug_ids(event)
            catcher_type, payload = catcher_type_of(event), payload_of(event, header)
            await self.add_task(
                JAVASCRIPT_QUEUE if may_have_maps(event, payload) else catcher_type,
                Event(task.project_id, catcher_type, payload, timestamp),
                id=task_id_of(task.project_id, event["event_id"]),
            )
            header_id = None  # it names one event only
