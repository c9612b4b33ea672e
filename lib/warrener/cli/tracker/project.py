"""`warrener project`: making, listing, configuring and deleting projects."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warrener._util.text import plural
from warrener.cli.common import AsJson, console, one_line, print_json, table
from warrener.cli.tracker import patterns, rules
from warrener.cli.tracker.common import (
    Period,
    ProjectName,
    Yes,
    read_project,
    with_database,
    with_project,
)
from warrener.env import Env
from warrener.errors import WarrenerError

if TYPE_CHECKING:
    from warrener.tracking.projects import Project


class Grouping(StrEnum):
    default = "default"
    by_title = "title"


app = typer.Typer(
    help="Projects of the error tracker, their alerts and their grouping.", no_args_is_help=True
)
app.add_typer(rules.app, name="rule")
app.add_typer(patterns.app, name="pattern")


@app.command()
def create(
    name: str,
    workspace: Annotated[
        str | None, typer.Option(metavar="ID", help="The Hawk workspace that it belongs to.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a project, and print its DSN and token."""
    from warrener.tracking.admin.projects import create_project

    url = _collector_url()
    _print_credentials(with_database(lambda db: create_project(db, name, workspace)), url, as_json)


@app.command()
def show(
    name: Annotated[str | None, typer.Argument(help="Its name or id.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a project's DSN and token."""
    _print_credentials(read_project(name), _collector_url(), as_json)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the projects."""
    from warrener.tracking.admin.projects import list_projects

    projects = [_summary(project) for project in with_database(list_projects)]
    if as_json:
        return print_json(projects)
    if not projects:
        return typer.echo("There is no project yet. Make one: warrener project create NAME")
    rows = (
        (
            p["id"],
            p["name"],
            p["enabledRules"],
            p["patterns"],
            _describe_rate(p["rate"]),
            _describe_days(p["retentionDays"]),
        )
        for p in projects
    )
    console().print(
        table(["Id", "Name", "Rules", "Patterns", "Limit", "Kept"], rows, wrap=["Name"])
    )


@app.command()
def uploads(
    hawk_token: Annotated[
        bool, typer.Option(help="Accept the project's own token too. Its DSN gives that away.")
    ],
    project: ProjectName = None,
) -> None:
    """Choose whether source maps need an uploader token."""
    from warrener.tracking.admin.projects import set_needs_uploader

    with_project(project, lambda db, chosen: set_needs_uploader(db, chosen, not hawk_token))
    also = " or the project's own" if hawk_token else ""
    typer.echo(f"Uploads need an uploader token{also}.")


@app.command()
def limit(
    events: Annotated[int, typer.Argument(min=0, max=2**31 - 1, help="0 removes the limit.")],
    per: Period = Period.minute,
    project: ProjectName = None,
) -> None:
    """Have the collector refuse a project's events past a rate."""
    from warrener.tracking.admin.projects import set_rate
    from warrener.tracking.admin.rules import PERIODS
    from warrener.tracking.rates import Rate

    rate = Rate(events, PERIODS[per]) if events else None
    with_project(project, lambda db, chosen: set_rate(db, chosen, rate))
    typer.echo(f"The limit is {plural(events, 'event')} per {per}." if events else "No limit.")


@app.command()
def grouping(rule: Grouping, project: ProjectName = None) -> None:
    """Group by bug, which is the default, or by exact title, as Hawk does."""
    from warrener.tracking.admin.projects import set_grouping

    with_project(project, lambda db, chosen: set_grouping(db, chosen, rule.value))
    typer.echo(f"Events are now grouped by {'title' if rule is Grouping.by_title else 'bug'}.")


@app.command()
def retention(
    days: Annotated[str, typer.Argument(help="A number of days, or `forever`.")],
    project: ProjectName = None,
) -> None:
    """Say how long a project's events are kept. The archiver deletes older ones each night."""
    from warrener.tracking.admin.projects import set_retention

    if days != "forever" and not (days.isdecimal() and len(days) < 10 and int(days)):
        raise WarrenerError(f"give a number of days from 1, or `forever`, not {days!r:.40}")
    number = 0 if days == "forever" else int(days)
    with_project(project, lambda db, chosen: set_retention(db, chosen, number))
    typer.echo(f"Events are kept for {plural(number, 'day') if number else 'ever'}.")


@app.command()
def delete(name: Annotated[str, typer.Argument(help="Its name or id.")], yes: Yes = False) -> None:
    """Delete a project with its errors, rules, source maps and tokens."""
    from warrener.tracking.admin.deletion import delete_project
    from warrener.tracking.admin.projects import name_of

    project = read_project(name)
    shown = one_line(name_of(project))
    if not yes:
        typer.confirm(f"Delete {shown} and all its errors for good?", abort=True)
    with_database(lambda db: delete_project(db, project))
    typer.echo(f"Deleted {shown}.")


@app.command("delete-user")
def delete_user(
    user: Annotated[str, typer.Argument(help="The id that `errors count user` shows.")],
    project: ProjectName = None,
    yes: Yes = False,
) -> None:
    """Delete every stored event of one user. Other users' events stay."""
    from warrener.tracking.admin import erasure

    chosen = read_project(project)
    if not yes:
        typer.confirm(f"Delete every event of the user {one_line(user)} for good?", abort=True)
    deleted = with_database(lambda db: erasure.delete_user(db, chosen, user))
    if deleted:
        typer.echo(f"Deleted {plural(deleted, 'event')}.")
    else:
        typer.echo("No event has that user id. `warrener errors count user` lists the ids.")


def _collector_url() -> str:
    from warrener.tracking.tokens import collector_url

    return collector_url(Env.load(Path.cwd()))


def _print_credentials(project: Project, url: str, as_json: bool) -> None:
    from warrener.tracking.admin.projects import name_of
    from warrener.tracking.tokens import dsn_of

    name, token = name_of(project), project.document.get("token")
    if (dsn := dsn_of(token, url)) is None:
        raise WarrenerError(f"the project {name!r} has no token that the collector accepts")
    if as_json:
        fields = {"id": project.id, "name": name, "token": token, "dsn": dsn}
        return print_json(fields | {"retentionDays": project.retention_days})
    typer.echo(f"Project  {one_line(name)} ({project.id})")
    typer.echo(f"\nFor Sentry's SDKs:\n  DSN       {one_line(dsn)}")
    typer.echo(f"\nFor Hawk's SDKs:\n  Token     {one_line(token)}\n  Endpoint  {url}/")
    if days := project.retention_days:
        typer.echo(f"\nEvents are kept for {plural(days, 'day')}. To change that:")
        typer.echo(f"  warrener project retention DAYS|forever --project {project.id}")


def _summary(project: Project) -> dict[str, Any]:
    from warrener.tracking.admin.projects import name_of
    from warrener.tracking.rates import Rate

    rate = Rate.of(project.document)
    return {
        "id": project.id,
        "name": name_of(project),
        "enabledRules": len(project.enabled_rules),
        "patterns": len(project.patterns),
        "grouping": "title" if project.groups_by_title else "default",
        "rate": rate._asdict() if rate else None,
        "retentionDays": project.retention_days,
    }


def _describe_days(days: int | None) -> str:
    return "-" if days is None else plural(days, "day") if days else "for ever"


def _describe_rate(rate: dict[str, int] | None) -> str:
    return f"{rate['events']:,} in {rate['seconds']:,} s" if rate else "-"
