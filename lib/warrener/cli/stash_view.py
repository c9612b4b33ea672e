"""Stashed tasks on a terminal."""

import json
from collections import Counter

from rich import box
from rich.table import Column, Table
from rich.text import Text

from warrener.cli import common
from warrener.cli.common import plural, printable
from warrener.client.stash import Entry

_COMMONEST = 5


def print_table(name: str, entries: list[Entry], total: int, cut: bool) -> None:
    console = common.console()
    if not entries:
        found = f"None of its {plural(total, 'task')} matches." if total else "It is empty."
        return console.print(f"The stash of {name}: {found}")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=True)
    table.add_column("Id", style="cyan", overflow="fold", max_width=36, min_width=8)
    table.add_column("Stashed (UTC)", no_wrap=True)
    table.add_column("Tries", justify="right", no_wrap=True)
    table.add_column("Reason", ratio=3, min_width=16)
    if shows_bodies := console.width >= 120:
        table.add_column("Body", style="dim", no_wrap=True, ratio=2)
    for entry in entries:
        cells = [entry.id or "-", _when(entry)[5:16], str(entry.attempts), entry.reason]
        if shows_bodies:
            cells.append(json.dumps(entry.body, ensure_ascii=False)[:200])
        table.add_row(*(Text(printable(cell)) for cell in cells))
    console.print(table, end="\n")
    reasons = Counter(entry.reason for entry in entries)
    if len(reasons) < len(entries):
        console.print()
        for reason, times in reasons.most_common(_COMMONEST):
            console.print(f"{times:>6,}  {printable(reason)}", no_wrap=True, overflow="ellipsis")
    more = " Raise --limit for more." if cut else ""
    console.print(f"\n{len(entries):,} of {plural(total, 'stashed task')}.{more}")


def print_entry(entry: Entry) -> None:
    console = common.console()
    facts = Table.grid(Column(style="bold"), Column(overflow="fold"), padding=(0, 2))
    for label, value in {
        "Id": entry.id or "-",
        "Stashed": f"{_when(entry)} UTC" if entry.stashed_at else "-",
        "Attempts": str(entry.attempts),
        "Size": plural(entry.size, "byte"),
        "Reason": entry.reason,
    }.items():
        facts.add_row(label, Text(printable(value)))
    console.print(facts)
    if entry.traceback:
        console.print(f"\n{printable(entry.traceback).rstrip()}", style="dim", soft_wrap=True)
    console.line()
    common.show_json(console, entry.body)
    console.line()


def _when(entry: Entry) -> str:
    return f"{entry.stashed_at:%Y-%m-%d %H:%M:%S}" if entry.stashed_at else ""
