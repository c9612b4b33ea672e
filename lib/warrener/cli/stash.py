"""`warrener stash list|show|replay|purge`."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warrener.cli.common import AsJson, WorkerType, Yes, plural, print_json, run
from warrener.client.stash import Entry, Selection, Stash
from warrener.env import Env
from warrener.errors import WarrenerError
from warrener.protocol.message import Message
from warrener.transports import open_transport

if TYPE_CHECKING:
    from warrener.client.stash import Progress

Ids = Annotated[list[str] | None, typer.Option("--id", help="Only this task. May be repeated.")]
Reason = Annotated[str | None, typer.Option(help="Only tasks whose reason has this text in it.")]
Limit = Annotated[int | None, typer.Option(min=1, help="At most this many, oldest first.")]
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
    limit: Limit = 50,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """List stashed tasks, oldest first. Removes nothing."""
    from warrener.cli.stash_view import print_table

    read = Entry.of if as_json else Entry.glance
    entries, total = run(_entries(type, source, Selection(ids or (), reason, limit), read))
    if as_json:
        return print_json(entries)
    print_table(source or type, entries, total, cut=len(entries) == limit and limit < total)


@app.command()
def show(
    type: WorkerType,
    id: Annotated[str | None, typer.Argument(help="Default: the oldest task.")] = None,
    ids: Ids = None,
    reason: Reason = None,
    limit: Limit = None,
    source: Source = None,
    as_json: AsJson = False,
) -> None:
    """Show a stashed task's traceback and body, with secrets masked."""
    from warrener.cli.stash_view import print_entry

    wanted = {*(ids or ()), *([id] if id else ())}
    entries, total = run(
        _entries(type, source, Selection(wanted, reason, limit or len(wanted) or 1))
    )
    if not entries:
        raise WarrenerError(f"no such task among the {total:,} in the stash of {type}")
    if as_json:
        return print_json(entries)
    for entry in entries:
        print_entry(entry)


@app.command()
def replay(
    type: WorkerType,
    ids: Ids = None,
    reason: Reason = None,
    limit: Limit = None,
    source: Source = None,
) -> None:
    """Send stashed tasks back to their worker. Safe to interrupt."""

    async def replay() -> None:
        async with _opened(type, source) as stash:
            with _progress("Replaying", await stash.count()) as advance:
                done = await stash.replay(Selection(ids or (), reason, limit), advance)
            typer.echo(f"Replayed {plural(done, 'task')}; {await stash.count():,} in the stash.")

    run(replay())


@app.command()
def purge(
    type: WorkerType,
    ids: Ids = None,
    reason: Reason = None,
    limit: Limit = None,
    source: Source = None,
    yes: Yes = False,
) -> None:
    """Delete stashed tasks for good. Asks first."""

    async def count() -> int:
        async with _opened(type, source) as stash:
            total = await stash.count()
            if not ids and reason is None:
                return min(total, limit or total)
            with _progress("Counting", total) as advance:
                return await stash.look(
                    Selection(ids or (), reason, limit), lambda _: None, advance
                )

    async def purge(most: int | None) -> None:
        async with _opened(type, source) as stash:
            with _progress("Purging", await stash.count()) as advance:
                done = await stash.purge(Selection(ids or (), reason, most), advance)
            typer.echo(f"Purged {plural(done, 'task')}; {await stash.count():,} in the stash.")

    if yes:
        return run(purge(limit))
    # What is stashed while the question waits was not asked about, and stays.
    if agreed := run(count()):
        typer.confirm(f"Delete {plural(agreed, 'task')} of {type} for good?", abort=True)
    run(purge(agreed))


async def _entries(
    type: str, source: str | None, selection: Selection, read: Callable[[Message], Entry] = Entry.of
) -> tuple[list[Entry], int]:
    entries: list[Entry] = []
    async with _opened(type, source) as stash:
        total = await stash.count()
        with _progress("Reading", total) as advance:
            await stash.look(selection, lambda message: entries.append(read(message)), advance)
    return entries, total


@asynccontextmanager
async def _opened(type: str, source: str | None) -> AsyncIterator[Stash]:
    transport = open_transport(Env.load(Path.cwd()))
    try:
        yield Stash(transport, type, source)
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
