"""Reading a fleet's status from the broker and the running processes."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import BrokerError, WarrenerError
from warrener.protocol import queues
from warrener.runtime.monitoring.control import Report, has_pause_marker
from warrener.runtime.scheduler import last_tick_key
from warrener.status.declared import DeclaredWorker, declared_workers
from warrener.status.model import FleetStatus, ScheduleStatus, WorkerStatus
from warrener.status.pausing import require_observable
from warrener.status.ping import Ping
from warrener.stores.resources import Resources
from warrener.transports import open_transport

_DISCOVERY_WAIT = 0.1  # seconds that the first read waits for workers outside this fleet
_DETAIL_TIMEOUT = 3  # seconds for a ping, or for a store that only adds detail
_BROKER_TIMEOUT = 15


class StatusReader(AbstractAsyncContextManager["StatusReader"]):
    """Reports on the fleet's workers, on any others that answer a ping, and on `types`."""

    def __init__(self, root: Path, env: Env, types: Iterable[str] = ()) -> None:
        self.transport = open_transport(env)
        self._broker = require_observable(self.transport)
        self._stores = Resources(env, "status")
        self._declared, self._load_warnings = declared_workers(root)
        for type in map(queues.check_type, types):
            self._declared.setdefault(type, DeclaredWorker(type)).expected = True
        self._pings = Background()
        # The last ping that ran to its end found these consumers and replies, by type.
        self._consumers: dict[str, int] = {}
        self._replies: Counter[str] = Counter()
        self._has_pinged = False

    async def read(self) -> FleetStatus:
        warnings = list(self._load_warnings)
        try:
            async with asyncio.timeout(_BROKER_TIMEOUT):
                await self._broker.connect()
                workers = await self._ping_and_count(warnings)
        except TimeoutError:
            raise BrokerError("the broker (REGISTRY_URL) is not answering") from None
        workers = [worker for worker in workers if self._is_listed(worker)]
        await asyncio.gather(
            self._count_ordered(workers, warnings), self._find_last_runs(workers, warnings)
        )
        for worker in workers:
            worker.summarize()
        return FleetStatus(workers, [*warnings])

    async def close(self) -> None:
        await self._pings.finish()
        await asyncio.gather(self.transport.close(), self._stores.close())

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def _ping_and_count(self, warnings: list[str]) -> list[WorkerStatus]:
        """Return once every expected process has replied. The ping still listens for others."""
        ping = Ping(self.transport)
        counted: dict[tuple[str, bool], WorkerStatus] = {}
        self._pings.start(self._run_ping(ping, counted, warnings))
        earliest = monotonic() + (0 if self._has_pinged else _DISCOVERY_WAIT)
        while True:
            ping.changed.clear()
            self._remember_types(ping)
            wanted = sorted((each.type, each.ordered) for each in self._declared.values())
            if uncounted := [each for each in wanted if each not in counted]:
                counts = await asyncio.gather(*(self._count(*each) for each in uncounted))
                counted.update(zip(uncounted, counts, strict=True))
            elif (wait := earliest - monotonic()) > 0:
                await asyncio.sleep(wait)
            elif ping.is_over or self._all_replied(ping, [counted[each] for each in wanted]):
                break
            else:
                await ping.changed.wait()
        workers = [counted[each] for each in wanted]
        reports = sorted(ping.reports.values(), key=lambda report: (report.host, report.pid))
        for worker in workers:
            worker.processes = [each for each in reports if each.type == worker.type]
            worker.schedule = _schedule_of(self._declared[worker.type], worker.processes)
        return workers

    async def _run_ping(
        self, ping: Ping, counted: dict[tuple[str, bool], WorkerStatus], warnings: list[str]
    ) -> None:
        failure = "Processes are not shown: the broker did not accept a ping. Check it for alarms."
        async with _optional(failure, warnings):
            await ping.run()
            self._remember_types(ping)
            self._consumers = {worker.type: worker.consumers for worker in counted.values()}
            self._replies, self._has_pinged = ping.replies(), True

    def _remember_types(self, ping: Ping) -> None:
        """Remember each type that replied, so that it is still listed after its processes die."""
        for report in ping.reports.values():
            declared = self._declared.setdefault(report.type, DeclaredWorker(report.type))
            declared.expected, declared.ordered = True, report.ordered

    def _all_replied(self, ping: Ping, workers: list[WorkerStatus]) -> bool:
        """Whether every process that is expected to reply has done so.

        A paused process replies but is not a consumer, and a Hawk worker consumes but never
        replies. So the last ping says what to expect, unless the consumer count has changed.
        """
        if not self._has_pinged and (
            any(each.paused for each in workers) or not any(each.consumers for each in workers)
        ):
            return False
        expected = self._replies.copy()
        for worker in workers:
            if worker.consumers != self._consumers.get(worker.type, 0):
                expected[worker.type] = max(expected[worker.type], worker.consumers)
        return ping.is_sent and ping.replies() >= expected

    async def _count(self, type: str, ordered: bool) -> WorkerStatus:
        worker, count = WorkerStatus(type=type), self.transport.count
        found = await self._broker.inspect(type)
        if found is None and not self._declared[type].expected:
            return worker
        worker.ready, worker.consumers = found or (0, 0)
        worker.paused = await has_pause_marker(self.transport, type)
        worker.stashed = await count(queues.stash(type))
        worker.delayed = await self._broker.count_delayed(type)
        worker.suspects = await count(queues.suspects(type))
        turns = queues.turns(type)
        if ordered:
            ready, worker.consumers = await self._broker.inspect(turns) or (0, 0)
            worker.ready += ready
            worker.delayed += await self._broker.count_delayed(turns)
            worker.suspects += await count(queues.suspects(turns))
        elif not worker.consumers and await self.transport.exists(turns):
            self._declared[type].ordered = True  # It had order_by, so it will be counted again.
        return worker

    async def _count_ordered(self, workers: list[WorkerStatus], warnings: list[str]) -> None:
        ordered = [worker for worker in workers if self._declared[worker.type].ordered]
        for worker in ordered:
            worker.in_line = None
        async with _optional("Tasks in line are not counted: MongoDB did not answer.", warnings):
            for worker in ordered:
                behind = {"queue": worker.type, "key": {"$exists": True}, "called": None}
                worker.in_line = await self._stores.db()["warrener.line"].count_documents(behind)

    async def _find_last_runs(self, workers: list[WorkerStatus], warnings: list[str]) -> None:
        async with _optional("Last runs are not shown: Redis did not answer.", warnings):
            for worker in workers:
                if worker.schedule is not None:
                    key = last_tick_key(worker.type)
                    worker.schedule.last_run = await self._stores.redis().zscore(key, "last")

    def _is_listed(self, worker: WorkerStatus) -> bool:
        in_use = worker.consumers or worker.waiting or worker.stashed or worker.paused
        return bool(in_use or self._declared[worker.type].expected)


def _schedule_of(declared: DeclaredWorker, reports: list[Report]) -> ScheduleStatus | None:
    for report in reports:
        if report.schedule is not None:
            return ScheduleStatus(report.schedule, report.next_run)
    if declared.schedule is None:
        return None
    next_run = declared.schedule.next_after(datetime.now(UTC))
    return ScheduleStatus(str(declared.schedule), next_run.timestamp())


@asynccontextmanager
async def _optional(warning: str, warnings: list[str]) -> AsyncIterator[None]:
    """Turn a failure or a timeout into a warning, since the rest of the status is still useful."""
    try:
        async with asyncio.timeout(_DETAIL_TIMEOUT):
            yield
    except WarrenerError as error:
        warnings.append(f"{warning.partition(':')[0]}: {error}")
    except Exception:
        warnings.append(warning)
