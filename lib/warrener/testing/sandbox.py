"""A private fleet for one test."""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from contextlib import ExitStack
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, cast

from warrener.client import Client
from warrener.client.session import redirect_clients
from warrener.env import Env
from warrener.protocol.message import ATTEMPT, FAILURES, new_id
from warrener.protocol.outgoing import Address, Outgoing
from warrener.testing.harness import Harness
from warrener.testing.overrides import NO_SERVER, require_server, with_overrides
from warrener.testing.records import Handled, Result, SandboxError, Sent
from warrener.worker import BaseWorker, Worker

if TYPE_CHECKING:
    from pymongo.database import Database
    from redis import Redis

P = ParamSpec("P")
R = TypeVar("R")
W = TypeVar("W", bound=BaseWorker[Any])

_MAX_RETRIES = 100  # of one task, in a run with no end time


class _BaseSandbox:
    """What the two sandboxes share."""

    def __init__(self, env: Mapping[str, str] = {}, *, timeout: float = 60) -> None:
        self.env = _isolated_env(env, f"memory://{new_id()}")
        """All its settings. It reads neither `.env` nor the environment."""
        self.timeout = timeout
        """Real seconds that one call may take."""
        self.workers: list[Worker[Any]] = []
        self.handled: list[Handled] = []
        """Every attempt in every `run`."""
        self.sent: list[Sent] = []
        """All that workers sent in every `run`."""
        self.skipped = 0.0
        """Seconds skipped so far."""
        self._to_close = ExitStack()

    def add(self, worker: type[W] | W, /, env: Mapping[str, str] = {}, **overrides: Any) -> W:
        """Put a worker in the fleet. Each keyword replaces the attribute of that name."""
        made = with_overrides(
            worker, _isolated_env({**self.env, **env}, self.env["REGISTRY_URL"]), overrides
        )
        self.workers.append(cast("Worker[Any]", made))
        return made

    @property
    def stashed(self) -> list[Handled]:
        return [each for each in self.handled if each.stashed]

    @cached_property
    def db(self) -> Database[dict[str, Any]]:
        """The workers' database, through PyMongo's blocking client."""
        from pymongo import MongoClient

        from warrener.db import DEFAULT_DATABASE

        client = MongoClient[dict[str, Any]](require_server(self.env, "MONGO_URL", "db"))
        return self._to_close.enter_context(client).get_default_database(DEFAULT_DATABASE)

    @cached_property
    def redis(self) -> Redis:
        """The workers' Redis, through a blocking client."""
        from redis import Redis

        client = Redis.from_url(require_server(self.env, "REDIS_URL", "redis"))
        self._to_close.callback(client.close)
        return client

    def close(self) -> None:
        self._to_close.close()

    def __enter__(self) -> Self:
        self._to_close.enter_context(redirect_clients(self.env))
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _find_or_add(self, worker: type[BaseWorker[Any]] | BaseWorker[Any]) -> Worker[Any]:
        if added := [each for each in self.workers if worker in (each, type(each).__base__)]:
            return added[-1]
        self.add(worker)
        return self.workers[-1]

    async def _handle(
        self,
        to: type[Worker[Any]] | Worker[Any] | Address[Any],
        payload: Any,
        *,
        id: str | None = None,
        attempt: int = 1,
        headers: Mapping[str, Any] = {},
    ) -> Result:
        """Make one attempt at one task. What it sends, and its own retry, go no further."""
        worker = self._find_or_add(to.worker if isinstance(to, Address) else to)
        if attempt > 1:
            headers = {ATTEMPT: attempt, FAILURES: attempt - 1, **headers}
        harness = Harness(f"memory://{new_id()}", self.timeout, one_task=True)
        async with harness.running([worker]):
            # Unchecked, so that a test can see what the worker makes of a bad payload.
            address = to if isinstance(to, Address) else worker.type
            task = Outgoing(address, payload, lambda *_: id or new_id(), headers)
            await harness.wait_until_idle()
            harness.sent.clear()  # by `setup`
            harness.store.put(task.queue, task.message, 0)
            await harness.wait_until_idle()
            [handled] = harness.handled
            return Result(handled.type, handled.message, handled.outcome, list(harness.sent))

    async def _submit(
        self, to: Any, payload: Any, *, delay: float = 0, id: str | None = None
    ) -> str:
        """Queue a task for the next `run`."""
        async with Client(env=self.env) as client:
            return await client.submit(to, payload, delay=delay, id=id)

    async def _run(
        self, *workers: type[BaseWorker[Any]] | BaseWorker[Any], seconds: float | None = None
    ) -> list[Handled]:
        """Run the fleet, and these workers too, skipping each wait. Returns every attempt.

        It ends when they have no task left, or when `seconds` have been skipped.
        """
        if seconds is not None and not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be a finite number, 0 or more, not {seconds!r}")
        for worker in workers:
            self._find_or_add(worker)
        if not self.workers:
            raise SandboxError("there is no worker to run; name one, or `add` one first")
        harness = Harness(self.env["REGISTRY_URL"], self.timeout)
        end = self.skipped + (math.inf if seconds is None else seconds)
        try:
            async with harness.running(self.workers):
                while (
                    wait := await harness.wait_until_idle()
                ) is not None and self.skipped + wait <= end:
                    if seconds is None:
                        _refuse_endless_retries(harness.handled)
                    self._skip(harness, wait)
        finally:
            self.handled += harness.handled
            self.sent += harness.sent
        if seconds is not None:
            self._skip(harness, end - self.skipped)
        return harness.handled

    def _skip(self, harness: Harness, seconds: float) -> None:
        harness.store.skip(seconds)
        self.skipped += seconds


class Sandbox(_BaseSandbox):
    """For `async def` tests. Workers start and stop within each call, on the test's own loop."""

    handle = _BaseSandbox._handle
    submit = _BaseSandbox._submit
    run = _BaseSandbox._run


def _blocking(
    method: Callable[Concatenate[_BaseSandbox, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[BlockingSandbox, P], R]:
    @wraps(method)
    def call(self: BlockingSandbox, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise SandboxError("in an async test, use Sandbox or the async_sandbox fixture")
        return self._runner.run(method(self, *args, **kwargs))

    return call


class BlockingSandbox(_BaseSandbox):
    """`Sandbox`'s calls without `await`."""

    handle = _blocking(_BaseSandbox._handle)
    submit = _blocking(_BaseSandbox._submit)
    run = _blocking(_BaseSandbox._run)

    @cached_property
    def _runner(self) -> asyncio.Runner:
        """One loop for all calls, since a mock may be bound to the first loop that uses it."""
        return self._to_close.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))


def _isolated_env(env: Mapping[str, str], queues: str) -> Env:
    own = {"REGISTRY_URL": queues, "SOURCE_URL": ""}
    return Env({**env, **own}, {"MONGO_URL": NO_SERVER, "REDIS_URL": NO_SERVER})


def _refuse_endless_retries(handled: list[Handled]) -> None:
    retries = Counter(each.message.id for each in handled if each.retried)
    for id, times in retries.most_common(1):
        if times >= _MAX_RETRIES:
            last = next(each for each in reversed(handled) if each.message.id == id)
            raise SandboxError(
                f"a task of {last.type} was retried {times} times, last for: {last.reason}. "
                "If that is as it should be, use run(seconds=...)"
            ) from last.error
