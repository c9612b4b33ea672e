"""`warrener workflow` and `warrener swf`, which share the commands that steer one run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from warrener._util.text import plural
from warrener.cli import common
from warrener.cli.common import AsJson, Limit, Yes, parse_json, print_json, printable, with_client
from warrener.env import Env
from warrener.errors import WarrenerError

if TYPE_CHECKING:
    from warrener.workflows import RunInfo, WorkflowClient
    from warrener.workflows.swf import SwfClient

    AnyClient = WorkflowClient | SwfClient

T = TypeVar("T")

Id = Annotated[str, typer.Argument(help="The run's id.")]
Json = Annotated[str, typer.Argument(help="A value, as JSON.")]
NewId = Annotated[str | None, typer.Option("--id", help="The same id twice is one run.")]
OfType = Annotated[str | None, typer.Option("--type", help="Only runs of this workflow.")]
TimeLimit = Annotated[float | None, typer.Option(help="Seconds for the whole run.")]
Url = Annotated[
    str | None, typer.Option(help="Default: REGISTRY_URL, or SOURCE_URL for `warrener swf`.")
]

_TAKES_JSON = {"ignore_unknown_options": True}  # -1 is JSON


@contextmanager
def _explaining_mongo_errors() -> Iterator[None]:
    from pymongo.errors import PyMongoError

    from warrener.runtime.failures import describe

    try:
        yield
    except PyMongoError as error:
        cause = describe(error).partition(" (configured")[0]
        raise WarrenerError(f"workflows need MongoDB (MONGO_URL), which failed: {cause}") from None


def _on_engine(url: str | None, action: Callable[[WorkflowClient], Awaitable[T]]) -> T:
    from warrener.workflows import WorkflowClient

    with _explaining_mongo_errors():
        return with_client(partial(WorkflowClient, url), action)


def _on_swf(url: str | None, action: Callable[[SwfClient], Awaitable[T]]) -> T:
    from warrener.workflows.swf import SwfClient

    return with_client(partial(SwfClient, url), action)


def _shared_commands(
    help: str, call: Callable[[str | None, Callable[[AnyClient], Awaitable[Any]]], Any]
) -> typer.Typer:
    app = typer.Typer(help=help, no_args_is_help=True)

    @app.command(context_settings=_TAKES_JSON)
    def start(
        type: Annotated[str, typer.Argument(help="The workflow's type, such as orders/create.")],
        json: Json = "null",
        id: NewId = None,
        time_limit: TimeLimit = None,
        url: Url = None,
    ) -> None:
        """Start a run, and print its id."""
        input = parse_json(json)
        typer.echo(call(url, lambda c: c.start(type, input, id=id, time_limit=time_limit)))

    @app.command()
    def result(
        id: Id,
        timeout: Annotated[float | None, typer.Option(help="Seconds to wait.")] = None,
        url: Url = None,
    ) -> None:
        """Wait for a run, and print its result as JSON."""
        try:
            print_json(call(url, lambda client: client.result(id, timeout=timeout)))
        except TimeoutError:
            raise WarrenerError(f"the run {id!r} is still going after {timeout:g} s") from None

    @app.command(context_settings=_TAKES_JSON)
    def signal(id: Id, name: str, json: Json = "null", url: Url = None) -> None:
        """Send a run a signal. It is kept until the run waits for it."""
        value = parse_json(json)
        call(url, lambda client: client.signal(id, name, value))

    @app.command()
    def cancel(id: Id, url: Url = None) -> None:
        """Cancel a run with its steps and children. Its code may clean up."""

        async def request(client: AnyClient) -> Any:
            run = await client.get(id)
            await client.cancel(id)
            return run

        if call(url, request).state == "paused":
            typer.echo(
                "The run is paused, so it will be cancelled when it goes on. "
                "To end it now, without its clean-up, use `terminate`.",
                err=True,
            )

    @app.command()
    def resume(id: Id, url: Url = None) -> None:
        """Go on with a paused run or, except on SWF, with a failed one from the failed step."""
        call(url, lambda client: client.resume(id))

    @app.command()
    def show(id: Id, url: Url = None, as_json: AsJson = False) -> None:
        """Show a run's state and its steps."""

        async def read(client: AnyClient) -> tuple[Any, Any]:
            return await client.get(id), await client.steps(id)

        run, steps = call(url, read)
        if as_json:
            return print_json({"run": run, "steps": steps})
        typer.echo(printable(f"{run.id} ({run.type}): {run.state}\n{run.error or ''}".strip()))
        rows = [
            (s.number, s.kind, s.name, s.state, " ".join(map(str, s.depends_on)), s.error)
            for s in steps
        ]
        columns = "Step", "Kind", "Name", "State", "After", "Error"
        common.console().print(common.table(columns, rows))

    return app


def _print_runs(runs: list[RunInfo], as_json: bool, group: str) -> None:
    if as_json:
        return print_json(runs)
    if not runs:
        return typer.echo(f"No runs. Start one with: warrener {group} start TYPE JSON")
    rows = [(r.id, r.type, r.state, f"{r.started:%Y-%m-%d %H:%M:%S}", r.error) for r in runs]
    columns = "Id", "Type", "State", "Started (UTC)", "Error"
    common.console().print(common.table(columns, rows, wrap=["Error"]))


