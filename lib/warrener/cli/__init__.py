"""The `warrener` command."""

__all__ = ["main"]


def main() -> None:
    # Imported here, so that `migrate` and child processes do not load every command.
    from warrener.cli.app import app
    from warrener.cli.common import launch

    launch(app)
