"""A fleet's status on a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from warrener._util.text import date, plural
from warrener.cli.common import printable, table
from warrener.status import FleetStatus, WorkerStatus

_STYLES = {
    "no consumer": "bold reverse red",
    "trouble": "bold red",
    "paused": "yellow",
    "working": "green",
    "stopped": "dim",
}
_HIDDEN_WHEN_ZERO = ("Suspect", "In line")


def render(fleet: FleetStatus) -> RenderableType:
    warnings = [Text(printable(warning), "yellow") for warning in fleet.warnings]
    if not fleet.workers:
        return Group(Text("No workers here, and none running. Make one: warrener new"), *warnings)
    notes = [note for worker in fleet.workers for note in _notes(worker)] + warnings
    return Group(_table(fleet.workers), *([Text(), *notes] if notes else ()))


def _table(workers: list[WorkerStatus]) -> Table:
    rows = [_figures(worker) for worker in workers]
    headings = [
        h for h in rows[0] if h not in _HIDDEN_WHEN_ZERO or any(row[h] != 0 for row in rows)
    ]
    figures = [Column(heading, justify="right", no_wrap=True) for heading in headings]
    cells = (
        [w.type, Text(w.state, _STYLES.get(w.state, "")), *(_cell(row[h]) for h in headings)]
        for w, row in zip(workers, rows, strict=True)
    )
    return table(["Worker", "State", *figures], cells, wrap=["Worker"], collapse_padding=True)


def _figures(worker: WorkerStatus) -> dict[str, float | None]:
    return {
        "Procs": len(worker.processes) + worker.silent,
        "Ready": worker.ready,
        "Run": worker.running,
        "Delayed": worker.delayed,
        "Suspect": worker.suspects,
        "In line": worker.in_line,
        "Stash": worker.stashed,
        "Done/s": round(worker.rate, 1) if worker.rate < 100 else round(worker.rate),
        "Fail/5m": worker.recent_failures,
    }


def _cell(number: float | None) -> Text:
    if number is None:
        return Text("?", "yellow")
    return Text(f"{number:,}") if number else Text("0", "dim")


def _notes(worker: WorkerStatus) -> Iterator[Text]:
    def note(text: str, style: str = "") -> Text:
        return Text(printable(f"{worker.type}: {text}"), style)

    if worker.state == "no consumer":
        yield note(f"{plural(worker.waiting, 'task')} waiting, and no process to run them.", "red")
    if worker.silent:
        yield note(f"{plural(worker.silent, 'consumer')} did not answer a ping.", "yellow")
    for process in worker.processes:
        name = f"pid {process.pid} on {process.host}"
        if process.state not in ("consuming", "paused"):
            yield note(f"{name}: {process.state}.", "yellow")
        if process.probes_port:
            yield note(f"{name}: probes on port {process.probes_port}.")
    if schedule := worker.schedule:
        yield note(
            f"runs {schedule.text}; last {_when(schedule.last_run)}, "
            f"next {_when(schedule.next_run)}."
        )


def _when(moment: float | None) -> str:
    return date(moment) if moment else "unknown"
