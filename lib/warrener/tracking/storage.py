"""Where events are stored: the databases, each project's collections, and their indexes."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

from pymongo import DESCENDING, IndexModel, ReadPreference
from pymongo.errors import OperationFailure
from structlog.typing import FilteringBoundLogger

from warrener.db import Collection, Database, Mongo
from warrener.stores.outages import is_outage

# The settings that name the two databases, for `db.database(...)`.
ACCOUNTS_DATABASE = "MONGO_ACCOUNTS_DATABASE_URI"
EVENTS_DATABASE = "MONGO_EVENTS_DATABASE_URI"

RELEASES = "releases"  # a collection, and the GridFS bucket of its source maps
LEASES = "grouperTurns"
USERS = "affectedUsers"
WAITING_ALERTS = "waitingAlerts"
DIGESTS = "alertDigests"
SOURCE_MAPS = "sourceMaps"
MAP_NAMES = "sourceMapNames"
CHUNKS = "bundleChunks"
ASSEMBLIES = "bundleAssemblies"
ACCESS_TOKENS = "accessTokens"  # in the accounts database

DAY = 24 * 3600
UPLOAD_LIFETIME = DAY  # of a bundle's chunks, which outlast an outage of the release worker

_BY_TIME = IndexModel("timestamp", name="timestamp", sparse=True)
_EXPIRING = IndexModel("touchedAt", name="touchedAt", expireAfterSeconds=UPLOAD_LIFETIME)
_BY_TASK = IndexModel("taskKey", name="taskKey", sparse=True)
_BY_LABEL = IndexModel(
    ["labels", "groupHash", "_id"],
    name="labels",
    partialFilterExpression={"labels": {"$exists": True}},
)

# These are keyed by the part of a collection's name before the colon. Hawk's API creates the same
# indexes, and fails if their names or options differ.
HAWK_INDEXES = {
    "events": [
        IndexModel("groupHash", name="groupHashUnique", unique=True),
        IndexModel("payload.title", name="payloadTitle"),
        _BY_TIME,
    ],
    "repetitions": [_BY_TIME],
    "dailyEvents": [
        IndexModel(
            [(field, DESCENDING) for field in ("groupingTimestamp", "lastRepetitionTime", "_id")],
            name="groupingTimestampAndLastRepetitionTimeAndId",
        ),
        IndexModel("groupHash", name="groupHash"),
        IndexModel(["groupingTimestamp", "groupHash"], name="groupingTimestampAndGroupHash"),
    ],
    RELEASES: [
        IndexModel(["projectId", "release"], name="projectId_release_unique_idx", unique=True)
    ],
}
OWN_INDEXES = {
    SOURCE_MAPS: [
        IndexModel(["projectId", "debugId", "release", "script"], name="projectAndDebugId"),
        IndexModel(["projectId", "release", "script"], name="projectAndRelease"),
    ],
    MAP_NAMES: [IndexModel("projectId", name="projectId")],
    CHUNKS: [_EXPIRING, IndexModel("owner", name="owner")],
    ASSEMBLIES: [_EXPIRING],
    WAITING_ALERTS: [
        IndexModel(["projectId", "ruleId", "isSent", "since", "place"], name="ruleAndTime"),
        IndexModel("until", name="until", expireAfterSeconds=0),
    ],
    ACCESS_TOKENS: [IndexModel("digest", name="digest")],
    "events": [
        _BY_TASK,
        *(
            IndexModel(
                [f"marks.{mark}", "_id"],
                name=mark,
                partialFilterExpression={f"marks.{mark}": {"$exists": True}},
            )
            for mark in ("resolved", "ignored")
        ),
        _BY_LABEL,
    ],
    "repetitions": [_BY_TASK, _BY_LABEL, IndexModel(["groupHash", "_id"], name="groupHashAndId")],
    USERS: [IndexModel(["projectId", "groupId"], name="projectAndGroup")],
}


class ProjectCollections:
    """One project's part of the events database."""

    def __init__(self, database: Database, project_id: str) -> None:
        self.id = project_id
        self.events = database[f"events:{project_id}"]
        self.repetitions = database[f"repetitions:{project_id}"]
        self.daily = database[f"dailyEvents:{project_id}"]
        self.users = database[USERS]
        """Shared by all projects: each row has a `projectId`."""

    def __iter__(self) -> Iterator[Collection]:
        return iter((self.events, self.repetitions, self.daily, self.users))

    async def drop(self) -> None:
        for collection in (self.repetitions, self.daily, self.events):
            await collection.drop()
        await self.users.delete_many({"projectId": self.id})


def primary_events_database(db: Mongo) -> Database:
    """For workers whose writes depend on what they read, which a secondary may not have yet."""
    return db.database(EVENTS_DATABASE).with_options(read_preference=ReadPreference.PRIMARY)


def day_of(timestamp: float) -> int:
    """The UTC midnight that starts a time's day."""
    return int(timestamp // DAY) * DAY


def digest(scope: bytes, text: str) -> str:
    """A short key for any text. Stored documents hold these, so the formula never changes."""
    return blake2b(scope + text.encode(errors="replace"), digest_size=16).hexdigest()


def task_key(task_id: str) -> str:
    """The `taskKey` of the occurrence that a task stored."""
    return digest(b"", task_id)


def kind_of(collection_name: str) -> str:
    return collection_name.partition(":")[0]


async def ensure_indexes(collection: Collection) -> list[str]:
    """Create the indexes that a collection lacks, and describe those that the server refused.

    A refusal only costs speed, so it is not raised. Old data may break a unique index.
    """
    kind = kind_of(collection.name)
    wanted = [*HAWK_INDEXES.get(kind, ()), *OWN_INDEXES.get(kind, ())]
    present = [dict(index["key"]) for index in (await collection.index_information()).values()]
    missing = [index for index in wanted if index.document["key"] not in present]
    return await _create(collection, missing) if missing else []


async def ensure_indexes_or_warn(collection: Collection, logger: FilteringBoundLogger) -> None:
    for refusal in await ensure_indexes(collection):
        logger.warning("an index could not be created", index=refusal)


async def _create(collection: Collection, indexes: Sequence[IndexModel]) -> list[str]:
    try:
        await collection.create_indexes(indexes)
    except OperationFailure as error:
        if is_outage(error):
            raise
        if len(indexes) > 1:
            return [refusal for index in indexes for refusal in await _create(collection, [index])]
        reason = (error.details or {}).get("codeName", error.code)
        return [f"{indexes[0].document['name']} on {collection.name}: {reason}"]
    return []
