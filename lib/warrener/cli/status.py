"""`warrener status`, `pause` and `resume`."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warrener.cli.common import AsJson, WorkerType, console, print_json, with_client
from warrener.env import Env
from warrener.errors import BrokerError, WarrenerError

if TYPE_CHECKING:
    from warrener.status import StatusReader


_WATCH_INTERVAL = 1.5  # seconds


def status(
    types: Annotated[
        list[str] | None, typer.Argument(help="Types to show as well, from outside this fleet.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show each worker's processes and tasks."""
    from warrener.cli.status_view import render

    async def show(reader: StatusReader) -> None:
        if watch:
            await (_stream(reader) if as_json else _watch(reader))
        elif as_json:
            print_json(await reader.read())
        else:
            console().print(render(await reader.read()))

    with suppress(KeyboardInterrupt):
        with_client(lambda: _status_reader(types), show)


def pause(
    type: WorkerType,
    force: Annotated[bool, typer.Option("--force", help="Even if it is not known here.")] = False,
) -> None:
    """Have a worker's processes take no more tasks, until `resume`. It outlasts restarts."""
    from warrener import status

    async def act(reader: StatusReader) -> None:
        known = [worker.type for worker in (await reader.read()).workers]
        if type not in known and not force:
            raise WarrenerError(
                f"no worker here has the type {type!r}. There are: "
                f"{', '.join(known) or 'none'}. To pause it anyway, add --force"
            )
        await status.pause(reader.transport, type)

    with_client(_status_reader, act)
    typer.echo(f"Paused {type}. The tasks that are running will finish.")


def resume(type: WorkerType) -> None:
    """Undo `pause`."""
    from warrener import status

    resumed = with_client(_status_reader, lambda reader: status.resume(reader.transport, type))
    typer.echo(f"Resumed {type}." if resumed else f"{type} was not paused.")


def _status_reader(types: list[str] | None = None) -> StatusReader:
    from warrener.status import StatusReader

    return StatusReader(Path.cwd(), Env.load(Path.cwd()), types or ())


async def _stream(reader: StatusReader) -> None:
    while True:
        print_json(await reader.read())
        await asyncio.sleep(_WATCH_INTERVAL)


async def _watch(reader: StatusReader) -> None:
    from rich.live import Live
    from rich.text import Text

    from warrener.cli.status_view import render

    with Live(console=console(), auto_refresh=False) as screen:
        while True:
            try:
                screen.update(render(await reader.read()), refresh=True)
            except BrokerError as error:
                screen.update(Text(str(error), "red"), refresh=True)
            await asyncio.sleep(_WATCH_INTERVAL)
