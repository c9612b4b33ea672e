"""Tracked errors on a terminal. Text from an event is escaped with `one_line`."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Column
from rich.text import Text

from warrener._util.text import ago, date, plural, shorten
from warrener.cli.common import console, one_line, print_fields, show_json, table
from warrener.tracking.admin.filters import Tally
from warrener.tracking.admin.groups import SHORT_ID, Group
from warrener.tracking.cleanup import Payload, as_text
from warrener.tracking.grouping.frames import frame_of
from warrener.tracking.grouping.key import describe_rule
from warrener.tracking.labels import environment_of, level_of, tags_of
from warrener.tracking.sentry import sentry_fields

_LONGEST_LINE = 160
_FRAMES_WITH_SOURCE = 3
_LINES_AROUND = 2
_LAST_BREADCRUMBS = 10
_MORE = "\nThere are more: raise --limit."


def print_groups(groups: list[Group], more: bool) -> None:
    columns: dict[str, list[str]] = {
        "Id": [group.group_hash[:SHORT_ID] for group in groups],
        "Project": [group.project for group in groups],
        "Status": [group.status for group in groups],
        "Count": [f"{group.count:,}" for group in groups],
        "Users": [f"{group.users:,}" for group in groups],
        "Last seen": [ago(group.last_seen) for group in groups],
        "Title": [shorten(group.title, _LONGEST_LINE) for group in groups],
    }
    if len({group.project_id for group in groups}) == 1:
        del columns["Project"]
    if set(columns["Status"]) == {"open"}:
        del columns["Status"]
    headers = (
        Column(name, justify="right", no_wrap=True) if name in ("Count", "Users") else name
        for name in columns
    )
    console().print(table(headers, zip(*columns.values(), strict=True), wrap=["Title"]))
    if more:
        console().print(_MORE)


def print_tallies(name: str, tallies: list[Tally], more: bool) -> None:
    heading = one_line(name).capitalize()
    headers = (heading, Column("Count", justify="right"), Column("Errors", justify="right"))
    rows = ((each.value, f"{each.count:,}", f"{each.errors:,}") for each in tallies)
    console().print(table(headers, rows, wrap=[heading]))
    if more:
        console().print(_MORE)


def print_occurrence(group: Group, payload: Payload) -> None:
    out = console()
    out.print(Text(one_line(payload["title"]), "bold"), end="\n\n")
    fields = _fields(group, payload)
    print_fields({label: one_line(as_text(value)) for label, value in fields.items() if value})
    frames = payload.get("backtrace") or []
    own_first = sorted(range(len(frames)), key=lambda rank: not frame_of(frames[rank]).in_app)
    in_full = own_first[:_FRAMES_WITH_SOURCE]
    lines = [line for rank, frame in enumerate(frames) for line in _frame(frame, rank in in_full)]
    _section(out, "Backtrace, innermost first", lines)
    _section(out, "Breadcrumbs", list(_breadcrumbs(payload.get("breadcrumbs"))))
    for name in ("context", "addons"):
        if payload.get(name):
            out.print(f"\n{name.capitalize()}", style="bold")
            show_json(out, payload[name], margin="  ")


def _fields(group: Group, payload: Payload) -> dict[str, Any]:
    return {
        "Id": group.group_hash[:SHORT_ID],
        "Project": group.project,
        "Status": f"{group.status} {group.terms}" if group.terms else group.status,
        "Seen": f"{plural(group.count, 'time')}, by {plural(group.users, 'known user')}",
        "First": f"{date(group.first_seen)} ({ago(group.first_seen)})",
        "Last": f"{date(group.last_seen)} ({ago(group.last_seen)})",
        "Grouped by": describe_rule(group.grouped_by),
        "Event id": sentry_fields(payload).get("event_id"),
        "Event time": sentry_fields(payload).get("timestamp"),
        "Level": level_of(payload),
        "Environment": environment_of(payload),
        "Release": payload.get("release"),
        "Tags": tags_of(payload),
        "User": payload.get("user"),
    }


def _section(out: Console, heading: str, lines: list[Text]) -> None:
    if lines:
        out.print(f"\n{heading}", style="bold")
    for line in lines:
        out.print(Text("  ") + line, soft_wrap=True)


def _frame(frame: Payload, in_full: bool) -> Iterator[Text]:
    parts = (frame.get(name) for name in ("file", "line", "column"))
    place = one_line(":".join(str(part) for part in parts if part))
    yield Text.assemble((one_line(frame.get("function") or "?"), "cyan"), "  ", place)
    if not in_full:
        return
    for row in frame.get("sourceCode") or ():
        number, thrown_at = row["line"] or 0, frame.get("line") or 0
        if abs(number - thrown_at) <= _LINES_AROUND:
            arrow, style = (">", "") if number == thrown_at else (" ", "dim")
            code = one_line((row["content"] or "").expandtabs(4))
            yield Text(f"  {arrow} {number:>5}  {code}", style)
    for argument in frame.get("arguments") or ():
        yield Text(f"    {one_line(shorten(argument, _LONGEST_LINE))}", "dim")


def _breadcrumbs(crumbs: Any) -> Iterator[Text]:
    for crumb in crumbs[-_LAST_BREADCRUMBS:] if isinstance(crumbs, list) else ():
        parts = [crumb]
        if isinstance(crumb, dict):
            parts = [crumb.get(name) for name in ("category", "message", "data")]
        line = "  ".join(as_text(part) for part in parts if part)
        yield Text(one_line(shorten(line, _LONGEST_LINE)))
