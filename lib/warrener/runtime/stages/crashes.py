"""Finds the task that kills its process.

A classic queue says only that a message was lent before, not how often. So a message that comes
back unsettled is replaced by a copy that counts it. Most are innocent, and the first counts
change nothing. After that it waits in `suspects/<type>`, to be run with fewer and fewer others
while the rest of the process stands still. Only two deaths with no company convict it.
A suspect that comes back to the process that last took it has killed nobody: its link was cut.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from math import inf
from time import monotonic
from typing import NamedTuple

from warrener._util.background import Background
from warrener.errors import CrashError, WarrenerError
from warrener.log import get_logger
from warrener.protocol import queues
from warrener.protocol.message import CRASHES
from warrener.runtime.context import WorkerContext
from warrener.runtime.dispatcher import Dispatcher
from warrener.runtime.failures import stash
from warrener.runtime.isolation import shared_gate
from warrener.transports import Delivery, Reader, Transport

SUSPECT = 3  # deaths, after which it runs in a small group
ALONE = 4
GUILTY = 6
_GROUP_SIZE = 16
_TURN = 1  # seconds for suspects, then as long for ordinary work
_LOOK_EVERY = 20  # seconds; for suspects that another process left
_LOOK_AGAIN = 1  # seconds; for our own, which a cut link may have sent back
_BROKERS_PATIENCE = 300  # seconds; a longer run may have met its timeout, and would again


class _Run(NamedTuple):
    """Of a group of suspects."""

    ids: set[str | None]
    began: float
    ended: float


class CrashWatch:
    def __init__(
        self,
        host: WorkerContext,
        queue: str,
        dispatcher: Dispatcher,
        offer: Callable[[Delivery], None],
        claim: Callable[[Delivery], Awaitable[bool]] | None,
    ) -> None:
        """Suspects skip `offer` and its stages, so an ordered worker gives its `claim` too."""
        assert isinstance(host.source, Transport)
        self._runtime = host
        self._claim = claim
        self._queue = queue
        self._suspects = queues.suspects(queue)
        self._log = get_logger(queue=queue)
        self._transport = host.source
        self._offer = offer
        self._dispatcher = dispatcher
        self._gate = shared_gate()
        self._returned: list[Delivery] = []
        self._outlived = _Run(set(), -inf, -inf)
        self._has_suspects = asyncio.Event()
        self._counting = Background()
        self._trying = Background()
        self._stopping = False

    def screen(self, delivery: Delivery) -> None:
        """Every delivery from the work queue passes here."""
        if not delivery.redelivered:
            return self._offer(delivery)
        self._returned.append(delivery)
        if len(self._returned) == 1:
            # Shut now: a death before the count is stored would leave it uncounted, and doubled.
            shut = ExitStack()
            shut.enter_context(self._gate.held_shut(busy=1))
            self._counting.start(self._count_returned(shut))

    def start(self) -> None:
        self._trying.start(self._try_suspects())

    def take_no_more(self) -> None:
        self._stopping = True
        self._has_suspects.set()

    async def stop(self) -> None:
        await asyncio.gather(self._counting.finish(timeout=0.5), self._trying.finish(timeout=0.5))

    async def _count_returned(self, shut: ExitStack) -> None:
        with shut:
            returned, self._returned = self._returned, []
            await self._count_or_run(returned)

    async def _count_or_run(self, returned: list[Delivery]) -> None:
        counting = asyncio.gather(*(self._count(delivery, SUSPECT) for delivery in returned))
        try:
            while not (counting.done() or self._transport.stalled):
                await asyncio.wait([counting], timeout=0.1)
        finally:
            counting.cancel()
        await returned[-1].flush()
        # A broker under an alarm takes no copies, and may recover only if we consume.
        for delivery in returned:
            if delivery.held:
                self._offer(delivery)

    async def _count(self, delivery: Delivery, at_most: int) -> None:
        message = delivery.message
        crashes = min(message.number(CRASHES) + 1, at_most)
        if crashes >= GUILTY:
            error = CrashError(
                f"its worker died or stalled {crashes} times while holding it, "
                "the last two with no other task running"
            )
            return await self._dispatcher.settler.settle(delivery, stash(message, error))
        queue = self._suspects if crashes >= SUSPECT else self._queue
        await self._transport.move(delivery, queue, message.with_headers({CRASHES: crashes}))
        if crashes >= SUSPECT:
            self._has_suspects.set()

    async def _try_suspects(self) -> None:
        with suppress(WarrenerError):
            await self._transport.declare(self._suspects)
        while not self._stopping:
            self._has_suspects.clear()
            with suppress(WarrenerError):  # the consumer reports an outage
                while not self._stopping and await self._transport.count(self._suspects):
                    async with self._gate.alone(), self._transport.read(self._suspects) as reader:
                        began = monotonic()
                        await self._take_a_turn(reader, until=began + _TURN)
                    await asyncio.sleep(min(monotonic() - began, _TURN))
            lately = monotonic() - self._outlived.ended < _LOOK_EVERY
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_AGAIN if lately else _LOOK_EVERY):
                    await self._has_suspects.wait()

    async def _take_a_turn(self, reader: Reader, until: float) -> None:
        self._log.warning("running suspect tasks apart; their workers died while holding them")
        while not self._stopping and monotonic() < until:
            group = await self._next_group(reader)
            await reader.flush()
            if not group:
                return
            await self._run_apart(group)

    async def _run_apart(self, group: list[Delivery]) -> None:
        ids, began = {each.message.id for each in group}, monotonic()
        if self._claim is not None:
            group = [each for each in group if await self._claim(each)]
        await self._dispatcher.run_now(group)
        self._outlived = _Run(ids, began, monotonic())

    def _was_only_cut_off(self, delivery: Delivery) -> bool:
        """A task that blocks the event loop cuts the link itself, and is not excused."""
        ids, began, ended = self._outlived
        return (
            delivery.message.id in ids
            and self._runtime.last_stall < began
            and ended - began < _BROKERS_PATIENCE
        )

    async def _next_group(self, reader: Reader) -> list[Delivery]:
        group: list[Delivery] = []
        while len(group) < _GROUP_SIZE and (delivery := await reader.take()):
            if delivery.redelivered and not self._was_only_cut_off(delivery):
                await self._count(delivery, GUILTY)
            elif delivery.message.number(CRASHES) < ALONE:
                group.append(delivery)
            elif not group:
                return [delivery]
            else:  # it may not even be held during another's turn
                await self._transport.move(delivery, self._suspects, delivery.message)
                break
        return group
