"""`warrener errors list|show|count|resolve|ignore|reopen|delete`."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from warrener._util.text import plural
from warrener.cli.common import AsJson, Limit, one_line, print_json, print_list
from warrener.cli.tracker.common import Yes, with_database
from warrener.cli.tracker.times import parse_time
from warrener.errors import WarrenerError

if TYPE_CHECKING:
    from warrener.db import Mongo
    from warrener.tracking.admin.filters import Filter, Tally
    from warrener.tracking.admin.groups import Group
    from warrener.tracking.cleanup import Payload
    from warrener.tracking.marks import Mark
    from warrener.tracking.projects import Project


class StatusFilter(StrEnum):
    open = "open"
    resolved = "resolved"
    ignored = "ignored"
    all = "all"


Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="As `list` shows them.")]
ProjectFilter = Annotated[
    str | None, typer.Option("--project", "-p", help="Only this project, by name or id.")
]
Environment = Annotated[str | None, typer.Option(help="Only events from this environment.")]
Release = Annotated[str | None, typer.Option(help="Only events of this release.")]
Level = Annotated[str | None, typer.Option(help="Only events of this level, such as warning.")]
User = Annotated[str | None, typer.Option(help="Only events of the user with this id.")]
Tags = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only events with this tag.")
]

app = typer.Typer(
    help="See the tracked errors; resolve, ignore or delete them.", no_args_is_help=True
)


@app.command("list")
def list_(
    search: Annotated[str, typer.Argument(help="Only titles with these words in them.")] = "",
    status: StatusFilter = StatusFilter.open,
    environment: Environment = None,
    release: Release = None,
    level: Level = None,
    user: User = None,
    tag: Tags = None,
    event_id: Annotated[str | None, typer.Option(help="Only the error with this event.")] = None,
    limit: Limit = 20,
    project: ProjectFilter = None,
    as_json: AsJson = False,
) -> None:
    """List errors, the most recently seen first."""
    from warrener.cli.tracker.errors_view import print_groups
    from warrener.tracking.admin import browse, groups

    where = _filter(environment, release, level, user, tag, event_id)
    statuses = groups.STATUS_FILTERS[status]

    async def find(db: Mongo) -> list[Group]:
        projects = await _projects(db, project)
        return await browse.list_groups(
            db, projects, statuses=statuses, search=search, where=where, limit=limit + 1
        )

    found = with_database(find)
    kind = "errors" if status is StatusFilter.all else f"{status} errors"
    empty = f"No {kind} match." if search or where else f"No {kind}."
    print_list(found[:limit], lambda shown: print_groups(shown, len(found) > limit), empty, as_json)


@app.command()
def show(
    id: Annotated[str, typer.Argument(help="As `list` shows it, or an SDK's event id.")],
    first: Annotated[bool, typer.Option("--first", help="Its first occurrence.")] = False,
    environment: Environment = None,
    release: Release = None,
    level: Level = None,
    user: User = None,
    tag: Tags = None,
    project: ProjectFilter = None,
    as_json: AsJson = False,
) -> None:
    """Show an error's latest occurrence: its frames, breadcrumbs and context."""
    from warrener.cli.tracker.errors_view import print_occurrence
    from warrener.tracking.admin.groups import choose_group, event_id_in, read_occurrence

    async def read(db: Mongo) -> tuple[Group, Payload]:
        group = await choose_group(db, await _projects(db, project), id)
        where = _filter(environment, release, level, user, tag, event_id_in(id, group))
        return group, await read_occurrence(db, group, first=first, where=where)

    group, payload = with_database(read)
    if as_json:
        return print_json(msgspec.to_builtins(group) | {"payload": payload})
    print_occurrence(group, payload)


@app.command()
def count(
    by: Annotated[str, typer.Argument(help="environment, release, level, user or tag:NAME.")],
    error: Annotated[str | None, typer.Option(metavar="ID", help="Only this error.")] = None,
    environment: Environment = None,
    release: Release = None,
    level: Level = None,
    user: User = None,
    tag: Tags = None,
    limit: Limit = 20,
    project: ProjectFilter = None,
    as_json: AsJson = False,
) -> None:
    """Count the stored events by their environment, release, level, user or a tag."""
    from warrener.cli.tracker.errors_view import print_tallies
    from warrener.tracking.admin.filters import count_by
    from warrener.tracking.admin.groups import choose_group

    where = _filter(environment, release, level, user, tag)

    async def read(db: Mongo) -> list[Tally]:
        projects = await _projects(db, project)
        if error is None:
            return await count_by(db, projects, by, where=where)
        group = await choose_group(db, projects, error)
        own = [each for each in projects if each.id == group.project_id]
        return await count_by(db, own, by, where=where, group_hash=group.group_hash)

    found = with_database(read)
    more, empty = len(found) > limit, f"No event has a value for {one_line(by)}."
    print_list(found[:limit], lambda shown: print_tallies(by, shown, more), empty, as_json)


