"""A limit on the bytes of all the bodies that are being read or published.

A body takes about five times its size on its way to the broker. Small and large bodies have
separate pools, so that a flood of large ones does not keep ordinary events out.
"""

import asyncio
from collections import OrderedDict
from typing import Self

from warrener.tracking.collector.refusals import Unavailable

SMALL_BODY = 2**16

_SMALL_POOL = 8 * 2**20
_LARGE_POOL = 24 * 2**20
_PER_REQUEST = 4096
_LONGEST_WAIT = 2  # seconds; most SDKs do not retry, so a burst is worth waiting out


class _Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._used = 0
        self._waiting: OrderedDict[asyncio.Future[None], int] = OrderedDict()

    def try_take(self, size: int) -> bool:
        # Settings may allow a body that is larger than the pool. It then runs alone.
        if self._used and self._used + size > self._size:
            return False
        self._used += size
        return True

    async def wait_and_take(self, size: int) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting[granted] = size
        try:
            await asyncio.wait([granted], timeout=_LONGEST_WAIT)
        except asyncio.CancelledError:
            if granted.done():
                self.give_back(size)
            raise
        finally:
            self._waiting.pop(granted, None)
        if not granted.done():
            raise Unavailable("The collector is too busy for a request of this size")

    def give_back(self, size: int) -> None:
        self._used -= size
        while self._waiting and self.try_take(next(iter(self._waiting.values()))):
            self._waiting.popitem(last=False)[0].set_result(None)


class MemoryBudget:
    def __init__(self) -> None:
        self._small, self._large = _Pool(_SMALL_POOL), _Pool(_LARGE_POOL)

    def pool_for(self, size: int) -> _Pool:
        return self._small if size <= SMALL_BODY else self._large


class Reservation:
    """One request's share of the budget, until the end of a `with` block.

    The first size that it is given is the largest: later ones can only shrink it.
    """

    __slots__ = ("_budget", "_pool", "_size")

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._pool: _Pool | None = None
        self._size = 0

    def try_hold(self, body_size: int) -> bool:
        size = body_size + _PER_REQUEST
        if self._pool is not None:
            self._pool.give_back(self._size - size)
        elif (pool := self._budget.pool_for(body_size)).try_take(size):
            self._pool = pool
        else:
            return False
        self._size = size
        return True

    async def hold(self, body_size: int) -> None:
        """Wait briefly for room, or raise `Unavailable`."""
        if not self.try_hold(body_size):
            pool, size = self._budget.pool_for(body_size), body_size + _PER_REQUEST
            await pool.wait_and_take(size)
            self._pool, self._size = pool, size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._pool is not None:
            self._pool.give_back(self._size)
