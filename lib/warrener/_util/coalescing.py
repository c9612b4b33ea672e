"""One call to a store on behalf of all who ask at about the same time."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from warrener._util.background import Background

Q = TypeVar("Q")
A = TypeVar("A")

_MOST = 1000


class Coalescer(Generic[Q, A]):
    """A lone question goes at once. Those asked meanwhile go together, and share the answer."""

    def __init__(self, answer: Callable[[list[Q]], Awaitable[A]]) -> None:
        self._answer = answer
        self._waiting: list[tuple[Q, asyncio.Future[A]]] = []
        self._busy = False
        self._serving = Background()

    def ask(self, question: Q) -> asyncio.Future[A]:
        answer: asyncio.Future[A] = asyncio.Future()
        self._waiting.append((question, answer))
        if not self._busy:
            self._busy = True
            self._serving.start(self._serve())
        return answer

    async def close(self) -> None:
        await self._serving.finish()

    async def _serve(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting[:_MOST], self._waiting[_MOST:]
                await self._serve_group(group)
        finally:
            self._busy = False

    async def _serve_group(self, group: list[tuple[Q, asyncio.Future[A]]]) -> None:
        try:
            answer = await self._answer([question for question, _ in group])
        except Exception as error:
            for _, waiter in group:
                if not waiter.done():
                    waiter.set_exception(error)
        else:
            for _, waiter in group:
                if not waiter.done():
                    waiter.set_result(answer)
