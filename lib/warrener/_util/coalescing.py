"""Combining concurrent requests to a store into one call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from warrener._util.background import Background

Q = TypeVar("Q")
A = TypeVar("A")

_MAX_GROUP = 1000


class Coalescer(Generic[Q, A]):
    """Sends a request at once if idle. Requests made during a call share the next call."""

    def __init__(self, call: Callable[[list[Q]], Awaitable[A]]) -> None:
        self._call = call
        self._waiting: list[tuple[Q, asyncio.Future[A]]] = []
        self._busy = False
        self._serving = Background()

    def ask(self, request: Q) -> asyncio.Future[A]:
        response: asyncio.Future[A] = asyncio.Future()
        self._waiting.append((request, response))
        if not self._busy:
            self._busy = True
            self._serving.start(self._serve())
        return response

    async def close(self) -> None:
        await self._serving.finish()

    async def _serve(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[:_MAX_GROUP], self._waiting[_MAX_GROUP:]
                await self._serve_group(group)
        finally:
            self._busy = False

    async def _serve_group(self, group: list[tuple[Q, asyncio.Future[A]]]) -> None:
        try:
            response = await self._call([request for request, _ in group])
        except Exception as error:
            for _, waiter in group:
                if not waiter.done():
                    waiter.set_exception(error)
        else:
            for _, waiter in group:
                if not waiter.done():
                    waiter.set_result(response)
