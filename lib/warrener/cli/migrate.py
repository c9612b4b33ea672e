"""`migrate up|down|status|create`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warrener.cli.common import AsJson, launch, print_json, run_async
from warrener.env import Env

if TYPE_CHECKING:
    from warrener.migrate import Migrator

app = typer.Typer(
    help="Apply and revert this directory's migrations/*.py.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def up() -> None:
    """Apply every pending migration."""
    run_async(_migrator().up())


@app.command()
def down() -> None:
    """Revert the migration that was applied last."""
    run_async(_migrator().down())


@app.command()
def status(as_json: AsJson = False) -> None:
    """List the migrations, applied and pending."""
    migrations = run_async(_migrator(report_to_stderr=as_json).status())
    if as_json:
        print_json(migrations)
    elif not migrations:
        typer.echo("There are no migrations. `migrate create NAME` starts one.")
    else:
        for each in migrations:
            when = f"{each.applied_at:%Y-%m-%d %H:%M:%S} UTC" if each.applied_at else ""
            typer.echo(f"{each.state:<7}  {when:<23}  {each.name}")


@app.command()
def create(name: Annotated[list[str], typer.Argument(help="What the migration does.")]) -> None:
    """Write an empty migration."""
    from warrener.migrate import create_migration

    path = create_migration(Path.cwd(), " ".join(name))
    typer.echo(f"Created {path.relative_to(Path.cwd())}")


def main() -> None:
    launch(app)


def _migrator(*, report_to_stderr: bool = False) -> Migrator:
    from warrener.migrate import Migrator

    root = Path.cwd()
    env = Env.load(root)
    env.export()  # A migration may import the application, which reads os.environ.
    return Migrator(root, env, partial(typer.echo, err=report_to_stderr))
