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
from warrener.runtime.executors.base import Executor
from warrener.runtime.executors.local import local_executor
from warrener.runtime.failures import describe, is_critical
from warrener.runtime.sentry_scope import with_sentry_scope
from warrener.task import Task, current


class ChildDiedError(WarrenerError):
    """The task was alone in its process, so this counts against it like any other error."""


class _Child:
    def __init__(self, context: WorkerContext) -> None:
        worker = type(context.worker)
        package = ".".join(worker.__module__.split(".")[:2])
        file = getattr(sys.modules.get(package), "__file__", None)
        processes = multiprocessing.get_context("spawn")  # A fork would share our sockets.
        self._pipe, child_end = processes.Pipe()
        self._process = processes.Process(
            target=_serve,
            args=(
                child_end,
                worker.__module__,
                worker.__qualname__,
                file,
                dict(context.worker.env),
            ),
        )
        self._process.start()
        child_end.close()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def request(self, request: object) -> tuple[Any, BaseException | None]:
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


class ProcessExecutor(Executor):
    def __init__(self, context: WorkerContext) -> None:
        super().__init__()
        self._context = context
        self._children = [_Child(context) for _ in range(context.config.slots)]
        self._idle: asyncio.Queue[int] = asyncio.Queue()
        self._replacing = Background()

    async def start(self) -> None:
        for slot, child in enumerate(self._children):
            try:
                await self._context.call(child.request, None)
            except ChildDiedError as error:
                name = type(self._context.worker).__name__
                raise DefinitionError(f"{name} cannot start in a child: {error}") from None
            self._idle.put_nowait(slot)

    async def run(self, task: Task[Any]) -> Any:
        slot = await self._idle.get()
        message = task.message
        request = (Message(message.body, message.id, message.headers), task.context)
        try:
            if not self._children[slot].alive:
                raise Postponed("its process had died while idle")
            value, error = await self._context.call(self._children[slot].request, request)
        except BaseException:  # This includes cancellation, at the time limit or at shutdown.
            self._children[slot].kill()
            self.unavailable_slots += 1  # Or the new child's setup would use up a task's time.
            self._replacing.start(self._replace(slot))
            raise
        self._idle.put_nowait(slot)
        if error is not None:
            raise error
        return value

    async def close(self) -> None:
        await self._replacing.finish()
        for child in self._children:
            child.kill()

    async def _replace(self, slot: int) -> None:
        async def start_child() -> None:
            self._children[slot] = _Child(self._context)
            await self._context.call(self._children[slot].request, None)

        await self._context.retry_forever("replace a child process", start_child)
        self._idle.put_nowait(slot)
        self.unavailable_slots -= 1
        for dispatch in self.on_available:
            dispatch()


def _serve(pipe: Connection, module: str, name: str, file: str | None, env: dict[str, str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent drains, and then kills us.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    Env(env).export()  # No other worker runs here.
    if module.startswith("workers.") and file is not None:
        import_folder(Path(file).parent)
    worker_class: Any = reduce(getattr, name.split("."), import_module(module))
    configure_logging(env)  # After the import, which may set up logging of its own.
    asyncio.run(_serve_requests(pipe, instantiate(worker_class, Env(env))))


async def _serve_requests(pipe: Connection, worker: Any) -> None:
    context = WorkerContext(worker)
    await context.start()
    handler = with_sentry_scope(local_executor(context).run)
    while True:
        request = await asyncio.to_thread(pipe.recv)
        response = None, None  # An empty request asks whether we are ready.
        if request is not None:
            response = await asyncio.create_task(_handle(context, handler, *request))
        pipe.send_bytes(_pickle_response(*response))


async def _handle(
    context: WorkerContext, handler: Any, message: Message, task_context: Any
) -> tuple[Any, Any]:
    try:
        task = Task(context.worker.decode(message.body), message)
        task.context = task_context
        current.set(task)
        value = await handler(task)
        await task.confirmed()
    except BaseException as error:
        error.add_note("In its process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return None, error
    return value, task.error


def _pickle_response(value: Any, error: BaseException | None) -> bytes:
    """Not every error survives pickling, and its class decides what becomes of the task."""
    with suppress(Exception):
        response = pickle.dumps((value, error))
        if error is None or is_critical(pickle.loads(response)[1]) == is_critical(error):
            return response
    if error is None:
        return pickle.dumps((None, NonCriticalError("the handler's value cannot be pickled")))
    final = NonCriticalError if isinstance(error, NonCriticalError) else WarrenerError
    return pickle.dumps((None, (CriticalError if is_critical(error) else final)(describe(error))))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
