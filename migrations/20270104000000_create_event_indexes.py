"""Index the collections that exist. No document changes, so Hawk can go on using them."""

from warrener.db import Database
from warrener.log import get_logger
from warrener.tracking.storage import HAWK_INDEXES, OWN_INDEXES, ensure_indexes_or_warn, kind_of


async def up(db: Database) -> None:
    for name in await db.list_collection_names():
        if kind_of(name) in HAWK_INDEXES | OWN_INDEXES:
            await ensure_indexes_or_warn(db[name], get_logger())


async def down(db: Database) -> None:
    """Hawk's indexes stay: it needs them, and may have made them."""
    for name in await db.list_collection_names():
        for index in OWN_INDEXES.get(kind_of(name), ()):
            if index.document["name"] in await db[name].index_information():
                await db[name].drop_index(index.document["name"])
