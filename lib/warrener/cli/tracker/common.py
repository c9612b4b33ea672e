"""What the error tracker's commands share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from warrener.cli.common import with_client
from warrener.env import Env
from warrener.errors import WarrenerError

if TYPE_CHECKING:
    from warrener.db import Mongo
    from warrener.tracking.projects import Project

T = TypeVar("T")

ProjectName = Annotated[
    str | None,
    typer.Option("--project", "-p", help="Its name or id. Needed if there are several."),
]
ListedId = Annotated[str, typer.Argument(help="As `list` shows it.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


class Period(StrEnum):
    minute = "minute"
    hour = "hour"
    day = "day"
    week = "week"


def with_database(action: Callable[[Mongo], Awaitable[T]]) -> T:
    """Run `action` on the databases of the fleet in the current directory."""
    from pymongo.errors import OperationFailure, PyMongoError

    from warrener.db import Mongo
    from warrener.tracking.storage import ACCOUNTS_DATABASE, EVENTS_DATABASE

    async def act(db: Mongo) -> T:
        try:
            return await action(db)
        except OperationFailure as error:
            reason = (error.details or {}).get("errmsg", error.code)
            raise WarrenerError(f"MongoDB refused: {reason}") from None
        except PyMongoError:
            places = dict.fromkeys(map(db.describe, (ACCOUNTS_DATABASE, EVENTS_DATABASE)))
            raise WarrenerError(
                f"cannot reach MongoDB: {' or '.join(places)}. "
                "Start it, or run `warrener dev` in this directory."
            ) from None

    return with_client(lambda: Mongo(Env.load(Path.cwd())), act)


def with_project(name: str | None, action: Callable[[Mongo, Project], Awaitable[T]]) -> T:
    from warrener.tracking.admin.projects import choose_project

    async def act(db: Mongo) -> T:
        return await action(db, await choose_project(db, name))

    return with_database(act)


def read_project(name: str | None) -> Project:
    from warrener.tracking.admin.projects import choose_project

    return with_database(lambda db: choose_project(db, name))
