"""`warrener declare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from warrener.cli.common import run_async
from warrener.errors import DefinitionError
from warrener.protocol import queues
from warrener.runtime.discovery import Fleet
from warrener.transports import open_transport
from warrener.worker import Worker


def declare(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME...", help="Folders in workers/. By default, all of them."),
    ] = None,
) -> None:
    """Create the queues and exchanges that producers in other languages send to."""
    fleet = Fleet(Path.cwd())
    if not (workers := [fleet.load(name) for name in names or fleet.names()]):
        raise DefinitionError(fleet.no_workers_message())
    for worker in workers:
        run_async(_declare(worker))


async def _declare(worker: Worker[Any]) -> None:
    transport = open_transport(worker.env)
    try:
        for queue in worker.queues():
            await transport.declare(queue, worker.exchange)
            await transport.declare(queues.due(queue))
            through = f" (also through the exchange {worker.exchange})" if worker.exchange else ""
            typer.echo(f"{queue}{through}\n{queues.due(queue)}")
    finally:
        await transport.close()
