import asyncio
from typing import Any

import msgspec

from warrener.errors import Postponed
from warrener.protocol import payloads
from warrener.tracking.cleanup import as_text, objects_in
from warrener.tracking.event_worker import EventWorker
from warrener.tracking.events import Event
from warrener.tracking.releases import LONGEST_NAME

from .finder import Build
from .late_maps import LateMaps
from .mapper import FrameMapper
from .user_agents import UserAgents

_decode: payloads.Decoder[dict[str, Any]] = payloads.Decoder(dict[str, Any])


class JavaScriptWorker(EventWorker):
    """Maps minified frames back to their sources, and names the browser."""

    type = "errors/javascript"

    async def setup(self) -> None:
        megabytes = self.env.integer("SOURCE_MAP_CACHE_MB", 256, minimum=1)
        self._mapper = FrameMapper(lambda: self.db, self.logger, megabytes * 2**20)
        self._late_maps = LateMaps(self.env.number("SOURCE_MAP_WAIT", 20, minimum=0))
        self._user_agents = await asyncio.to_thread(UserAgents)

    async def prepare(self, event: Event[msgspec.Raw]) -> Event[Any]:
        payload = _decode(bytes(event.payload))
        addons = _object(payload.get("addons"))
        sentry = _object(addons.get("sentry"))
        build = Build(
            event.project_id.lower(), _name(payload.get("release")), _name(sentry.get("dist"))
        )
        owners = (
            payload,
            *objects_in(sentry.get("exceptions")),
            *objects_in(sentry.get("threads")),
        )
        expected = await self._mapper.restore(build, [each.get("backtrace") for each in owners])
        if expected and (
            delay := self._late_maps.delay(build.project_id, expected, event.timestamp)
        ):
            raise Postponed("its source maps have not been uploaded yet", delay=delay)
        if isinstance(user_agent := addons.get("userAgent"), str):
            addons["beautifiedUserAgent"] = self._user_agents.describe(user_agent)
        # Events from Node have always had the default type, which is part of their group hash.
        catcher_type = "errors/default" if event.catcher_type == "errors/default" else self.type
        return Event(event.project_id, catcher_type, payload, event.timestamp)


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _name(value: Any) -> str | None:
    """A release or a dist, if it is one that maps can be uploaded for."""
    return name if value is not None and len(name := as_text(value)) <= LONGEST_NAME else None
