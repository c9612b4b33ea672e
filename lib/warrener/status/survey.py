"""Asks the broker and the running processes how a fleet is doing."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Self

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import BrokerError, WarrenerError
from warrener.protocol import queues
from warrener.runtime.monitoring.control import Report, is_paused
from warrener.runtime.scheduler import last_tick_key
from warrener.status.figures import FleetStatus, ScheduleStatus, WorkerStatus
from warrener.status.pausing import observable
from warrener.status.roll_call import RollCall
from warrener.status.roster import Declared, read_roster
from warrener.stores.resources import Resources
from warrener.transports import open_transport

_TIME_FOR_STRANGERS = 0.1  # seconds that a first survey gives to types that it does not know
_PATIENCE = 3  # seconds for a roll call, or for a store that only adds detail
_PATIENCE_WITH_BROKER = 15


class Survey:
    """Of the fleet's own workers, any that answer, and `types`. It may be taken again and again."""

    def __init__(self, root: Path, env: Env, types: Iterable[str] = ()) -> None:
        self.transport = open_transport(env)
        self._broker = observable(self.transport)
        self._stores = Resources(env, "status")
        self._roster, self._roster_warnings = read_roster(root)
        for type in map(queues.check_type, types):
            self._roster.setdefault(type, Declared(type)).expected = True
        self._listening = Background()
        self._consumers: dict[str, int] = {}
        self._answers: Counter[str] = Counter()
        """By type, the consumers and the answers at the last roll call that ran to its end."""
        self._has_called = False

    async def take(self) -> FleetStatus:
        warnings = list(self._roster_warnings)
        try:
            async with asyncio.timeout(_PATIENCE_WITH_BROKER):
                await self._broker.connect()
                workers = await self._call_and_count(warnings)
        except TimeoutError:
            raise BrokerError("the broker (REGISTRY_URL) is not answering") from None
        workers = [worker for worker in workers if self._matters(worker)]
        await asyncio.gather(
            self._count_lines(workers, warnings), self._find_last_runs(workers, warnings)
        )
        for worker in workers:
            worker.sum_up()
        return FleetStatus(workers, [*warnings])

    async def close(self) -> None:
        await self._listening.finish()
        await asyncio.gather(self.transport.close(), self._stores.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.close()

    async def _call_and_count(self, warnings: list[str]) -> list[WorkerStatus]:
        """Return once all whom we expect have answered. The roll call goes on for latecomers."""
        call = RollCall(self.transport)
        counted: dict[tuple[str, bool], WorkerStatus] = {}
        self._listening.start(self._hear_out(call, counted, warnings))
        earliest = monotonic() + (0 if self._has_called else _TIME_FOR_STRANGERS)
        while True:
            call.news.clear()
            self._enrol(call)
            wanted = sorted((each.type, each.ordered) for each in self._roster.values())
            if uncounted := [each for each in wanted if each not in counted]:
                counts = await asyncio.gather(*(self._count(*each) for each in uncounted))
                counted.update(zip(uncounted, counts, strict=True))
            elif (wait := earliest - monotonic()) > 0:
                await asyncio.sleep(wait)
            elif call.is_over or self._have_answered(call, [counted[each] for each in wanted]):
                break
            else:
                await call.news.wait()
        workers = [counted[each] for each in wanted]
        reports = sorted(call.reports.values(), key=lambda report: (report.host, report.pid))
        for worker in workers:
            worker.processes = [each for each in reports if each.type == worker.type]
            worker.schedule = _schedule_of(self._roster[worker.type], worker.processes)
        return workers

    async def _hear_out(
        self, call: RollCall, counted: dict[tuple[str, bool], WorkerStatus], warnings: list[str]
    ) -> None:
        failure = "Processes are not shown: the broker took no roll call. Has it an alarm?"
        async with _optional(failure, warnings):
            await call.run()
            self._enrol(call)
            self._consumers = {worker.type: worker.consumers for worker in counted.values()}
            self._answers, self._has_called = call.answers(), True

    def _enrol(self, call: RollCall) -> None:
        for report in call.reports.values():  # remembered, so that it is still listed if it dies
            declared = self._roster.setdefault(report.type, Declared(report.type))
            declared.expected, declared.ordered = True, report.ordered

    def _have_answered(self, call: RollCall, workers: list[WorkerStatus]) -> bool:
        """Consumers tell how many to expect, but a paused process is none and Hawk's is silent."""
        if not self._has_called and (
            any(each.paused for each in workers) or not any(each.consumers for each in workers)
        ):
            return False
        expected = self._answers.copy()
        for worker in workers:
            if worker.consumers != self._consumers.get(worker.type, 0):
                expected[worker.type] = max(expected[worker.type], worker.consumers)
        return call.is_sent and call.answers() >= expected

    async def _count(self, type: str, ordered: bool) -> WorkerStatus:
        worker, count = WorkerStatus(type=type), self.transport.count
        found = await self._broker.inspect(type)
        if found is None and not self._roster[type].expected:
            return worker
        worker.ready, worker.consumers = found or (0, 0)
        worker.paused = await is_paused(self.transport, type)
        worker.stashed = await count(queues.stash(type))
        worker.delayed = await self._broker.count_delayed(type)
        consumed = queues.turns(type) if ordered else type
        worker.suspects = await count(queues.suspects(consumed))
        if ordered:
            ready, worker.consumers = await self._broker.inspect(consumed) or (0, 0)
            worker.ready += ready
            worker.delayed += await self._broker.count_delayed(consumed)
        return worker

    async def _count_lines(self, workers: list[WorkerStatus], warnings: list[str]) -> None:
        ordered = [worker for worker in workers if self._roster[worker.type].ordered]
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

    def _matters(self, worker: WorkerStatus) -> bool:
        in_use = worker.consumers or worker.waiting or worker.stashed or worker.paused
        return bool(in_use or self._roster[worker.type].expected)


def _schedule_of(declared: Declared, reports: list[Report]) -> ScheduleStatus | None:
    for report in reports:
        if report.schedule is not None:
            return ScheduleStatus(report.schedule, report.next_run)
    if declared.schedule is None:
        return None
    next_run = declared.schedule.next_after(datetime.now(UTC))
    return ScheduleStatus(str(declared.schedule), next_run.timestamp())


@asynccontextmanager
async def _optional(warning: str, warnings: list[str]) -> AsyncIterator[None]:
    """For a part that the rest is worth having without, whichever way it fails."""
    try:
        async with asyncio.timeout(_PATIENCE):
            yield
    except WarrenerError as error:
        warnings.append(f"{warning.partition(':')[0]}: {error}")
    except Exception:
        warnings.append(warning)
