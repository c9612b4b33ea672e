"""`warrener workflow`."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from warrener.cli.common import AsJson, printable, run_async
from warrener.env import Env
from warrener.errors import WarrenerError
from warrener.protocol import payloads

if TYPE_CHECKING:
    from warrener.workflows import WorkflowClient

T = TypeVar("T")

Id = Annotated[str, typer.Argument(help="The run's id.")]
Json = Annotated[str, typer.Argument(help="A value, as JSON.")]
NewId = Annotated[str | None, typer.Option("--id", help="The same id twice is one run.")]
TimeLimit = Annotated[float | None, typer.Option(help="Seconds for the whole run.")]

_TAKES_JSON = {"ignore_unknown_options": True}  # -1 is JSON

app = typer.Typer(help="Start, watch and steer workflows and graphs.", no_args_is_help=True)


@app.command(context_settings=_TAKES_JSON)
def start(
    type: Annotated[str, typer.Argument(help="The workflow's type, such as orders/create.")],
    json: Json = "null",
    id: NewId = None,
    time_limit: TimeLimit = None,
) -> None:
    """Start a run, and print its id."""
    input = _parse(json)
    typer.echo(_ask(lambda client: client.start(type, input, id=id, time_limit=time_limit)))


@app.command()
def graph(
    file: Annotated[Path, typer.Argument(help="A graph of tasks, as JSON.")],
    id: NewId = None,
    time_limit: TimeLimit = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only start it; print its id.")] = False,
) -> None:
    """Run a graph, and print its results by task id. Progress goes to stderr."""
    from warrener.log import configure_logging
    from warrener.workflows import Graph, Graphs

    tasks = Graph.from_file(file)
    if detach:
        return typer.echo(_ask(lambda c: c.start_graph(tasks, id=id, time_limit=time_limit)))

    async def conduct(client: WorkflowClient) -> Any:
        run_id = await client.start_graph(tasks, id=id, time_limit=time_limit)
        typer.echo(f"run {run_id}", err=True)
        async with Graphs():
            async for step, _ in client.stream(run_id):
                typer.echo(f"completed {step.name}", err=True)
        return await client.result(run_id)

    configure_logging({**Env.load(Path.cwd()), "LOG_LEVEL": "warning"})
    _print(_ask(conduct))


@app.command()
def result(
    id: Id, timeout: Annotated[float | None, typer.Option(help="Seconds to wait.")] = None
) -> None:
    """Wait for a run, and print its result as JSON."""
    try:
        _print(_ask(lambda client: client.result(id, timeout=timeout)))
    except TimeoutError:
        raise WarrenerError(f"the run {id!r} is still going after {timeout:g} s") from None


@app.command()
def stream(id: Id) -> None:
    """Print a line of JSON for each step as it completes."""

    async def follow(client: WorkflowClient) -> None:
        async for step, value in client.stream(id):
            _print({"step": step.number, "name": step.name, "value": value})

    _ask(follow)


@app.command(context_settings=_TAKES_JSON)
def signal(id: Id, name: str, json: Json = "null") -> None:
    """Send a run a signal. It is kept until the run waits for it."""
    value = _parse(json)
    _ask(lambda client: client.signal(id, name, value))


@app.command()
def cancel(id: Id) -> None:
    """Cancel a run with its steps and children. Its code may clean up."""
    _ask(lambda client: client.cancel(id))


@app.command()
def terminate(id: Id, reason: str = "a client asked for it") -> None:
    """End a run with its steps and children. No more of its code runs."""
    _ask(lambda client: client.terminate(id, reason))


@app.command()
def resume(id: Id) -> None:
    """Go on with a paused run, or with a failed one from the step that failed."""
    _ask(lambda client: client.resume(id))


@app.command("list")
def list_(
    type: Annotated[str | None, typer.Option(help="Only runs of this workflow.")] = None,
    state: Annotated[str | None, typer.Option(help="Such as running, paused or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1)] = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    runs = _ask(lambda client: client.list(type=type, state=state, limit=limit))
    if as_json:
        return _print(runs)
    if not runs:
        return typer.echo("No runs. Start one with: warrener workflow start TYPE JSON")
    rows = [(r.id, r.type, r.state, f"{r.started:%Y-%m-%d %H:%M:%S}", r.error) for r in runs]
    _print_table(("id", "type", "state", "started (UTC)", "error"), rows)


@app.command()
def show(id: Id, as_json: AsJson = False) -> None:
    """Show a run's state and its steps."""

    async def look(client: WorkflowClient) -> tuple[Any, Any]:
        return await client.get(id), await client.steps(id)

    info, steps = _ask(look)
    if as_json:
        return _print({"run": info, "steps": steps})
    typer.echo(printable(f"{info.id} ({info.type}): {info.state}\n{info.error or ''}".strip()))
    rows = [
        (s.number, s.kind, s.name, s.state, " ".join(map(str, s.depends_on)), s.error)
        for s in steps
    ]
    _print_table(("step", "kind", "name", "state", "after", "error"), rows)


def _ask(request: Callable[[WorkflowClient], Awaitable[T]]) -> T:
    from pymongo.errors import PyMongoError

    from warrener.runtime.failures import describe
    from warrener.workflows import WorkflowClient

    async def connected() -> T:
        async with WorkflowClient() as client:
            return await request(client)

    try:
        return run_async(connected())
    except PyMongoError as error:
        cause = describe(error).partition(" (configured")[0]
        raise WarrenerError(f"workflows need MongoDB (MONGO_URL), which failed: {cause}") from None


def _parse(json: str) -> Any:
    return payloads.Decoder[Any]()(os.fsencode(json))


def _print(value: Any) -> None:
    import msgspec

    typer.echo(msgspec.json.encode(value, enc_hook=lambda array: array.tolist()))


def _print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell or "")) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 1000
    console.print(table)
