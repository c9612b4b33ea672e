"""`warrener project pattern add|list|remove`."""

from typing import Annotated, Any

import typer

from warrener.cli.common import AsJson, console, print_json, print_list, table
from warrener.cli.tracker.common import ListedId, ProjectName, read_project, with_project
from warrener.extras import needing

app = typer.Typer(help="Patterns that put different titles in one group.", no_args_is_help=True)


@app.command()
def add(
    pattern: Annotated[str, typer.Argument(help="A JavaScript regular expression, no slashes.")],
    project: ProjectName = None,
    as_json: AsJson = False,
) -> None:
    """From now on, group all errors whose titles match. Of several patterns the last wins."""
    with needing("tracker"):
        from warrener.tracking.admin.patterns import add_pattern

    added = _summary(with_project(project, lambda db, chosen: add_pattern(db, chosen, pattern)))
    print_json(added) if as_json else _print([added])


@app.command("list")
def list_(project: ProjectName = None, as_json: AsJson = False) -> None:
    """List the patterns."""
    with needing("tracker"):
        from warrener.tracking.admin.patterns import PATTERNS

    patterns = [_summary(entry) for entry in PATTERNS.of(read_project(project))]
    empty = "No pattern yet: errors are grouped by their exact titles."
    print_list(patterns, _print, empty, as_json)


@app.command()
def remove(id: ListedId, project: ProjectName = None) -> None:
    """Delete a pattern. What it has grouped stays together."""
    with needing("tracker"):
        from warrener.tracking.admin.patterns import PATTERNS

    with_project(project, lambda db, chosen: PATTERNS.remove(db, chosen, id))
    typer.echo("Removed the pattern.")


def _summary(entry: dict[str, Any]) -> dict[str, str]:
    return {"id": str(entry.get("_id")), "pattern": str(entry.get("pattern"))}


def _print(patterns: list[dict[str, str]]) -> None:
    from warrener.tracking.admin.lists import SHORT_ID

    rows = ((each["id"][-SHORT_ID:], each["pattern"]) for each in patterns)
    console().print(table(["Id", "Pattern"], rows, wrap=["Pattern"]))
