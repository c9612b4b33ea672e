"""Clients that check and record tasks as usual, and send none."""

from collections.abc import Mapping
from time import monotonic
from typing import Any

from warrener.client import BlockingClient, Client
from warrener.env import Env
from warrener.protocol.outgoing import Outgoing
from warrener.testing.records import SandboxError, Sent


class RecordingClient(Client):
    """`results` holds, by type, what `call` returns. An error there is raised instead."""

    def __init__(self, results: Mapping[str, Any] = {}) -> None:
        super().__init__(env=Env({"REGISTRY_URL": "memory://unused"}))
        self.sent: list[Sent] = []
        self.results = dict(results)
        self._keys: dict[str, tuple[str, float]] = {}

    async def call(self, to: Any, payload: Any, *, timeout: float | None = 600) -> Any:
        id = await self.submit(to, payload)
        type = next(each.type for each in reversed(self.sent) if each.id == id)
        if type not in self.results:
            raise SandboxError(f"no worker will answer; set client.results[{type!r}] first")
        if isinstance(result := self.results[type], Exception):
            raise result
        return result

    async def _publish(self, task: Outgoing, delay: float) -> None:
        self.sent.append(Sent.of(task.queue, task.message, delay))

    async def _publish_once(self, task: Outgoing, delay: float, key: str, window: float) -> str:
        if key not in self._keys or self._keys[key][1] <= monotonic():
            self._keys[key] = task.id, monotonic() + window
            await self._publish(task, delay)
        return self._keys[key][0]


class BlockingRecordingClient(BlockingClient):
    """A `RecordingClient` for code that expects a `BlockingClient`."""

    def __init__(self, results: Mapping[str, Any] = {}) -> None:
        super().__init__()
        recorder = RecordingClient(results)
        self.sent, self.results = recorder.sent, recorder.results
        self._make_client = lambda: recorder  # type: ignore[assignment]
