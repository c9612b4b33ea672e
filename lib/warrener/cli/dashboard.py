"""`warrener dashboard`."""

from pathlib import Path
from typing import Annotated

import typer

from warrener.cli.common import run_async
from warrener.env import Env
from warrener.extras import needing

HOST, PORT = "127.0.0.1", 8080

Port = Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port; 0 for any.")]


def dashboard(
    host: Annotated[str, typer.Option(help="Any but loopback needs DASHBOARD_TOKEN.")] = HOST,
    port: Port = PORT,
) -> None:
    """Serve the pages that show and control the fleet, until SIGINT or SIGTERM."""
    with needing("dashboard"):
        from warrener.dashboard import serve

    run_async(serve(Path.cwd(), Env.load(Path.cwd()), host, port))
