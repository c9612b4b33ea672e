"""The base of the channels that post to a URL."""

from typing import Any

from warrener.tracking.senders.http import TIMEOUT, HookClient
from warrener.tracking.senders.notice import Notice
from warrener.tracking.senders.sender import Sender


class HookSender(Sender):
    delivery_seconds = TIMEOUT

    def request(self, notice: Notice) -> dict[str, Any]:
        """The `json` or `data`, and any `headers`, as aiohttp takes them."""
        raise NotImplementedError

    async def setup(self) -> None:
        await super().setup()
        self._http = HookClient(self.env)

    async def teardown(self) -> None:
        await self._http.aclose()

    async def deliver(self, notice: Notice, recipient: str) -> None:
        await self._http.post(recipient, **self.request(notice))
