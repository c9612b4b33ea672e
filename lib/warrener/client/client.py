"""The asynchronous client."""

import asyncio
import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from warrener.client.deduplication import send_once
from warrener.client.session import Session, Sessions, redirects
from warrener.env import Env
from warrener.errors import BrokerError, InvalidTaskError, QueueFullError, WarrenerError
from warrener.protocol.message import REPLY_TO, check_delay, check_id, new_id
from warrener.protocol.outgoing import Outgoing
from warrener.protocol.replies import read_reply
from warrener.stores.outages import is_outage
from warrener.transports import Transport
from warrener.worker import Target

T = TypeVar("T")

_MAX_IN_FLIGHT = 500
_MAX_BYTES_IN_FLIGHT = 32 * 2**20  # More would time out while waiting to be written.


class Client:
    """Reads the same settings as the workers in the current directory. Connects when first used.

    `timeout` is how many seconds it waits for the broker to confirm a task.
    """

    def __init__(self, url: str | None = None, *, env: Env | None = None, timeout: float = 30):
        is_given = bool(url) or env is not None
        env = Env.load(Path.cwd()) if env is None else env
        self._env = Env({**env, "REGISTRY_URL": url}) if url else env
        # Queues in memory that were asked for by name are a test's own, so a sandbox leaves them.
        self._follows_redirects = not (is_given and self._env["REGISTRY_URL"].startswith("memory:"))
        self._timeout = timeout
        self._sessions = Sessions(self._env)

    @property
    def env(self) -> Env:
        return redirects[-1] if redirects and self._follows_redirects else self._env

    @property
    def transport(self) -> Transport:
        return self._session().transport

    async def submit(
        self,
        to: Target[T],
        payload: T,
        *,
        delay: float = 0,
        id: str | None = None,
        key: str | None = None,
        window: float = 3600,
    ) -> str:
        """Return the task's id once the broker has confirmed it.

        With `key`, a repeat within `window` seconds sends nothing and returns the first task's
        id. That needs Redis.
        """
        task = await _prepare(to, payload, id)
        check_delay(delay)
        if key is None:
            await self._publish(task, delay)
            return task.id
        if not 0 < window < math.inf:
            raise InvalidTaskError(f"a window is a number of seconds above 0, not {window!r}")
        return await self._publish_once(task, delay, f"{task.queue}\0{key}", window)

    @overload
    async def submit_all(
        self, to: Target[T], payloads: Iterable[T], *, delay: float = 0
    ) -> list[str | WarrenerError]: ...

    @overload
    async def submit_all(
        self, to: Iterable[tuple[Target[Any], Any]], *, delay: float = 0
    ) -> list[str | WarrenerError]: ...

    async def submit_all(
        self, to: Any, payloads: Iterable[Any] | None = None, *, delay: float = 0
    ) -> list[str | WarrenerError]:
        """Submit many payloads to one target, or many pairs of target and payload.

        If any is invalid, this raises and none is sent. Otherwise it returns, in their order,
        each one's id or the error that kept it from being confirmed.
        """
        check_delay(delay)
        tasks = []
        for target, payload in to if payloads is None else ((to, each) for each in payloads):
            try:
                tasks.append(await _prepare(target, payload))
            except InvalidTaskError as error:
                raise InvalidTaskError(f"nothing was sent. Item {len(tasks)}: {error}") from error
        results: list[str | WarrenerError] = [task.id for task in tasks]
        # Send each queue's first task alone. Others could overtake it while the queue is declared.
        firsts = {task.queue: position for position, task in reversed(list(enumerate(tasks)))}
        rest = [position for position, task in enumerate(tasks) if firsts[task.queue] != position]
        outage: BrokerError | None = None

        async def keep_publishing(unsent: Iterator[int]) -> None:
            nonlocal outage
            for position in unsent:
                if outage is not None:  # Do not wait out the timeout again for each task.
                    results[position] = outage
                    continue
                try:
                    await self._publish(tasks[position], delay)
                except WarrenerError as error:
                    results[position] = error
                    if isinstance(error, BrokerError) and not isinstance(error, QueueFullError):
                        outage = error

        size = sum(len(task.message.body) for task in tasks)
        in_flight = min(_MAX_IN_FLIGHT, 1 + _MAX_BYTES_IN_FLIGHT * len(tasks) // max(size, 1))
        for positions in (list(firsts.values()), rest):
            unsent = iter(positions)
            await asyncio.gather(*(keep_publishing(unsent) for _ in positions[:in_flight]))
        return results

    async def call(self, to: Target[T], payload: T, *, timeout: float | None = 600) -> Any:
        """Submit a task and return what its handler returns, through any retries.

        Raises `TaskFailedError` if it is stashed. After a `TimeoutError` it still runs.
        """
        replies = self._session().replies
        task = await _prepare(to, payload, headers={REPLY_TO: replies.queue})
        async with asyncio.timeout(timeout):
            try:
                async with asyncio.timeout(self._timeout):
                    await replies.open()
            except TimeoutError:
                raise BrokerError(f"the broker did not answer in {self._timeout:g} s") from None
            with replies.expecting(task.id) as reply:
                await self._publish(task, 0)
                return read_reply(await reply).result()

    async def close(self) -> None:
        await self._sessions.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    def _session(self) -> Session:
        return self._sessions.get(self.env)

    async def _publish(self, task: Outgoing, delay: float) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                await task.publish(self.transport, delay)
        except TimeoutError:
            raise BrokerError(
                f"the broker did not confirm the task in {self._timeout:g} s; it may yet arrive"
            ) from None

    async def _publish_once(self, task: Outgoing, delay: float, key: str, window: float) -> str:
        publish = partial(self._publish, task, delay)
        redis = self._session().resources.redis()
        try:
            # Waiting for another sender of the key counts too, or each would add its own timeout.
            async with asyncio.timeout(self._timeout):
                return await send_once(redis, key, window, task.id, publish)
        except TimeoutError:
            raise BrokerError(
                f"the broker, or Redis for its `key`, did not confirm the task in "
                f"{self._timeout:g} s; it may yet arrive"
            ) from None
        except Exception as error:
            if is_outage(error):
                raise BrokerError(
                    f"`key` needs Redis (REDIS_URL), which failed: {error}"
                ) from error
            raise


async def _prepare(
    to: Target[Any], payload: Any, id: str | None = None, headers: dict[str, Any] | None = None
) -> Outgoing:
    task = Outgoing(to, payload, lambda *_: new_id() if id is None else check_id(id), headers or {})
    await task.check()
    return task
