"""The leader's work that needs MongoDB: taking over, storing lines and resigning.

It is done by one coroutine, a step at a time. Tasks that can run at once never wait for it.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic

from warrener._util.background import Background
from warrener.db import Document
from warrener.protocol.message import CRASHES, TURN
from warrener.runtime.failures import stash
from warrener.runtime.settler import Settler
from warrener.runtime.stages.ordering.keys import KeyReader
from warrener.runtime.stages.ordering.lines import KeyLine, KeyLines
from warrener.runtime.stages.ordering.recovery import Recovery
from warrener.runtime.stages.ordering.store import TurnId
from warrener.runtime.stages.ordering.turns import TurnStage
from warrener.transports import Delivery

_TICK = 0.1  # seconds between looks for lines that are held up
_PRUNE_EVERY = 30  # seconds between looks for stored lines that have emptied unnoticed


class Leader:
    """Serves one exclusive consumer of the work queue. It leads while that consumer gets tasks."""

    def __init__(
        self,
        lines: KeyLines,
        turns: TurnStage,
        settler: Settler,
        keys: KeyReader,
        forward_ready: Callable[[], None],
    ) -> None:
        self.resigning = False
        self._lines = lines
        self._turns = turns
        self._store, self._membership, self._retry = turns.store, turns.membership, turns.retry
        self._settler = settler
        self._keys = keys
        self._forward_ready = forward_ready
        self._recovery = Recovery(turns)
        self._latest: Delivery | None = None  # It is None while we do not lead.
        self._arrived: list[Delivery] = []  # These wait for `run`.
        self._wake = asyncio.Event()
        self._handing_over = Background()

    @property
    def is_leading(self) -> bool:
        """Whether no other replica can have read the queue since we took over."""
        if self._latest is None:
            return False
        return self._latest.uninterrupted or any(each.held for each in self._lines.deliveries())

    def receive(self, delivery: Delivery) -> None:
        must_wait = delivery.redelivered or self._keys.is_reference(delivery.message)
        if must_wait or self._arrived or not self.is_leading:
            self._arrived.append(delivery)
            self._wake.set()
        else:
            self._add(delivery, delivery.message.body)
            self._forward_ready()

    def store_soon(self, line: KeyLine) -> None:
        line.must_store = True
        self._wake.set()

    def resign(self) -> None:
        """Make `run` return. No more tasks may start."""
        self.resigning = True
        self._wake.set()

    async def run(self) -> None:
        pruned = monotonic()
        try:
            while not self.resigning:
                self._wake.clear()
                if self._latest is not None and not self.is_leading:
                    await self._step_down()
                self._arrived = [each for each in self._arrived if each.held]
                if self._arrived and self._latest is None:
                    await self._take_over()
                    continue
                await self._admit_arrived()
                if prune := monotonic() - pruned > _PRUNE_EVERY:
                    pruned = monotonic()
                await self._find_emptied(prune)
                await self._store_held_up()
                if not self._arrived:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_TICK if self._latest else None):
                            await self._wake.wait()
            await self._recovery.end()  # This process has not crashed.
            await self._step_down()
            await self._handing_over.finish(timeout=1)
        finally:
            await self._handing_over.finish()

    # Becoming the leader, and ceasing to be

    async def _take_over(self) -> None:
        first = self._arrived[0]
        if await self._retry(self._membership.has_other_leader):
            return await asyncio.sleep(2 * _TICK)
        await self._retry(self._membership.set_leading, True)
        self._lines.stored = await self._retry(self._store.keys)
        self._latest = first

    async def _step_down(self) -> None:
        """Store the tasks that are still running here, so that the next leader waits for them."""
        if self._latest is None:
            return
        for line in self._lines:
            line.waiting.clear()  # The broker takes these back, in order.
        await self._store_lines([line for line in self._lines if line.head and not line.settling])
        await self._settler.changed.wait_for(lambda: not any(x.settling for x in self._lines), 1)
        await self._retry(self._membership.set_leading, False)
        for line in self._lines:
            self._lines.remove(line)
        self._latest, self._recovery = None, Recovery(self._turns)

    # Taking tasks in

    def _add(self, delivery: Delivery, body: bytes | None) -> None:
        self._latest, message = delivery, delivery.message
        try:
            line = self._lines.add(self._keys.read(message, body), delivery)
        except BaseException as error:
            return self._settler.settle_soon(delivery, stash(message, error))
        if CRASHES in message.headers or TURN in message.headers:
            self.store_soon(line)  # The later stages would move it out of its place.
        elif line.key in self._lines.stored and not self._lines.is_catching_up:
            self._wake.set()

    async def _admit_arrived(self) -> None:
        batch, recovery = list(self._arrived), self._recovery
        redelivered = [each for each in batch if each.redelivered]
        stored = await recovery.begin(redelivered) if redelivered else {}
        for delivery in batch:
            if self.resigning or not delivery.held:
                break
            if delivery in stored:  # Only its acknowledgement was lost.
                self._handing_over.start(self._hand_over([stored[delivery]], [delivery]))
            elif not (delivery.redelivered and recovery.checks_readings):
                self._add(delivery, await self._keys.fetch_body(delivery.message))
                if self._keys.is_reference(delivery.message):  # The next may take long too.
                    self._forward_ready()
                    await self._store_held_up()
            else:
                if error := await recovery.before_reading(delivery):
                    await self._settler.settle(delivery, stash(delivery.message, error))
                else:
                    self._add(delivery, await self._keys.fetch_body(delivery.message))
                    await self._store_held_up()
                await recovery.after_reading()
        del self._arrived[: len(batch)]
        self._forward_ready()
        if not self._arrived and recovery.is_finished and self.is_leading:
            await recovery.end()

    # Moving lines between memory and MongoDB

    async def _find_emptied(self, all_keys: bool) -> None:
        if keys := set(self._lines.stored) if all_keys else self._lines.behind_stored():
            stored = await self._retry(self._store.keys, None if all_keys else keys)
            self._lines.mark_emptied(keys - stored)
            self._forward_ready()

    async def _store_held_up(self) -> None:
        if not self.resigning:
            await self._store_lines(self._lines.held_up(self._membership.has_peers))

    async def _store_lines(self, lines: list[KeyLine]) -> None:
        rows: list[tuple[Document, Delivery | None]] = []
        turns: list[tuple[asyncio.Future[TurnId], TurnId]] = []
        keys: list[str] = []
        stored: list[Delivery] = []
        for line in lines:
            has_failed = line.turn is not None  # Its head's retry will serve as its turn.
            if line.head is not None:
                crashes = {CRASHES: self._recovery.crashes_if_interrupted()}
                row = self._store.make_row(line.key, line.head.message.with_headers(crashes))
                rows.append((row | {"owner": self._membership.id}, None))
                line.turn = line.turn or asyncio.Future()
                turns.append((line.turn, self._turns.adopt(row["_id"], line.key)))
            if not has_failed:
                keys.append(line.key)
                stored += filter(None, [line.head])
            for _, delivery in line.waiting:
                rows.append((self._store.make_row(line.key, delivery.message), delivery))
                stored.append(delivery)
            self._lines.stored.add(line.key)
            self._lines.remove(line)
        if not rows:
            return
        # A waiting task that the broker has taken back belongs to the next leader.
        await self._retry(lambda: self._store.append([r for r, d in rows if d is None or d.held]))
        for future, turn in turns:
            future.set_result(turn)
        self._handing_over.start(self._hand_over(keys, stored))

    async def _hand_over(self, keys: Iterable[str | None], stored: list[Delivery]) -> None:
        """A delivery is acknowledged only once its line has a turn, which keeps it moving."""
        await asyncio.gather(*map(self._turns.send_next, filter(None, keys)))
        for delivery in stored:
            await delivery.ack()
