"""What all commands share: running a coroutine, reading arguments and printing."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from textwrap import indent
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import typer

from warrener.errors import WarrenerError
from warrener.protocol import payloads

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Column, Table

C = TypeVar("C")
T = TypeVar("T")

_LONGEST_COLOURED = 50_000
_WIDTH_IN_A_PIPE = 240

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, help="At most this many.")]
WorkerType = Annotated[str, typer.Argument(help="The worker's type, such as billing/invoices.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def launch(app: typer.Typer) -> None:
    """Run a command. A `WarrenerError` prints its message, with no traceback, and exits with 1."""
    try:
        app()
    except WarrenerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def run_async(command: Coroutine[Any, Any, T]) -> T:
    import logging

    import uvloop

    for library in ("aiormq", "aio_pika"):  # their failures reach the user as our errors
        logging.getLogger(library).addHandler(logging.NullHandler())
    return uvloop.run(command)


def with_client(
    connect: Callable[[], AbstractAsyncContextManager[C]], action: Callable[[C], Awaitable[T]]
) -> T:
    """Open a client on a new event loop, run `action` with it, and close it."""

    async def connected() -> T:
        async with connect() as client:
            return await action(client)

    return run_async(connected())


def parse_json(argument: str, type: Any = Any) -> Any:
    return payloads.Decoder[Any](type)(os.fsencode(argument))


def print_json(value: object) -> None:
    typer.echo(msgspec.json.encode(value, enc_hook=lambda array: array.tolist()))


def print_list(items: list[T], show: Callable[[list[T]], None], empty: str, as_json: bool) -> None:
    """Print `items` as JSON or with `show`. Without JSON, an empty list prints `empty`."""
    if as_json:
        return print_json(items)
    return show(items) if items else typer.echo(empty)


def console() -> Console:
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_PIPE
    return console


def printable(text: str) -> str:
    """Escape control characters, so that a task's text cannot send commands to the terminal."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(value: object) -> str:
    return printable(str(value)).replace("\n", r"\n")


def table(
    columns: Iterable[str | Column],
    rows: Iterable[Iterable[object]],
    wrap: Collection[str] | None = None,
    **options: Any,
) -> Table:
    """Make a table to print with `console()`. Every cell but a rich `Text` is escaped.

    If `wrap` is given, only the columns that it names may take several lines.
    """
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    def column(name: str) -> Column:
        no_wrap = wrap is not None and name not in wrap
        return Column(name, style="cyan" if name == "Id" else "", no_wrap=no_wrap, overflow="fold")

    def cell(value: object) -> Text:
        return value if isinstance(value, Text) else Text("-" if value is None else one_line(value))

    headers = (column(each) if isinstance(each, str) else each for each in columns)
    result = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, **options)
    for row in rows:
        result.add_row(*map(cell, row))
    return result


def print_fields(fields: Mapping[str, str]) -> None:
    """Print each value beside its label."""
    from rich.table import Column, Table

    grid = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for label, value in fields.items():
        grid.add_row(label, printable(value))
    console().print(grid)


def show_json(out: Console, value: object, margin: str = "") -> None:
    """Print indented JSON. Long text is not coloured, as that takes seconds per megabyte."""
    from rich.highlighter import JSONHighlighter

    text = indent(printable(json.dumps(value, ensure_ascii=False, indent=2)), margin)
    if len(text) > _LONGEST_COLOURED:
        print(text, file=out.file)
    else:
        out.print(JSONHighlighter()(text), soft_wrap=True)
