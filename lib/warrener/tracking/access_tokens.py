"""Named tokens for people and build jobs. Only the hash of a token's secret is stored."""

import re
import secrets
import time
from hashlib import sha256

import msgspec
from pymongo.errors import DuplicateKeyError

from warrener.db import Collection, Document, Mongo
from warrener.errors import WarrenerError
from warrener.tracking.roles import Role
from warrener.tracking.storage import ACCESS_TOKENS, ACCOUNTS_DATABASE, ensure_indexes

PREFIX = "wrn_"
MAX_NAME_LENGTH = 100

_SECRET = re.compile(PREFIX + "[0-9a-f]{64}")


class AccessToken(msgspec.Struct, frozen=True, rename="camel"):
    name: str = msgspec.field(name="_id")
    digest: str
    """The hash of its secret. A later token with the same name has another."""
    role: Role
    project_id: str | None
    """None for all projects."""
    created_at: int

    def covers(self, project_id: str) -> bool:
        return self.project_id in (None, project_id)


async def create_token(db: Mongo, name: str, role: Role, project_id: str | None = None) -> str:
    """Return the token's secret, which cannot be read again."""
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip()):
        raise WarrenerError(
            f"a token's name is 1 to {MAX_NAME_LENGTH} printable characters, "
            "with no space at either end"
        )
    secret = PREFIX + secrets.token_hex(32)
    token = AccessToken(name, _digest(secret), role, project_id, int(time.time()))
    await ensure_indexes(_tokens(db))
    try:
        await _tokens(db).insert_one(msgspec.to_builtins(token))
    except DuplicateKeyError:
        raise WarrenerError(f"there is a token named {name!r} already") from None
    return secret


async def find_token(db: Mongo, secret: str) -> AccessToken | None:
    """The token with that secret, or None if there is none or it was revoked."""
    if not _SECRET.fullmatch(secret):
        return None
    row = await _tokens(db).find_one({"digest": _digest(secret)})
    return _read(row) if row else None


async def list_tokens(db: Mongo) -> list[AccessToken]:
    return [_read(row) for row in await _tokens(db).find().sort("_id").to_list(None)]


async def revoke_token(db: Mongo, name: str) -> None:
    if not (name.isprintable() and (await _tokens(db).delete_one({"_id": name})).deleted_count):
        raise WarrenerError(f"no token is named {name!r}. See them with: warrener token list")


async def revoke_tokens_of(db: Mongo, project_id: str) -> None:
    await _tokens(db).delete_many({"projectId": project_id})


def _tokens(db: Mongo) -> Collection:
    return db.database(ACCOUNTS_DATABASE)[ACCESS_TOKENS]


def _read(row: Document) -> AccessToken:
    return msgspec.convert(row, AccessToken)


def _digest(secret: str) -> str:
    # A secret is 256 random bits, so a slow or salted hash would add nothing.
    return sha256(secret.encode()).hexdigest()
