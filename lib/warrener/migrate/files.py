"""Migration files: finding, loading, running and creating them."""

import inspect
import re
import traceback
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from warrener._util.imports import add_import_paths, import_file
from warrener.db import Database
from warrener.errors import WarrenerError
from warrener.masking import mask_text

FOLDER = "migrations"

_LONGEST_NAME = 100
_TEMPLATE = '''\
"""If a step fails halfway it is run again from the start, so make each safe to repeat."""

from warrener.db import Database


async def up(db: Database) -> None:
    pass


async def down(db: Database) -> None:
    pass
'''


class MigrationError(WarrenerError):
    """A migration cannot be loaded, or failed."""


def find(root: Path) -> dict[str, Path]:
    """Return the fleet's migrations by name, in the order in which they apply."""
    paths = sorted((root / FOLDER).glob("[!_.]*.py"), key=_natural_order)
    return {path.stem: path for path in paths}


def load(path: Path, direction: Literal["up", "down"]) -> Callable[[Database], Awaitable[None]]:
    """Return the file's `up` or `down`, wrapped so that it raises `MigrationError`."""
    add_import_paths(path.parents[1])
    try:
        module = import_file(f"{FOLDER}.{path.stem}", path)
    except (Exception, SystemExit) as error:
        raise MigrationError(f"Cannot load {_describe_failure(path, error)}") from error
    step = getattr(module, direction, None)
    if not inspect.iscoroutinefunction(step):
        raise MigrationError(f"{FOLDER}/{path.name} needs `async def {direction}(db)`.")

    async def run(db: Database) -> None:
        try:
            await step(db)
        except (Exception, SystemExit) as error:
            state = "pending" if direction == "up" else "applied"
            raise MigrationError(
                f"Failed in {_describe_failure(path, error)}\n"
                f"It still counts as {state}, and what it changed before failing stays. "
                f"Fix it and run `migrate {direction}` again."
            ) from error

    return run


def create_migration(root: Path, name: str) -> Path:
    """Write an empty migration that is named after the current time and `name`."""
    words = "_".join(re.findall(r"\w+", name.removesuffix(".py").lower()))
    if not 0 < len(words) <= _LONGEST_NAME:
        raise MigrationError(
            f"A name needs 1 to {_LONGEST_NAME} letters or digits, as in add-invoice-index."
        )
    path = root / FOLDER / f"{datetime.now(UTC):%Y%m%d%H%M%S}_{words}.py"
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("x") as file:
            file.write(_TEMPLATE)
    except OSError as error:
        raise MigrationError(f"Cannot create {path}: {error.strerror}.") from None
    return path


def _natural_order(path: Path) -> list[str | int]:
    """Sort 2_b before 10_a."""
    parts = re.split(r"([0-9]+)", path.stem)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _describe_failure(path: Path, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
    cause = mask_text(f"{type(error).__name__}: {error}")
    return f"{FOLDER}/{path.name}{lines[-1] if lines else ''}: {cause}"
