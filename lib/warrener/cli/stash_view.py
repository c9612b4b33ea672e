"""Stashed tasks on a terminal."""

import json
from collections import Counter

from rich.table import Column
from rich.text import Text

from warrener._util.text import plural
from warrener.cli import common
from warrener.cli.common import print_fields, printable, table
from warrener.client.stash import StashedTask

_COMMONEST = 5


def print_tasks(name: str, tasks: list[StashedTask], total: int, truncated: bool) -> None:
    console = common.console()
    if not tasks:
        found = f"None of its {plural(total, 'task')} matches." if total else "It is empty."
        return console.print(f"The stash of {name}: {found}")
    columns = [
        Column("Id", style="cyan", overflow="fold", max_width=36, min_width=8),
        Column("Stashed (UTC)", no_wrap=True),
        Column("Tries", justify="right", no_wrap=True),
        Column("Reason", ratio=3, min_width=16),
    ]
    rows = [[t.id, _when(t)[5:16], t.attempts, Text(printable(t.reason))] for t in tasks]
    if console.width >= 120:
        columns.append(Column("Body", style="dim", no_wrap=True, ratio=2))
        for row, task in zip(rows, tasks, strict=True):
            row.append(json.dumps(task.body, ensure_ascii=False)[:200])
    console.print(table(columns, rows, expand=True))
    reasons = Counter(task.reason for task in tasks)
    if len(reasons) < len(tasks):
        console.print()
        for reason, times in reasons.most_common(_COMMONEST):
            console.print(f"{times:>6,}  {printable(reason)}", no_wrap=True, overflow="ellipsis")
    more = " Raise --limit for more." if truncated else ""
    console.print(f"\n{len(tasks):,} of {plural(total, 'stashed task')}.{more}")


def print_task(task: StashedTask) -> None:
    console = common.console()
    fields = {
        "Id": task.id or "-",
        "Stashed": f"{_when(task)} UTC" if task.stashed_at else "-",
        "Attempts": str(task.attempts),
        "Size": plural(task.size, "byte"),
        "Reason": task.reason,
    }
    print_fields(fields)
    if task.traceback:
        console.print(f"\n{printable(task.traceback).rstrip()}", style="dim", soft_wrap=True)
    console.line()
    common.show_json(console, task.body)
    console.line()


def _when(task: StashedTask) -> str:
    return f"{task.stashed_at:%Y-%m-%d %H:%M:%S}" if task.stashed_at else ""
