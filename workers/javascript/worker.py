import asyncio
from typing import Any

import msgspec

from warrener.protocol import payloads
from warrener.tracking.cleanup import as_text
from warrener.tracking.event_worker import EventWorker
from warrener.tracking.events import Event

from .mapper import FrameMapper
from .user_agents import UserAgents

_decode: payloads.Decoder[dict[str, Any]] = payloads.Decoder(dict[str, Any])


class JavaScriptWorker(EventWorker):
    """Maps minified frames back to their sources, and names the browser."""

    type = "errors/javascript"

    async def setup(self) -> None:
        megabytes = self.env.integer("SOURCE_MAP_CACHE_MB", 256, minimum=1)
        self._mapper = FrameMapper(lambda: self.db, self.logger, megabytes * 2**20)
        self._user_agents = await asyncio.to_thread(UserAgents)

    async def prepare(self, event: Event[msgspec.Raw]) -> Event[Any]:
        payload = _decode(bytes(event.payload))
        release, backtrace = payload.get("release"), payload.get("backtrace")
        if release is not None and isinstance(backtrace, list):
            await self._mapper.restore(event.project_id.lower(), as_text(release), backtrace)
        addons = payload.get("addons")
        if isinstance(addons, dict) and isinstance(user_agent := addons.get("userAgent"), str):
            addons["beautifiedUserAgent"] = self._user_agents.describe(user_agent)
        # Events from Node have always had the default type, which is part of their group hash.
        catcher_type = "errors/default" if event.catcher_type == "errors/default" else self.type
        return Event(event.project_id, catcher_type, payload, event.timestamp)
