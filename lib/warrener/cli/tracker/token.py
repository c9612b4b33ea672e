"""`warrener token create|list|revoke`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warrener.cli.common import AsJson, console, one_line, print_json, print_list, table
from warrener.cli.tracker.common import with_database
from warrener.tracking.roles import Role

if TYPE_CHECKING:
    from warrener.db import Mongo

app = typer.Typer(help="Named tokens for people and build jobs.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    role: Annotated[Role, typer.Option(help="Source maps need an uploader.")],
    project: Annotated[
        str | None,
        typer.Option("--project", "-p", help="The one project that it is for. By default, all."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    from warrener.tracking.access_tokens import create_token
    from warrener.tracking.admin.projects import choose_project

    async def make(db: Mongo) -> dict[str, Any]:
        project_id = None if project is None else (await choose_project(db, project)).id
        secret = await create_token(db, name, role, project_id)
        return {"name": name, "role": role, "projectId": project_id, "token": secret}

    made = with_database(make)
    if as_json:
        return print_json(made)
    typer.echo(made["token"])
    typer.echo("Keep it now: only its hash is stored.", err=True)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    empty = "There is no token yet. Make one: warrener token create NAME --role ROLE"
    print_list(with_database(_summaries), _show, empty, as_json)


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="As `list` shows it.")]) -> None:
    """Delete a token. It stops working at once."""
    from warrener.tracking.access_tokens import revoke_token

    with_database(lambda db: revoke_token(db, name))
    typer.echo(f"Revoked {one_line(name)}.")


async def _summaries(db: Mongo) -> list[dict[str, Any]]:
    from warrener.tracking.access_tokens import list_tokens
    from warrener.tracking.admin.projects import project_names

    names = await project_names(db)
    return [
        {
            "name": token.name,
            "role": token.role,
            "projectId": token.project_id,
            "project": token.project_id and names.get(token.project_id, token.project_id),
            "createdAt": datetime.fromtimestamp(token.created_at, UTC),
        }
        for token in await list_tokens(db)
    ]


def _show(tokens: list[dict[str, Any]]) -> None:
    rows = ((t["name"], t["role"], t["project"] or "all", t["createdAt"].date()) for t in tokens)
    console().print(table(["Name", "Role", "Project", "Created"], rows))
