"""Every subcommand. Each imports what it needs only when it runs."""

import typer

from warrener.cli import dashboard, migrate, process, serverless, stash, workflow
from warrener.cli.declare import declare
from warrener.cli.dev import dev
from warrener.cli.run import run
from warrener.cli.scaffold import init, new
from warrener.cli.send import send
from warrener.cli.status import pause, resume, status
from warrener.cli.tracker import errors, project, token
from warrener.cli.tracker.collector import collector

app = typer.Typer(
    help="RabbitMQ workers that lose no task. Commands act on the current directory.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(init)
app.command()(new)
app.command()(run)
app.command()(declare)
app.command(context_settings={"ignore_unknown_options": True})(send)  # -1 is JSON
app.command()(status)
app.command()(pause)
app.command()(resume)
app.command()(dashboard.dashboard)
app.add_typer(stash.app, name="stash")
app.add_typer(workflow.app, name="workflow")
app.add_typer(migrate.app, name="migrate")
app.command()(dev)
app.command()(collector)
app.add_typer(project.app, name="project")
app.add_typer(errors.app, name="errors")
app.add_typer(token.app, name="token")
app.add_typer(process.app, name="process")
app.add_typer(workflow.swf_app, name="swf")
app.add_typer(serverless.app, name="lambda")