@app.command()
def resolve(
    ids: Ids,
    next_release: Annotated[
        bool, typer.Option("--next-release", help="Expect it until a new release is deployed.")
    ] = False,
    project: ProjectFilter = None,
    as_json: AsJson = False,
) -> None:
    """Mark errors as fixed. One that comes back is listed as regressed, and alerts again."""
    _mark(ids, "resolved", project, as_json, next_release=next_release)


@app.command()
def ignore(
    ids: Ids,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 12h, 7d or 2030-01-31T09:00 (UTC).")
    ] = None,
    count: Annotated[int | None, typer.Option(help="Until it occurs this many more times.")] = None,
    project: ProjectFilter = None,
    as_json: AsJson = False,
) -> None:
    """Hide errors and stop their alerts. They are still counted."""
    end = None if until is None else parse_time(until)
    _mark(ids, "ignored", project, as_json, until=end, count=count)


@app.command()
def reopen(ids: Ids, project: ProjectFilter = None, as_json: AsJson = False) -> None:
    """Undo `resolve` or `ignore`."""
    _mark(ids, None, project, as_json)


@app.command()
def delete(ids: Ids, project: ProjectFilter = None, yes: Yes = False) -> None:
    """Delete errors with all their events. One that recurs is a new error."""
    from warrener.tracking.admin import choose_group, delete_group

    async def choose(db: Mongo) -> list[Group]:
        projects = await _projects(db, project)
        groups = [await choose_group(db, projects, id) for id in ids]
        return list({group.id: group for group in groups}.values())

    async def delete_all(db: Mongo) -> None:
        for group in chosen:
            await delete_group(db, group)
            typer.echo(f"Deleted: {one_line(group.title[:200])}")

    chosen = with_database(choose)
    if not yes:
        events = plural(sum(group.count for group in chosen), "event")
        typer.confirm(f"Delete {plural(len(chosen), 'error')} with {events} for good?", abort=True)
    with_database(delete_all)


def _mark(
    ids: list[str], mark: Mark | None, project: str | None, as_json: bool, **terms: Any
) -> None:
    from warrener.tracking.admin.groups import SHORT_ID, choose_group
    from warrener.tracking.admin.marks import mark_group, releases_of

    async def mark_all(db: Mongo) -> list[Group]:
        projects = await _projects(db, project)
        # Every id is looked up first, so that one wrong id changes nothing.
        chosen = [await choose_group(db, projects, id) for id in ids]
        for group in chosen if terms.get("next_release") else ():
            await releases_of(db, group)
        return [await mark_group(db, group, mark, **terms) for group in chosen]

    marked = with_database(mark_all)
    if as_json:
        return print_json(marked)
    for group in marked:
        done = (mark or "reopened").capitalize()
        end = f" {group.terms}" if group.terms else ""
        typer.echo(f"{done} {group.group_hash[:SHORT_ID]}{end}: {one_line(group.title[:200])}")


def _filter(
    environment: str | None,
    release: str | None,
    level: str | None,
    user: str | None,
    pairs: list[str] | None,
    event_id: str | None = None,
) -> Filter:
    from warrener.tracking.admin.filters import Filter

    tags = {}
    for pair in pairs or ():
        name, sign, value = pair.partition("=")
        if not (name and sign) or name in tags:
            raise WarrenerError(f"--tag takes NAME=VALUE, once for each name, not {pair!r}")
        tags[name] = value
    return Filter(
        environment=environment,
        release=release,
        level=level,
        user=user,
        tags=tags,
        event_id=event_id,
    )


async def _projects(db: Mongo, name: str | None) -> list[Project]:
    from warrener.tracking.admin.projects import choose_project, list_projects

    return await list_projects(db) if name is None else [await choose_project(db, name)]
