"""`warrener run`, which is also `python runner.py`."""

from pathlib import Path
from typing import Annotated

import typer

from warrener.cli import common
from warrener.cli.child import serve_workers
from warrener.errors import DefinitionError
from warrener.runtime.discovery import Fleet


def run(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="NAME...", help="Folders in workers/.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Run all of this fleet's workers.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the workers and exit.")] = False,
    as_json: common.AsJson = False,
    processes: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Run them in this many processes, and keep those alive."),
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when the code or a .env file changes.")
    ] = False,
) -> None:
    """Run workers until SIGINT or SIGTERM."""
    fleet = Fleet(Path.cwd())
    if listing:
        return _list(fleet, as_json)
    names = [*(names or ()), *(fleet.names() if every else ())]
    if every and not names:
        raise DefinitionError(fleet.no_workers_message())
    if not names:
        raise DefinitionError("name a worker to run, or use --all; --list shows them")
    names = list({fleet.source_of(name): name for name in names}.values())
    if processes is None and not reload:
        return serve_workers(fleet, names)
    from warrener.cli.supervisor import Supervisor

    raise typer.Exit(Supervisor(fleet.root, names, processes or 1, reload).run())


def _list(fleet: Fleet, as_json: bool) -> None:
    bundled = dict.fromkeys(fleet.names(), False) | dict.fromkeys(fleet.bundled_names(), True)
    if as_json:
        return common.print_json([{"name": name, "bundled": bundled[name]} for name in bundled])
    for name in bundled:
        typer.echo(f"{name} (bundled)" if bundled[name] else name)
