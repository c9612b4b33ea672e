"""`warrener lambda`."""

import re
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from warrener.cli import common
from warrener.errors import SettingError, WarrenerError
from warrener.runtime.discovery import Fleet

app = typer.Typer(help="Run a worker as an AWS Lambda function.", no_args_is_help=True)


class Architecture(StrEnum):
    x86_64 = "x86_64"
    arm64 = "arm64"


Name = Annotated[str, typer.Argument(help="A folder in workers/.")]
Processor = Annotated[Architecture, typer.Option(help="The function's processor.")]


@app.command()
def package(
    name: Name,
    output: Annotated[Path | None, typer.Option(help="NAME.zip unless given.")] = None,
    architecture: Processor = Architecture.x86_64,
    dependencies: Annotated[bool, typer.Option(help="Leave them out if a layer has them.")] = True,
) -> None:
    """Write the zip. Its handler is lambda_function.handler."""
    from warrener.serverless.function import check_fits_lambda
    from warrener.serverless.package import package

    fleet = Fleet(Path.cwd())
    check_fits_lambda(fleet.load(name))
    output = output or Path(f"{name}.zip")
    if output.is_dir() or not output.parent.is_dir():
        raise WarrenerError(f"--output names a file in a folder that exists, unlike {output}")
    package(fleet, name, output, architecture, dependencies=dependencies)
    typer.echo(f"Wrote {output} ({output.stat().st_size:,} bytes).")


@app.command()
def deploy(
    name: Name,
    role: Annotated[str, typer.Option(help="The ARN of the role that the function runs as.")],
    function: Annotated[str | None, typer.Option(help="Its name; NAME unless given.")] = None,
    memory: Annotated[int, typer.Option(min=128, max=10_240, help="In MB.")] = 512,
    time_limit: Annotated[
        int | None, typer.Option(min=1, max=900, help="Seconds; else from the worker's own.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Invocations at once.")] = None,
    setting: Annotated[
        list[str] | None, typer.Option(help="Give it this setting, with the value it has here.")
    ] = None,
    trigger: Annotated[bool, typer.Option(help="Have its SQS queues invoke it.")] = True,
    architecture: Processor = Architecture.x86_64,
    archive: Annotated[
        Path | None, typer.Option("--zip", exists=True, dir_okay=False, help="From `package`.")
    ] = None,
    bucket: Annotated[str | None, typer.Option(help="Upload by way of this S3 bucket.")] = None,
    as_json: common.AsJson = False,
) -> None:
    """Package a worker, and create or update its function."""
    from warrener.serverless.deploy import Deployment, FunctionSpec
    from warrener.serverless.function import check_fits_lambda
    from warrener.serverless.package import package

    fleet = Fleet(Path.cwd())
    worker = fleet.load(name)
    check_fits_lambda(worker)
    if not re.fullmatch(r"[\w-]{1,64}", function := function or name, re.ASCII):
        raise SettingError("--function is up to 64 letters, digits, - and _")
    if any("=" in each for each in setting or ()):
        raise SettingError("--setting takes a name; its value comes from the environment or .env")
    spec = FunctionSpec(
        name=function,
        role=role,
        architecture=architecture.value,
        memory=memory,
        time_limit=time_limit,
        concurrency=concurrency,
        bucket=bucket,
        settings={each: worker.env.require(each) for each in setting or ()},
        trigger=trigger,
    )
    deployment = Deployment(worker, spec)
    with tempfile.TemporaryDirectory() as scratch:
        if archive is None:
            package(fleet, name, archive := Path(scratch, "function.zip"), architecture)
        deployed = common.run_async(deployment.run(archive.read_bytes()))
    if as_json:
        return common.print_json(deployed)
    typer.echo(f"Deployed {deployed.arn}")
    for queue in deployed.queues:
        typer.echo(f"The queue {queue} invokes it.")
