"""A client's connections, and the sandbox's way to take their place."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from warrener.client.replies import ReplyQueue
from warrener.env import Env
from warrener.stores.resources import Resources
from warrener.transports import open_transport

redirects: list[Env] = []
"""Clients use the last of these in place of their own settings."""

_closing: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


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
        self.transport = open_transport(env)
        self.resources = Resources(env, "client")
        self.replies = ReplyQueue(self.transport)

    async def close(self) -> None:
        await self.replies.close()
        await self.resources.close()
        await self.transport.close()
        self.loop = None


class Sessions:
    """One client's sessions. There is a second only after a fork, a new loop or a redirect."""

    def __init__(self, env: Env) -> None:
        self._all = [Session(env)]

    def get(self, env: Env) -> Session:
        loop = asyncio._get_running_loop()
        for session in self._all:
            if session.env is env and (session.loop is loop or session.loop is None):
                session.loop = loop
                return session
        session = Session(env)
        session.loop = loop
        usable = [each for each in self._all if not (each.loop and each.loop.is_closed())]
        self._all = [*usable, session]
        return session

    async def close(self) -> None:
        """Close those of the running loop."""
        for session in self._all:
            if session.loop in (None, asyncio.get_running_loop()):
                await session.close()

    def close_soon(self) -> None:
        """Close them all without waiting. The garbage collector may call this in any thread."""
        for session in self._all:
            if session.loop is not None and session.loop.is_running():
                with suppress(RuntimeError):  # The loop has just closed.
                    session.loop.call_soon_threadsafe(_start_closing, session)


def _start_closing(session: Session) -> None:
    _closing.add(task := asyncio.create_task(session.close()))
    task.add_done_callback(_closing.discard)
