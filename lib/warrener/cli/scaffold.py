"""`warrener init` and `warrener new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")],
    tracker: Annotated[bool, typer.Option("--tracker", help="Include the error tracker.")] = False,
) -> None:
    """Make a new fleet, with its deploy files. No file is ever overwritten."""
    from warrener.scaffold import create_fleet

    create_fleet(directory, tracker=tracker)
    typer.echo(
        f"Made a fleet in {directory.resolve()}. Next:\n"
        f"  cd {shlex.quote(str(directory))}\n"
        "  python3 -m venv .venv && . .venv/bin/activate\n"
        "  pip install -r requirements-dev.txt\n"
        f"  warrener {'dev' if tracker else 'new NAME'}"
    )


def new(name: Annotated[str, typer.Argument(help="Its folder, and its type.")]) -> None:
    """Make a worker with a test, and add it to Compose, PM2 and supervisor."""
    from warrener.scaffold import DeployFileError, create_worker, deploy

    root = Path.cwd()
    folder = create_worker(root, name)
    typer.echo(f"Made workers/{folder}. Test it with: pytest workers/{folder}")
    for file in deploy.DEPLOY_FILES:
        try:
            if deploy.add_worker_to(root / file, folder):
                typer.echo(f"Added it to {file}")
        except DeployFileError as error:
            typer.echo(f"Not added to {file}: {error}", err=True)
