"""Runs a CPU-bound handler in child processes, a task at a time in each."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from functools import reduce
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from warrener._util.background import Background
from warrener.env import Env
from warrener.errors import (
    CriticalError,
    DefinitionError,
    NonCriticalError,
    Postponed,
    WarrenerError,
)
from warrener.log import configure_logging
from warrener.protocol.message import Message
from warrener.runtime.context import WorkerContext
from warrener.runtime.discovery import import_folder, instantiate
from warrener.runtime.failures import describe, is_critical
from warrener.runtime.handler import bare_handler
from warrener.runtime.isolation import shared_gate
from warrener.task import Task, current


class ChildDiedError(WarrenerError):
    """The task was alone in its process, so this counts against it like any other error."""


class _Child:
    def __init__(self, host: WorkerContext) -> None:
        worker = type(host.worker)
        package = ".".join(worker.__module__.split(".")[:2])
        file = getattr(sys.modules.get(package), "__file__", None)
        processes = multiprocessing.get_context("spawn")  # a fork would share our sockets
        self._pipe, theirs = processes.Pipe()
        self._process = processes.Process(
            target=_serve,
            args=(theirs, worker.__module__, worker.__qualname__, file, dict(host.worker.env)),
        )
        self._process.start()
        theirs.close()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def ask(self, request: object) -> tuple[Any, BaseException | None]:
        try:
            self._pipe.send(request)
            value, error = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise ChildDiedError(
                f"its process ended with status {self._process.exitcode}"
            ) from None
        return value, error

    def kill(self) -> None:
        self._process.kill()


class Pool:
    def __init__(self, host: WorkerContext) -> None:
        self._runtime = host
        self._children = [_Child(host) for _ in range(host.limits.calls)]
        self._idle: asyncio.Queue[int] = asyncio.Queue()
        self._replacing = Background()

    async def start(self) -> None:
        for place, child in enumerate(self._children):
            try:
                await self._runtime.call(child.ask, None)
            except ChildDiedError as error:
                name = type(self._runtime.worker).__name__
                raise DefinitionError(f"{name} cannot start in a child: {error}") from None
            self._idle.put_nowait(place)

    async def run(self, task: Task[Any]) -> Any:
        place = await self._idle.get()
        message = task.message
        request = (Message(message.body, message.id, message.headers), task.context)
        try:
            if not self._children[place].alive:
                raise Postponed("its process had died while idle")
            value, error = await self._runtime.call(self._children[place].ask, request)
        except BaseException:  # the time limit and shutdown come this way too
            self._children[place].kill()
            self._runtime.slots_away += 1  # so that no task's time runs out on a child's setup
            self._replacing.start(self._replace(place))
            raise
        self._idle.put_nowait(place)
        if error is not None:
            raise error
        return value

    async def close(self) -> None:
        await self._replacing.finish()
        for child in self._children:
            child.kill()

    async def _replace(self, place: int) -> None:
        async def start_child() -> None:
            self._children[place] = _Child(self._runtime)
            await self._runtime.call(self._children[place].ask, None)

        await self._runtime.retry_forever("replace a child process", start_child)
        self._idle.put_nowait(place)
        self._runtime.slots_away -= 1
        shared_gate().wake()


def _serve(pipe: Connection, module: str, name: str, file: str | None, env: dict[str, str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent drains, and then ends us
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    configure_logging(env)
    if module.startswith("workers.") and file is not None:
        import_folder(Path(file).parent)
    worker_class: Any = reduce(getattr, name.split("."), import_module(module))
    asyncio.run(_answer(pipe, instantiate(worker_class, Env(env))))


async def _answer(pipe: Connection, worker: Any) -> None:
    host = WorkerContext(worker)
    await host.start()
    handler = bare_handler(host)
    while True:
        request = await asyncio.to_thread(pipe.recv)
        answer = None, None  # to the parent's first question: are you ready?
        if request is not None:
            answer = await asyncio.create_task(_handle(host, handler, *request))
        pipe.send_bytes(_portable(*answer))


async def _handle(
    host: WorkerContext, handler: Any, message: Message, context: Any
) -> tuple[Any, Any]:
    try:
        task = Task(host.worker.decode(message.body), message)
        task.context = context
        current.set(task)
        value = await handler(task)
        await task.confirmed()
    except BaseException as error:
        error.add_note("In its process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return None, error
    return value, task.error


def _portable(value: Any, error: BaseException | None) -> bytes:
    """Not every error survives pickling, and its class decides what becomes of the task."""
    with suppress(Exception):
        answer = pickle.dumps((value, error))
        if error is None or is_critical(pickle.loads(answer)[1]) == is_critical(error):
            return answer
    if error is None:
        return pickle.dumps((None, NonCriticalError("the handler's value cannot be pickled")))
    final = NonCriticalError if isinstance(error, NonCriticalError) else WarrenerError
    return pickle.dumps((None, (CriticalError if is_critical(error) else final)(describe(error))))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
