"""A run's transitions, stored in its SWF history as JSON Lines that are split over markers."""

from collections.abc import Iterable
from typing import Any

import msgspec

from warrener.errors import WarrenerError
from warrener.workflows.events import Transition

Json = dict[str, Any]

_MARKER_NAME = "warrener-journal"  # histories carry this name, so it never changes
_MARKER_LENGTH = (
    16_000  # characters, which is within SWF's limit even if each takes two UTF-16 units
)

_decode = msgspec.json.Decoder(Transition).decode_lines


def attributes(event: Json) -> Json:
    kind = event["eventType"]
    found: Json = event.get(f"{kind[0].lower()}{kind[1:]}EventAttributes", {})
    return found


def decision(kind: str, **given: Any) -> Json:
    return {"decisionType": kind, f"{kind[0].lower()}{kind[1:]}DecisionAttributes": given}


def transitions_in(history: Iterable[Json]) -> list[Transition]:
    pieces = []
    for event in history:
        if event["eventType"] == "RecordMarkerFailed":
            raise WarrenerError("SWF would not record the journal; allow swf:RecordMarker")
        if (
            event["eventType"] == "MarkerRecorded"
            and attributes(event)["markerName"] == _MARKER_NAME
        ):
            pieces.append(attributes(event)["details"])
    return _decode("".join(pieces))


def markers_for(transitions: list[Transition]) -> list[Json]:
    text = msgspec.json.Encoder().encode_lines(transitions).decode()
    pieces = (text[start : start + _MARKER_LENGTH] for start in range(0, len(text), _MARKER_LENGTH))
    return [decision("RecordMarker", markerName=_MARKER_NAME, details=piece) for piece in pieces]
