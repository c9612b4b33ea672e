"""`warrener swf`: workflows on Amazon SWF."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from warrener._util.text import plural
from warrener.cli import common
from warrener.cli.common import AsJson, print_json, printable
from warrener.errors import WarrenerError
from warrener.protocol import payloads

if TYPE_CHECKING:
    from warrener.workflows.swf import SwfClient

T = TypeVar("T")

Url = Annotated[str | None, typer.Option(help="swf://REGION/DOMAIN. Default: SOURCE_URL.")]
Id = Annotated[str, typer.Argument(help="The run's id.")]
Json = Annotated[str, typer.Argument(help="A value, as JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

app = typer.Typer(help="Start and steer workflows on Amazon SWF.", no_args_is_help=True)


@app.command()
def setup(
    retention: Annotated[int, typer.Option(help="Days that finished runs are kept.")] = 30,
    url: Url = None,
) -> None:
    """Make the domain, unless it exists."""
    from warrener.workflows.swf.setup import set_up

    made = _ask(url, lambda swf: set_up(swf, retention))
    typer.echo("Made the domain." if made else "The domain exists; nothing was changed.")


@app.command()
def teardown(url: Url = None, yes: Yes = False) -> None:
    """Terminate the namespace's runs and deprecate its types. Lists them, and asks first."""
    from warrener.workflows.swf.setup import contents, tear_down

    doomed = _ask(url, contents)
    if not (doomed.runs or doomed.types):
        return typer.echo("The namespace is empty.")
    for id in doomed.runs:
        typer.echo(printable(f"terminate the run {id}"))
    for kind, type in doomed.types:
        typer.echo(printable(f"deprecate the {kind} type {type}"))
    if not yes:
        typer.confirm("Do all of this? A run's children end with it.", abort=True)
    _ask(url, lambda swf: tear_down(swf, doomed))
    typer.echo("Done. The domain and the histories of finished runs remain.")


@app.command()
def start(
    type: Annotated[str, typer.Argument(help="The workflow's type.")],
    json: Json = "null",
    id: Annotated[str | None, typer.Option(help="The same id twice is one run.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds for the whole run.")] = None,
    url: Url = None,
) -> None:
    """Start a run, and print its id."""
    input = _value(json)
    typer.echo(_ask(url, lambda swf: swf.start(type, input, id=id, time_limit=time_limit)))


@app.command()
def result(id: Id, url: Url = None) -> None:
    """Wait for a run's result, and print it as JSON."""
    print_json(_ask(url, lambda swf: swf.result(id)))


@app.command()
def signal(id: Id, name: str, json: Json = "null", url: Url = None) -> None:
    """Send a run a signal."""
    value = _value(json)
    _ask(url, lambda swf: swf.signal(id, name, value))


@app.command()
def cancel(id: Id, url: Url = None) -> None:
    """Ask a run to stop. Its code may clean up."""
    _ask(url, lambda swf: swf.cancel(id))


@app.command()
def resume(id: Id, url: Url = None) -> None:
    """Go on with a run that was paused because its code had changed."""
    _ask(url, lambda swf: swf.resume(id))


@app.command()
def terminate(
    id: Annotated[str | None, typer.Argument(help="The run's id.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every open run of the namespace.")] = False,
    url: Url = None,
    yes: Yes = False,
) -> None:
    """End a run and its children at once."""
    if (id is None) != every:
        raise WarrenerError("name one run, or use --all")
    if id is not None:
        return _ask(url, lambda swf: swf.terminate(id))
    if not yes:
        typer.confirm("Terminate every open run of the namespace?", abort=True)
    typer.echo(f"Terminated {plural(_ask(url, lambda swf: swf.terminate_all()), 'run')}.")


@app.command("list")
def list_(
    type: Annotated[str | None, typer.Option(help="Only this workflow's.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 50,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List the open runs, and then the closed."""
    runs = _ask(url, lambda swf: swf.list(type=type, limit=limit))
    if as_json:
        return print_json(runs)
    for each in runs:
        when = f"{each.started:%Y-%m-%d %H:%M:%S}"
        typer.echo(printable(f"{when}  {each.state:<10}  {each.type}  {each.id}"))


def _ask(url: str | None, question: Callable[[SwfClient], Awaitable[T]]) -> T:
    from warrener.workflows.swf import SwfClient

    async def ask() -> T:
        async with SwfClient(url) as swf:
            return await question(swf)

    return common.run_async(ask())


def _value(json: str) -> Any:
    return payloads.Decoder[Any]()(os.fsencode(json))
