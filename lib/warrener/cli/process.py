"""`warrener process`: the processes of Camunda, Operaton or Step Functions."""

from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from warrener.cli.common import AsJson, Limit, console, parse_json, print_json, table, with_client
from warrener.env import Env
from warrener.errors import InvalidTaskError, SettingError, WarrenerError
from warrener.transports.manager import Manager, open_manager

T = TypeVar("T")

Url = Annotated[str | None, typer.Option(help="The engine. Default: SOURCE_URL.")]
Name = Annotated[str, typer.Argument(help="The process's key, or the state machine's name.")]
InstanceId = Annotated[str, typer.Argument(help="The instance's id, as `start` printed it.")]
Variables = Annotated[str, typer.Argument(help="A JSON object.")]
Version = Annotated[int | None, typer.Option(min=1, help="Default: the latest.")]
Key = Annotated[str | None, typer.Option(help="The business key, or the execution's name.")]

app = typer.Typer(
    help="Deploy, start and repair processes on Camunda or Step Functions.", no_args_is_help=True
)


@app.command()
def deploy(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="BPMN or JSON.")],
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Create or update the processes in a file."""
    try:
        source = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise WarrenerError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    deployed = _with_engine(url, lambda engine: engine.deploy(file.name, source))
    _print_rows(deployed, ("name", "version", "id"), as_json)


@app.command("list")
def list_(url: Url = None, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List the latest version of each process."""
    found = _with_engine(url, lambda engine: _first(limit, engine.processes()))
    _print_rows(found, ("name", "version", "id"), as_json)


@app.command()
def get(name: Name, version: Version = None, url: Url = None, as_json: AsJson = False) -> None:
    """Print a process's definition."""
    process = _with_engine(url, lambda engine: engine.get(name, version))
    if as_json:
        return print_json(process)
    typer.echo(process.source)


@app.command()
def start(
    name: Name,
    variables: Variables = "{}",
    key: Key = None,
    version: Version = None,
    url: Url = None,
) -> None:
    """Start an instance, and print its id."""
    values = _parse_variables(variables)
    typer.echo(
        _with_engine(url, lambda engine: engine.start(name, values, key=key, version=version)).id
    )


@app.command()
def instances(name: Name, url: Url = None, limit: Limit = 100, as_json: AsJson = False) -> None:
    """List a process's instances, newest first."""
    found = _with_engine(url, lambda engine: _first(limit, engine.instances(name)))
    _print_rows(found, ("id", "state", "key", "started"), as_json)


@app.command()
def show(id: InstanceId, url: Url = None) -> None:
    """Print an instance's state and output as JSON."""
    print_json(_with_engine(url, lambda engine: engine.instance(id)))


@app.command()
def cancel(id: InstanceId, url: Url = None) -> None:
    """End a running instance."""
    _with_engine(url, lambda engine: engine.cancel(id))
    typer.echo("Cancelled.")


@app.command()
def set_variables(id: InstanceId, variables: Variables, url: Url = None) -> None:
    """Add to or replace a running instance's variables. Camunda only."""
    values = _parse_variables(variables)
    _with_engine(url, lambda engine: engine.set_variables(id, values))
    typer.echo("Set.")


@app.command()
def set_retries(
    task: Annotated[str, typer.Argument(help="The external task's id.")],
    retries: Annotated[int, typer.Argument(min=0, help="0 raises an incident.")],
    url: Url = None,
) -> None:
    """Set how many more attempts a task gets. Camunda only."""
    _with_engine(url, lambda engine: engine.set_retries(task, retries))
    typer.echo("Set.")


@app.command()
def publish(
    message: Annotated[str, typer.Argument(help="The message's name in the model.")],
    variables: Variables = "{}",
    key: Annotated[str | None, typer.Option(help="The instance with this business key.")] = None,
    instance: Annotated[str | None, typer.Option(help="The instance with this id.")] = None,
    match: Annotated[str, typer.Option(help="The instance with these variables, as JSON.")] = "{}",
    url: Url = None,
) -> None:
    """Give a message to the instance that waits for it. Camunda only."""
    values, wanted = _parse_variables(variables), _parse_variables(match)
    _with_engine(
        url, lambda e: e.publish(message, values, key=key, instance=instance, match=wanted)
    )
    typer.echo("Published.")


@app.command()
def incidents(
    instance: Annotated[str | None, typer.Option(help="Only this instance's.")] = None,
    url: Url = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List open incidents. Camunda only."""
    found = _with_engine(url, lambda engine: _first(limit, engine.incidents(instance)))
    _print_rows(found, ("id", "instance", "activity", "task", "message"), as_json)


@app.command()
def resolve(
    incident: Annotated[str, typer.Argument(help="The incident's id.")],
    retries: Annotated[int, typer.Option(min=1, help="Attempts that its task gets.")] = 1,
    url: Url = None,
) -> None:
    """Close an incident by running its task again. Camunda only."""
    _with_engine(url, lambda engine: engine.resolve(incident, retries))
    typer.echo("Resolved.")


def _with_engine(url: str | None, action: Callable[[Manager], Awaitable[T]]) -> T:
    env = Env.load(Path.cwd())
    if not (address := url or env.get("SOURCE_URL")):
        raise SettingError("name the engine with --url, or set SOURCE_URL")
    return with_client(lambda: open_manager(address, env), action)


async def _first(limit: int, items: AsyncIterator[T]) -> list[T]:
    found: list[T] = []
    async for item in items:
        if len(found) == limit:
            typer.echo(f"These are the first {limit:,}. Raise --limit for more.", err=True)
            break
        found.append(item)
    return found


def _parse_variables(text: str) -> Any:
    try:
        return parse_json(text, dict[str, Any])
    except InvalidTaskError as error:
        raise WarrenerError(f'variables are a JSON object, such as {{"id": 7}}: {error}') from None


def _print_rows(rows: list[Any], fields: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        return print_json(rows)
    if not rows:
        return typer.echo("There are none.")
    cells = ([getattr(row, field) or None for field in fields] for row in rows)
    console().print(table(map(str.capitalize, fields), cells))
