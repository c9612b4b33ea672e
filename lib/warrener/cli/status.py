"""`warrener status`, `pause` and `resume`."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warrener.cli.common import AsJson, WorkerType, console, print_json, run
from warrener.env import Env
from warrener.errors import BrokerError, WarrenerError

if TYPE_CHECKING:
    from warrener.status import Survey


_BETWEEN_SURVEYS = 1.5  # seconds


def status(
    types: Annotated[
        list[str] | None, typer.Argument(help="Types to show as well, from outside this fleet.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show each worker's processes and tasks."""
    from warrener.cli.status_view import render

    async def show() -> None:
        async with _survey(types or []) as survey:
            if watch:
                await (_stream(survey) if as_json else _watch(survey))
            elif as_json:
                print_json(await survey.take())
            else:
                console().print(render(await survey.take()))

    with suppress(KeyboardInterrupt):
        run(show())


def pause(
    type: WorkerType,
    force: Annotated[bool, typer.Option("--force", help="Even if it is not known here.")] = False,
) -> None:
    """Have a worker's processes take no more tasks, until `resume`. It outlasts restarts."""
    from warrener import status

    async def act() -> None:
        async with _survey([]) as survey:
            known = [worker.type for worker in (await survey.take()).workers]
            if type not in known and not force:
                raise WarrenerError(
                    f"no worker here has the type {type!r}. There are: "
                    f"{', '.join(known) or 'none'}. To pause it anyway, add --force"
                )
            await status.pause(survey.transport, type)

    run(act())
    typer.echo(f"Paused {type}. The tasks that are running will finish.")


def resume(type: WorkerType) -> None:
    """Undo `pause`."""
    from warrener import status

    async def act() -> bool:
        async with _survey([]) as survey:
            return await status.resume(survey.transport, type)

    typer.echo(f"Resumed {type}." if run(act()) else f"{type} was not paused.")


def _survey(types: list[str]) -> Survey:
    from warrener.status import Survey

    return Survey(Path.cwd(), Env.load(Path.cwd()), types)


async def _stream(survey: Survey) -> None:
    while True:
        print_json(await survey.take())
        await asyncio.sleep(_BETWEEN_SURVEYS)


async def _watch(survey: Survey) -> None:
    from rich.live import Live
    from rich.text import Text

    from warrener.cli.status_view import render

    with Live(console=console(), auto_refresh=False) as screen:
        while True:
            try:
                screen.update(render(await survey.take()), refresh=True)
            except BrokerError as error:
                screen.update(Text(str(error), "red"), refresh=True)
            await asyncio.sleep(_BETWEEN_SURVEYS)
