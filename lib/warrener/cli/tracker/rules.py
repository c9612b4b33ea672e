"""`warrener project rule add|list|enable|disable|remove`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from warrener._util.text import plural
from warrener.cli.common import AsJson, console, print_json, print_list, table
from warrener.cli.tracker.common import ListedId, Period, ProjectName, read_project, with_project
from warrener.errors import WarrenerError

if TYPE_CHECKING:
    from warrener.tracking.admin.rules import Rule

Url = Annotated[str | None, typer.Option(metavar="URL", help="Where to post alerts.")]

app = typer.Typer(help="When alerts are sent, and where.", no_args_is_help=True)


@app.command()
def add(
    email: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Who gets mail.")] = None,
    slack: Url = None,
    loop: Url = None,
    telegram: Url = None,
    webhook: Url = None,
    threshold: Annotated[
        int | None, typer.Option(min=1, help="Alert when an error is seen this often.")
    ] = None,
    per: Annotated[
        Period | None, typer.Option(help="The threshold's period. Default: hour.")
    ] = None,
    including: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD", help="Only titles with one of these; case matters."),
    ] = None,
    excluding: Annotated[
        list[str] | None, typer.Option(metavar="WORD", help="No title with one of these.")
    ] = None,
    environment: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only events from one of these.")
    ] = None,
    project: ProjectName = None,
    as_json: AsJson = False,
) -> None:
    """Alert on new and regressed errors, or with --threshold on frequent ones."""
    from warrener.tracking.admin.rules import add_rule

    if per and threshold is None:
        raise WarrenerError("--per needs --threshold")
    given = {"email": email, "slack": slack, "loop": loop, "telegram": telegram, "webhook": webhook}
    rule = with_project(
        project,
        lambda db, chosen: add_rule(
            db,
            chosen,
            {name: endpoint for name, endpoint in given.items() if endpoint is not None},
            threshold=threshold,
            period=per or Period.hour,
            including=including or (),
            excluding=excluding or (),
            environments=environment or (),
        ),
    )
    print_json(rule) if as_json else _print([rule])


@app.command("list")
def list_(project: ProjectName = None, as_json: AsJson = False) -> None:
    """List the rules. URLs are cut to their host."""
    from warrener.tracking.admin.rules import list_rules

    empty = "No rule yet. Add one: warrener project rule add --email ADDRESS"
    print_list(list_rules(read_project(project)), _print, empty, as_json)


@app.command()
def enable(id: ListedId, project: ProjectName = None) -> None:
    """Send a rule's alerts again."""
    _set_enabled(id, project, enabled=True)


@app.command()
def disable(id: ListedId, project: ProjectName = None) -> None:
    """Keep a rule, but send none of its alerts."""
    _set_enabled(id, project, enabled=False)


@app.command()
def remove(id: ListedId, project: ProjectName = None) -> None:
    """Delete a rule."""
    from warrener.tracking.admin.rules import remove_rule

    with_project(project, lambda db, chosen: remove_rule(db, chosen, id))
    typer.echo("Removed the rule.")


def _set_enabled(id: str, project: str | None, enabled: bool) -> None:
    from warrener.tracking.admin.rules import enable_rule

    _print([with_project(project, lambda db, chosen: enable_rule(db, chosen, id, enabled))])


def _print(rules: list[Rule]) -> None:
    from warrener.tracking.admin.lists import SHORT_ID

    rows = (
        (
            rule.id[-SHORT_ID:],
            "on" if rule.enabled else "off",
            _condition(rule),
            ", ".join(f"{name} {endpoint}" for name, endpoint in rule.channels.items()),
        )
        for rule in rules
    )
    console().print(table(["Id", "State", "When", "To"], rows, wrap=["When", "To"]))


def _condition(rule: Rule) -> str:
    from warrener.tracking.admin.rules import PERIODS

    words = "an error is new"
    if rule.threshold is not None:
        named = (name for name, seconds in PERIODS.items() if seconds == rule.period)
        period = next(named, f"{rule.period:g} s")
        words = f"an error is seen {plural(rule.threshold, 'time')} per {period}"
    if rule.environments:
        words += f" in {' or '.join(rule.environments)}"
    if rule.including:
        words += f", with {' or '.join(map(repr, rule.including))}"
    if rule.excluding:
        words += f", without {' or '.join(map(repr, rule.excluding))}"
    return words
