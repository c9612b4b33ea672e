"""The demo's command."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import typer

from warrener import WarrenerError
from warrener.cli.common import launch, run_async
from warrener.extras import needing


def demo() -> None:
    """Send real exceptions through the tracker; print their groups, and the alert they cause."""
    with needing("tracker"):
        from warrener.demo.scenario import demonstrate

    if find_spec("sentry_sdk") is None:
        raise WarrenerError("the demo reports through Sentry's SDK: pip install sentry-sdk")
    with tempfile.TemporaryDirectory(prefix="warrener-demo-") as directory:
        run_async(demonstrate(Path(directory)))


app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)
launch(app)
