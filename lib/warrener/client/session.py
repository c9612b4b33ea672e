"""A client's connections, and the sandbox's way to take their place."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress

from warrener.client.replies import ReplyQueue
from warrener.env import Env
from warrener.stores.resources import Resources
from warrener.transports import open_transport

redirects: list[Env] = []
"""Clients use the last of these in place of their own settings."""


@contextmanager
def redirect_clients(env: Env) -> Iterator[None]:
    """Point every client in this process at `env`, even one that is already connected."""
    redirects.append(env)
    try:
        yield
    finally:
        redirects.remove(env)


class Session:
    """The connections for one set of settings. They work only on the loop that opened them."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.loop: asyncio.AbstractEventLoop | None = None
        self.is_closed = False
        self.transport = open_transport(env)
        self.resources = Resources(env, "client")
        self.replies = ReplyQueue(self.transport)
        self._closer: AsyncGenerator[None, None] | None = None

    def bind(self, loop: asyncio.AbstractEventLoop) -> None:
        """Belong to the running loop, and be closed when it shuts down or we are collected."""
        self.loop = loop
        # An async generator that has started is the one thing that a loop closes in both cases.
        self._closer = self._close_finally()
        with suppress(StopIteration):
            self._closer.asend(None).send(None)

    async def close(self) -> None:
        if self._closer is not None:
            await self._closer.aclose()

    async def _close_finally(self) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            self.is_closed = True
            await self.replies.close()
            await self.resources.close()
            await self.transport.close()


class Sessions:
    """One client's sessions. There is a second only after a fork, a new loop or a redirect."""

    def __init__(self, env: Env) -> None:
        self._all = [Session(env)]

    def get(self, env: Env) -> Session:
        loop = asyncio._get_running_loop()
        for session in self._all:
            if session.env is env and session.loop in (loop, None) and not session.is_closed:
                break
        else:
            session = Session(env)
            self._all = [*(each for each in self._all if not each.is_closed), session]
        if session.loop is None and loop is not None:
            session.bind(loop)
        return session

    async def close(self) -> None:
        """Close those of the running loop."""
        loop = asyncio.get_running_loop()
        for session in self._all:
            if session.loop is None:  # Its transport may have been taken before there was a loop.
                session.bind(loop)
            if session.loop is loop and not session.is_closed:
                await session.close()
