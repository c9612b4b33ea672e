"""Who may upload source maps, and to which project."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web
from pymongo.errors import PyMongoError

from warrener.db import Mongo
from warrener.tracking.access_tokens import AccessToken, find_token
from warrener.tracking.admin.projects import project_names
from warrener.tracking.collector.refusals import Forbidden, Malformed, Unavailable, UnknownToken
from warrener.tracking.roles import Role

HOW_TO_GET_A_TOKEN = "Make one with: warrener token create NAME --role uploader"

_LONGEST_QUOTED = 100


def bearer_of(request: web.Request) -> str | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


async def find_uploader(db: Mongo, secret: str | None) -> AccessToken:
    """This reads MongoDB each time, so that a revoked token stops at once."""
    if (token := await find_token(db, secret or "")) is None:
        raise UnknownToken(f"The token is not a known uploader token. {HOW_TO_GET_A_TOKEN}")
    if token.role != Role.uploader:
        raise Forbidden(f"The token's role is {token.role}, not uploader. {HOW_TO_GET_A_TOKEN}")
    return token


async def target_project(db: Mongo, token: AccessToken, wanted: str | None) -> str:
    """The id of the project with that id or name. None means the only one that the token covers."""
    names = {id: name for id, name in (await project_names(db)).items() if token.covers(id)}
    if wanted is None:
        found = list(names)
    else:
        found = [id for id, name in names.items() if wanted in (id, name)]
        # Sentry's tools may turn "My Shop" into "my-shop".
        found = found or [id for id, name in names.items() if _slug(name) == wanted.lower()]
    if len(found) == 1:
        return found[0]
    if wanted is None:
        raise Malformed("Name the project in a `project` form value")
    if found:
        raise Malformed(f"Several projects are named {wanted!r}. Use the project's id")
    raise Forbidden(f"The token is for no project named {wanted[:_LONGEST_QUOTED]!r}")


@contextmanager
def refusing_without_mongodb() -> Iterator[None]:
    try:
        yield
    except PyMongoError:
        raise Unavailable("Uploads need MongoDB, which has failed") from None


def _slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "-", name.lower()).strip("-")
