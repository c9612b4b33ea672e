"""`warrener stash list|show|replay|purge`."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from warrener._util.text import plural
from warrener.cli.common import AsJson, WorkerType, Yes, print_json, with_client
from warrener.client.stash import Progress, Selection, StashedTask, StashQueue
from warrener.env import Env
from warrener.errors import WarrenerError
from warrener.protocol.message import Message
from warrener.transports import open_transport

Ids = Annotated[list[str] | None, typer.Option("--id", help="Only this task. May be repeated.")]
Reason = Annotated[str | None, typer.Option(help="Only tasks whose reason has this text in it.")]
OptionalLimit = Annotated[int | None, typer.Option(min=1, help="At most this many, oldest first.")]
Source = Annotated[
    str | None, typer.Option("--from", metavar="QUEUE", help="Read this queue, not stash/TYPE.")
]

app = typer.Typer(
    help="See the tasks that were given up on; replay or purge them.", no_args_is_help=True
)


@app.command("list")
def list_(
    type: WorkerType,
    ids: Ids = None,
    reason: Reason = None,
    limit: OptionalLimit = 50,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """List stashed tasks, oldest first. Removes nothing."""
    from warrener.cli.stash_view import print_tasks

    read = StashedTask.from_message if as_json else StashedTask.preview
    tasks, total = _read_tasks(type, source, Selection(ids or (), reason, limit), read)
    if as_json:
        return print_json(tasks)
    print_tasks(source or type, tasks, total, truncated=len(tasks) == limit and limit < total)


@app.command()
def show(
    type: WorkerType,
    id: Annotated[str | None, typer.Argument(help="Default: the oldest task.")] = None,
    ids: Ids = None,
    reason: Reason = None,
    limit: OptionalLimit = None,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """Show a stashed task's traceback and body, with secrets masked."""
    from warrener.cli.stash_view import print_task

    wanted = {*(ids or ()), *([id] if id else ())}
    selection = Selection(wanted, reason, limit or len(wanted) or 1)
    tasks, total = _read_tasks(type, source, selection, StashedTask.from_message)
    if not tasks:
        raise WarrenerError(f"no such task among the {total:,} in the stash of {type}")
    if as_json:
        return print_json(tasks)
    for task in tasks:
        print_task(task)


@app.command()
def replay(
    type: WorkerType,
    ids: Ids = None,
    reason: Reason = None,
    limit: OptionalLimit = None,
    source: Source = None,
) -> None:
    """Send stashed tasks back to their worker. Safe to interrupt."""
    _remove(type, source, Selection(ids or (), reason, limit), replay=True)


@app.command()
def purge(
    type: WorkerType,
    ids: Ids = None,
    reason: Reason = None,
    limit: OptionalLimit = None,
    source: Source = None,
    yes: Yes = False,
) -> None:
    """Delete stashed tasks for good. Asks first."""

    async def count(stash: StashQueue) -> int:
        total = await stash.count()
        if not ids and reason is None:
            return min(total, limit or total)
        with _progress("Counting", total) as advance:
            return await stash.browse(Selection(ids or (), reason, limit), lambda _: None, advance)

    # Only the counted tasks are deleted. Any that are stashed during the prompt stay.
    if not yes and (limit := with_client(lambda: _open_stash(type, source), count)):
        typer.confirm(f"Delete {plural(limit, 'task')} of {type} for good?", abort=True)
    _remove(type, source, Selection(ids or (), reason, limit), replay=False)


def _remove(type: str, source: str | None, selection: Selection, *, replay: bool) -> None:
    doing, done = ("Replaying", "Replayed") if replay else ("Purging", "Purged")

    async def remove(stash: StashQueue) -> None:
        with _progress(doing, await stash.count()) as advance:
            count = await (stash.replay if replay else stash.purge)(selection, advance)
        typer.echo(f"{done} {plural(count, 'task')}; {await stash.count():,} in the stash.")

    with_client(lambda: _open_stash(type, source), remove)


def _read_tasks(
    type: str, source: str | None, selection: Selection, read: Callable[[Message], StashedTask]
) -> tuple[list[StashedTask], int]:
    async def browse(stash: StashQueue) -> tuple[list[StashedTask], int]:
        tasks: list[StashedTask] = []
        total = await stash.count()
        with _progress("Reading", total) as advance:
            await stash.browse(selection, lambda message: tasks.append(read(message)), advance)
        return tasks, total

    return with_client(lambda: _open_stash(type, source), browse)


@asynccontextmanager
async def _open_stash(type: str, source: str | None) -> AsyncIterator[StashQueue]:
    transport = open_transport(Env.load(Path.cwd()))
    try:
        yield StashQueue(transport, type, source)
    finally:
        await transport.close()


@contextmanager
def _progress(doing: str, total: int) -> Iterator[Progress]:
    from rich import console, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    stderr, hidden = console.Console(stderr=True), not sys.stderr.isatty()
    with progress.Progress(*columns, console=stderr, transient=True, disable=hidden) as bar:
        line = bar.add_task(doing, total=total)
        yield lambda: bar.advance(line)
