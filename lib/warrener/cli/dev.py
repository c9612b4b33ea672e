"""`warrener dev`."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warrener.cli import dashboard
from warrener.cli.common import run_async
from warrener.cli.tracker.collector import HOST, PORT, Host, Port
from warrener.env import DEV_SETTINGS, Env
from warrener.errors import DefinitionError, SettingError
from warrener.extras import needing
from warrener.runtime.discovery import Fleet
from warrener.runtime.interruption.restart import Restarter

if TYPE_CHECKING:
    from warrener.embedded import EmbeddedServers

_TRACKER_WORKERS = (
    *("sentry", "default", "javascript", "release", "grouper", "archiver"),
    *("notifier", "email", "slack", "loop", "telegram", "webhook"),
)


def dev(
    names: Annotated[
        list[str] | None, typer.Argument(help="Workers to run. By default, the whole fleet.")
    ] = None,
    tracker: Annotated[
        bool, typer.Option("--tracker", help="Also run the bundled error tracker.")
    ] = False,
    host: Host = HOST,
    port: Port = PORT,
    dashboard_port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"By default {dashboard.PORT}, or any if it is taken."),
    ] = None,
) -> None:
    """Migrate and run the fleet on embedded servers, with the dashboard. Data is kept in .data/.

    With the grouper among its workers, it also runs the collector and prints a DSN.
    """
    from warrener.runtime.process import exit_after

    restarter = Restarter()
    fleet = Fleet(Path.cwd())
    names = [*(names or fleet.names()), *(_TRACKER_WORKERS if tracker else ())]
    # A typo is refused before the servers start, and a worker named twice runs once.
    names = list(dict.fromkeys(fleet.source_of(name).name for name in names))
    if not names:
        raise DefinitionError(
            f"{fleet.no_workers_message()}. For the error tracker alone, add --tracker"
        )
    run_async(exit_after(_develop(fleet, names, host, port, dashboard_port, restarter), restarter))


async def _develop(
    fleet: Fleet,
    names: list[str],
    host: str,
    port: int,
    dashboard_port: int | None,
    restarter: Restarter,
) -> None:
    from warrener.embedded import embedded_servers
    from warrener.embedded.settings import generated_secrets, publish_settings
    from warrener.migrate import Migrator
    from warrener.runtime.process import serve

    root = fleet.root
    async with embedded_servers(root / DEV_SETTINGS.parent) as servers, AsyncExitStack() as stack:
        _override_environment(servers)
        settings, sdk_settings = servers.settings | generated_secrets(root), {}
        if "grouper" in names:
            with needing("tracker"):
                from warrener.cli.tracker.dev import run_collector
            sdk_settings = await stack.enter_async_context(
                run_collector(Env.load(root), host, port)
            )
            settings["COLLECTOR_URL"] = sdk_settings["Collector"]
        with publish_settings(root, settings):
            env = Env.load(root)
            if (root / "migrations").is_dir():
                with env.exported():
                    await Migrator(root, env, typer.echo).up()
            workers = fleet.load_all(names)
            url = await _open_dashboard(stack, root, env, dashboard_port)
            _print_addresses(servers, names, {"Dashboard": url, **sdk_settings})
            await servers.run_while_alive(serve(workers, env, restarter))


async def _open_dashboard(stack: AsyncExitStack, root: Path, env: Env, port: int | None) -> str:
    with needing("dashboard"):
        from warrener.dashboard import serving

    if port is None:
        with suppress(SettingError):  # Another fleet may be using the default port.
            usual = serving(root, env, dashboard.HOST, dashboard.PORT)
            return await stack.enter_async_context(usual)
    return await stack.enter_async_context(serving(root, env, dashboard.HOST, port or 0))


def _override_environment(servers: EmbeddedServers) -> None:
    """Override the shell's server addresses, so that dev never touches a real server."""
    if overridden := [name for name in servers.settings if name in os.environ]:
        typer.echo(
            f"Ignoring {', '.join(overridden)} from the environment. "
            "Other commands must have these unset to reach the embedded servers.",
            err=True,
        )
    os.environ.update(servers.settings)


def _print_addresses(servers: EmbeddedServers, names: list[str], addresses: dict[str, str]) -> None:
    rows = {
        "Workers": ", ".join(names),
        "Queues": servers.settings["REGISTRY_URL"],
        "MongoDB": servers.settings["MONGO_URL"],
        "Redis": servers.settings["REDIS_URL"],
        **addresses,
    }
    for label, value in rows.items():
        typer.echo(f"{label:<9} {value}")
    typer.echo("Other commands in this directory now use these servers. Ctrl-C stops them.")
