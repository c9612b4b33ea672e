"""The first stage of an ordered worker. It reads the work queue, and forwards each line's head."""

import asyncio

from warrener._util.coalescing import Coalescer
from warrener.errors import SettingError
from warrener.protocol.outcome import Done, Outcome, Stash
from warrener.runtime.context import WorkerContext
from warrener.runtime.failures import is_critical
from warrener.runtime.settler import Settler
from warrener.runtime.stages.base import Stage, with_identify
from warrener.runtime.stages.ordering.keys import KeyReader
from warrener.runtime.stages.ordering.leader import Leader
from warrener.runtime.stages.ordering.lines import WINDOW, KeyLine, KeyLines
from warrener.runtime.stages.ordering.turns import TurnStage
from warrener.transports import Consumer, Delivery

_TIME_TO_RESIGN = 3  # seconds that a pause or a stop waits for it


class OrderSequencer(Stage):
    def __init__(
        self, context: WorkerContext, type: str, settler: Settler, turns: TurnStage
    ) -> None:
        if context.source is not context.transport:
            raise SettingError("a worker with order_by takes its tasks from REGISTRY_URL alone")
        self._context = context
        self._type = type
        self._settler = settler
        self._turns = turns
        self._lines = KeyLines(context.config.prefetch)
        self._forwarded: dict[Delivery, KeyLine] = {}
        self._leader = self._new_leader()
        self._consumer: Consumer | None = None
        self._consuming: asyncio.Task[None] | None = None
        self._flushes: Coalescer[Delivery, None] = Coalescer(self._flush)
        self._stopped = False
        turns.membership.on_cut_off.append(lambda: self._leader.resign())

    def offer(self, delivery: Delivery) -> None:
        """The pipeline's own consumer brings only turns, which are in order already."""
        self.forward(delivery)

    async def settle(self, delivery: Delivery, outcome: Outcome) -> None:
        self._lines.finished += 1
        if (line := self._forwarded.pop(delivery, None)) is None:
            return await self.settle_upstream(delivery, outcome)
        self._lines.room += 1
        is_final = isinstance(outcome, Done | Stash)
        if not (is_final or line.turn or self._leader.resigning) and delivery.held:
            line.turn = asyncio.Future()  # It will run again, and its line must wait for that.
            self._leader.store_soon(line)
        self._forward_ready()
        if line.turn is not None:
            await self._turns.end(await asyncio.shield(line.turn), delivery, outcome)
        elif not is_final:
            self._lines.remove(line)  # The broker will put its tasks back in their places.
        else:
            line.settling = True
            await self.settle_upstream(delivery, outcome)
            # If the next task ran before the broker had this ack, a crash would replay them both.
            await self._flushes.ask(delivery)
            self._lines.finish_head(line)
            self._forward_ready()

    async def start(self) -> None:
        for step in (self._turns.store.create_indexes, self._turns.membership.join):
            await self._context.retry_forever("prepare the order of tasks", step, is_critical)
        self._stopped = False
        if self._consuming is None or self._consuming.done():
            self._consuming = asyncio.create_task(self._consume())

    async def stop(self) -> None:
        """Let another replica lead at once, although tasks may still be running here."""
        self._stopped = True
        self._leader.resign()
        if self._consuming is not None:
            if self._consumer is None:  # It is still waiting for another replica to resign.
                self._consuming.cancel()
            await asyncio.wait([self._consuming], timeout=_TIME_TO_RESIGN)

    async def close(self) -> None:
        if self._consuming is not None and self._consuming.cancel():
            await asyncio.wait([self._consuming], timeout=_TIME_TO_RESIGN)
        await self._flushes.close()

    async def _consume(self) -> None:
        while not self._stopped:
            self._consumer = await self._turns.retry(self._wait_for_queue)
            try:
                await self._leader.run()
            finally:
                await self._consumer.close()
                self._consumer = None

    async def _wait_for_queue(self) -> Consumer:
        worker, prefetch = self._context.worker, min(self._context.config.prefetch + WINDOW, 65535)
        self._leader = self._new_leader()
        deliver = with_identify(worker, self._leader.receive)
        consume = self._context.transport.consume
        return await consume(self._type, deliver, prefetch, worker.exchange, exclusive=True)

    def _new_leader(self) -> Leader:
        keys = KeyReader(self._context, self._settler.plugins)
        return Leader(self._lines, self._turns, self._settler, keys, self._forward_ready)

    def _forward_ready(self) -> None:
        while not self._leader.resigning and (line := self._lines.start_next()):
            assert line.head is not None
            self._forwarded[line.head] = line
            line.head.redelivered = False  # Its crashes are counted in `recovery.py`.
            self.forward(line.head)

    async def _flush(self, _deliveries: list[Delivery]) -> None:
        if self._consumer is not None:
            await self._consumer.flush()
