"""`warrener collector`."""

from pathlib import Path
from typing import Annotated

import typer

from warrener.cli.common import run_async
from warrener.env import Env
from warrener.extras import needing

HOST, PORT = "127.0.0.1", 3000

Host = Annotated[str, typer.Option(help="The collector's address; 0.0.0.0 for other machines too.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The collector's port; 0 for any.")]


def collector(host: Host = HOST, port: Port = PORT) -> None:
    """Take errors from Sentry's and Hawk's SDKs over HTTP, until SIGINT or SIGTERM."""
    with needing("tracker"):
        from warrener.tracking.collector import serve

    run_async(serve(Env.load(Path.cwd()), host, port))
