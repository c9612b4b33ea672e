"""Starting and stopping the embedded servers."""

import asyncio
import fcntl
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from warrener import extras
from warrener.errors import WarrenerError

_START_SECONDS = 120
_STOP_SECONDS = 15


@dataclass(frozen=True)
class EmbeddedServers:
    settings: dict[str, str]  # every setting that holds a server's address
    _process: Process
    _log: Path

    async def run_while_alive(self, work: Awaitable[None]) -> None:
        """Wait for `work`. If the servers stop first, cancel it and raise an error."""
        working = asyncio.ensure_future(work)
        exiting: asyncio.Future[Any] = asyncio.create_task(self._process.wait())
        try:
            done, _ = await asyncio.wait([working, exiting], return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            exiting.cancel()
            await asyncio.gather(working, exiting, return_exceptions=True)
        if working not in done:
            raise _failure("stopped", self._log)
        working.result()


@asynccontextmanager
async def embedded_servers(directory: Path) -> AsyncIterator[EmbeddedServers]:
    """Run the servers on loopback. Documents and queued tasks are kept in `directory`."""
    for module in ("secantus", "fakeredis"):  # only the servers' processes import them
        if not find_spec(module):
            raise extras.missing(module, "embedded")
    directory = directory.resolve()
    log = directory / "servers.log"
    with _lock_directory(directory):
        process = await _start(directory, log)
        try:
            mongo_port, redis_port = await _ports(process, log)
            mongo_url = f"mongodb://127.0.0.1:{mongo_port}/hawk-dev"
            settings = {
                "REGISTRY_URL": f"memory://{directory / 'queues.db'}",
                "SOURCE_URL": "",  # or real tasks would be taken, and their work stored here
                "MONGO_URL": mongo_url,
                "MONGO_EVENTS_DATABASE_URI": mongo_url,
                "MONGO_ACCOUNTS_DATABASE_URI": mongo_url,
                # fakeredis polls every connection in a thread, so idle ones cost CPU.
                "REDIS_URL": f"redis://127.0.0.1:{redis_port}?max_connections=16",
            }
            yield EmbeddedServers(settings, process, log)
        finally:
            await _stop(process)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / ".gitignore").write_text("*\n")
        lock = (directory / "lock").open("w")
    except OSError as error:
        raise WarrenerError(f"Cannot keep data in {directory}: {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WarrenerError(
                f"Embedded servers are already running on {directory}. "
                "Stop the other `warrener dev` first."
            ) from None
        yield


async def _start(directory: Path, log: Path) -> Process:
    with log.open("wb") as output:
        return await asyncio.create_subprocess_exec(
            # -P keeps the fleet's own files from shadowing the modules that the servers import.
            *(sys.executable, "-P", "-m", "warrener.embedded.process", directory),
            stdin=PIPE,
            stdout=PIPE,
            stderr=output,
            start_new_session=True,  # Draining workers still need the servers after Ctrl-C.
        )


async def _ports(process: Process, log: Path) -> list[int]:
    assert process.stdout
    with suppress(TimeoutError):
        if line := await asyncio.wait_for(process.stdout.readline(), _START_SECONDS):
            return [int(port) for port in line.split()]
    raise _failure("did not start", log)


async def _stop(process: Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
    finally:
        if process.returncode != 0:  # It hung or was killed, so SecantusDB may still be running.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    await process.wait()


def _failure(what: str, log: Path) -> WarrenerError:
    last_lines = log.read_text(errors="replace").splitlines()[-3:]
    return WarrenerError("\n".join([f"The embedded servers {what}. See {log}", *last_lines]))
