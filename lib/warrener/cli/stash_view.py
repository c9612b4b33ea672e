"""Stashed tasks on a terminal."""

import json
from collections import Counter

from rich.table import Column
from rich.text import Text

from warrener.cli import common
from warrener.cli.common import plural, print_fields, printable, table
from warrener.client.stash import Entry

_COMMONEST = 5


def print_table(name: str, entries: list[Entry], total: int, cut: bool) -> None:
    console = common.console()
    if not entries:
        found = f"None of its {plural(total, 'task')} matches." if total else "It is empty."
        return console.print(f"The stash of {name}: {found}")
    columns = [
        Column("Id", style="cyan", overflow="fold", max_width=36, min_width=8),
        Column("Stashed (UTC)", no_wrap=True),
        Column("Tries", justify="right", no_wrap=True),
        Column("Reason", ratio=3, min_width=16),
    ]
    rows = [[e.id, _when(e)[5:16], e.attempts, Text(printable(e.reason))] for e in entries]
    if console.width >= 120:
        columns.append(Column("Body", style="dim", no_wrap=True, ratio=2))
        for row, entry in zip(rows, entries, strict=True):
            row.append(json.dumps(entry.body, ensure_ascii=False)[:200])
    console.print(table(columns, rows, expand=True))
    reasons = Counter(entry.reason for entry in entries)
    if len(reasons) < len(entries):
        console.print()
        for reason, times in reasons.most_common(_COMMONEST):
            console.print(f"{times:>6,}  {printable(reason)}", no_wrap=True, overflow="ellipsis")
    more = " Raise --limit for more." if cut else ""
    console.print(f"\n{len(entries):,} of {plural(total, 'stashed task')}.{more}")


def print_entry(entry: Entry) -> None:
    console = common.console()
    fields = {
        "Id": entry.id or "-",
        "Stashed": f"{_when(entry)} UTC" if entry.stashed_at else "-",
        "Attempts": str(entry.attempts),
        "Size": plural(entry.size, "byte"),
        "Reason": entry.reason,
    }
    print_fields(fields)
    if entry.traceback:
        console.print(f"\n{printable(entry.traceback).rstrip()}", style="dim", soft_wrap=True)
    console.line()
    common.show_json(console, entry.body)
    console.line()


def _when(entry: Entry) -> str:
    return f"{entry.stashed_at:%Y-%m-%d %H:%M:%S}" if entry.stashed_at else ""