app = _shared_commands("Start, watch and steer workflows and graphs.", _on_engine)
swf_app = _shared_commands("Start and steer workflows on Amazon SWF.", _on_swf)


@app.command()
def graph(
    file: Annotated[Path, typer.Argument(help="A graph of tasks, as JSON.")],
    id: NewId = None,
    time_limit: TimeLimit = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only start it; print its id.")] = False,
    url: Url = None,
) -> None:
    """Run a graph, and print its results by task id. Progress goes to stderr."""
    from warrener.log import configure_logging
    from warrener.workflows import Graph, Graphs

    tasks = Graph.from_file(file)

    async def run_graph(client: WorkflowClient) -> None:
        run_id = await client.start_graph(tasks, id=id, time_limit=time_limit)
        if detach:
            return typer.echo(run_id)
        typer.echo(f"run {run_id}", err=True)
        async with Graphs({"REGISTRY_URL": url} if url else None):
            async for step, _ in client.stream(run_id):
                typer.echo(f"completed {step.name}", err=True)
        print_json(await client.result(run_id))

    configure_logging({**Env.load(Path.cwd()), "LOG_LEVEL": "warning"})
    _on_engine(url, run_graph)


@app.command()
def stream(id: Id, url: Url = None) -> None:
    """Print a line of JSON for each step as it completes."""

    async def follow(client: WorkflowClient) -> None:
        async for step, value in client.stream(id):
            print_json({"step": step.number, "name": step.name, "value": value})

    _on_engine(url, follow)


@app.command()
def terminate(id: Id, reason: str = "a client asked for it", url: Url = None) -> None:
    """End a run with its steps and children. No more of its code runs."""
    _on_engine(url, lambda client: client.terminate(id, reason))


@app.command()
def check(
    workers: Annotated[
        list[str] | None, typer.Argument(help="Workers' names. Default: every workflow here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the open runs that this code would pause. It changes nothing, and exits 1 if any."""
    from warrener.runtime.discovery import Fleet
    from warrener.workflows.check import check_runs
    from warrener.workflows.definition import BaseWorkflow

    fleet = Fleet(Path.cwd())
    loaded = [fleet.load(name) for name in workers or fleet.names()]
    workflows = [each for each in loaded if isinstance(each, BaseWorkflow)]
    if not workflows or (workers and len(workflows) < len(loaded)):
        raise WarrenerError("name workers that are workflows, in the directory of their fleet")
    with _explaining_mongo_errors():
        report = common.run_async(check_runs(*workflows))
    if as_json:
        print_json(report)
    else:
        for run in report.mismatches:
            typer.echo(printable(f"{run.id} ({run.type}): {run.reason}"))
        replayed = plural(report.checked, "open run")
        typer.echo(f"Replayed {replayed}; {len(report.mismatches)} would pause.")
    raise typer.Exit(1 if report.mismatches else 0)


@app.command("list")
def list_runs(
    type: OfType = None,
    state: Annotated[str | None, typer.Option(help="Such as running, paused or failed.")] = None,
    limit: Limit = 50,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first."""
    runs = _on_engine(url, lambda client: client.list(type=type, state=state, limit=limit))
    _print_runs(runs, as_json, "workflow")


@swf_app.command("list")
def list_swf_runs(
    type: OfType = None, limit: Limit = 50, url: Url = None, as_json: AsJson = False
) -> None:
    """List the open runs, and then the closed."""
    _print_runs(_on_swf(url, lambda swf: swf.list(type=type, limit=limit)), as_json, "swf")


@swf_app.command("terminate")
def terminate_on_swf(
    id: Annotated[str | None, typer.Argument(help="The run's id.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every open run of the namespace.")] = False,
    url: Url = None,
    yes: Yes = False,
) -> None:
    """End a run and its children at once."""
    if (id is None) != every:
        raise WarrenerError("name one run, or use --all")
    if id is not None:
        return _on_swf(url, lambda swf: swf.terminate(id))
    if not yes:
        typer.confirm("Terminate every open run of the namespace?", abort=True)
    typer.echo(f"Terminated {plural(_on_swf(url, lambda swf: swf.terminate_all()), 'run')}.")


@swf_app.command()
def setup(
    retention: Annotated[int, typer.Option(help="Days that finished runs are kept.")] = 30,
    url: Url = None,
) -> None:
    """Make the domain, unless it exists."""
    from warrener.workflows.swf.setup import set_up

    made = _on_swf(url, lambda swf: set_up(swf, retention))
    typer.echo("Made the domain." if made else "The domain exists; nothing was changed.")


@swf_app.command()
def teardown(url: Url = None, yes: Yes = False) -> None:
    """Terminate the namespace's runs and deprecate its types. Lists them, and asks first."""
    from warrener.workflows.swf.setup import contents, tear_down

    listed = _on_swf(url, contents)
    if not (listed.runs or listed.types):
        return typer.echo("The namespace is empty.")
    for id in listed.runs:
        typer.echo(printable(f"terminate the run {id}"))
    for kind, type in listed.types:
        typer.echo(printable(f"deprecate the {kind} type {type}"))
    if not yes:
        typer.confirm("Do all of this? A run's children end with it.", abort=True)
    _on_swf(url, lambda swf: tear_down(swf, listed))
    typer.echo("Done. The domain and the histories of finished runs remain.")
