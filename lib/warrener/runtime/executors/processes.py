"""Runs a CPU-bound handler in child processes, a task at a time in each."""

import asyncio
import fcntl
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from functools import reduce
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from warrener._util.background import Background
from warrener._util.process_tree import children_of, kill_trees
from warrener.env import Env
from warrener.errors import DefinitionError, Postponed, WarrenerError
from warrener.log import configure_logging
from warrener.protocol.message import Message
from warrener.runtime.context import WorkerContext
from warrener.runtime.discovery import import_folder, instantiate
from warrener.runtime.executors.base import Executor
from warrener.runtime.executors.local import local_executor
from warrener.runtime.executors.pickling import (
    PackedError,
    pack_error,
    pack_value,
    unpack_error,
    unpack_value,
)
from warrener.runtime.interruption.thread_job import wait_for_threads
from warrener.runtime.sentry_scope import with_sentry_scope
from warrener.runtime.signals import STOP_SIGNALS, reset_signals_in_forks
from warrener.task import Task, current


class ChildDiedError(WarrenerError):
    """The task was alone in its process, so this counts against it like any other error."""


class _Response(NamedTuple):
    value: bytes = b""
    raised: PackedError | None = None
    verdict: PackedError | None = None
    """What `send_to_stash`, `requeue` or a failed `add_task` recorded."""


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
        self._is_killed = False
        child_end.close()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def request(self, request: object) -> _Response:
        try:
            self._pipe.send(request)
            response: _Response = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise ChildDiedError(
                f"its process ended with status {self._process.exitcode}"
            ) from None
        return response

    def kill(self) -> None:
        """Kill it and all that it started. Its process group includes those it has orphaned."""
        if self._is_killed or (pid := self._process.pid) is None:
            return
        self._is_killed = True
        if self.alive:
            kill_trees([pid])
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)

    async def reap(self) -> None:
        while self.alive:
            await asyncio.sleep(0.01)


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
        child = self._children[slot]
        # The thread that waits for the child is ours, so it must not be interrupted as the task's.
        in_task = current.set(None)
        try:
            if not child.alive:
                raise Postponed("its process had died while idle")
            response = await self._context.call(child.request, request)
        except BaseException:  # This includes cancellation, at the time limit or at shutdown.
            child.kill()
            self.unavailable_slots += 1  # Or the new child's setup would use up a task's time.
            self._replacing.start(self._replace(slot))
            await child.reap()
            raise
        finally:
            current.reset(in_task)
        self._idle.put_nowait(slot)
        if response.verdict is not None:
            task.fail(unpack_error(response.verdict))
        if response.raised is not None:
            raise unpack_error(response.raised)
        return unpack_value(response.value)

    async def close(self) -> None:
        await self._replacing.finish()
        for child in self._children:
            child.kill()
        for child in self._children:
            await child.reap()

    async def _replace(self, slot: int) -> None:
        async def start_child() -> None:
            self._children[slot].kill()
            await self._children[slot].reap()
            self._children[slot] = _Child(self._context)
            await self._context.call(self._children[slot].request, None)

        await self._context.retry_forever("replace a child process", start_child)
        self._idle.put_nowait(slot)
        self.unavailable_slots -= 1
        for dispatch in self.on_available:
            dispatch()


def _serve(pipe: Connection, module: str, name: str, file: str | None, env: dict[str, str]) -> None:
    os.setsid()
    os.set_inheritable(pipe.fileno(), False)
    # The parent drains, and then kills us. Unlike SIG_IGN, a handler is not passed on by `exec`.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    reset_signals_in_forks()
    _die_with_parent()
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
        response = _Response()  # An empty request asks whether we are ready.
        if request is not None:
            response = await asyncio.create_task(_handle(context, handler, *request))
        pipe.send(response)


async def _handle(
    context: WorkerContext, handler: Any, message: Message, task_context: Any
) -> _Response:
    task: Task[Any] = Task(None, message)
    task.context = task_context
    current.set(task)
    value = raised = None
    try:
        task.payload = context.worker.decode(message.body)
        value = await handler(task)
        await task.confirmed()
    except BaseException as error:
        trace = "".join(traceback.format_tb(error.__traceback__))
        vars(error).setdefault("__notes__", []).append(f"In its process:\n{trace}")
        raised = pack_error(error)
    verdict = None if task.error is None else pack_error(task.error)
    if raised or verdict:
        await wait_for_threads(task)
    return _Response(pack_value(value), raised, verdict)


def _die_with_parent() -> None:
    """End our whole process group when the parent's end of its pipe closes."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    # On Linux SIGIO is fatal, so this works even while a handler holds the interpreter's lock.
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        parent.join()
        kill_trees(children_of([os.getpid()]))
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
