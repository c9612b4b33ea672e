"""Reading and writing many documents in one round trip."""

from collections.abc import Collection as Many
from collections.abc import Sequence
from typing import Any

from pymongo.errors import BulkWriteError

from warrener.db import Collection, Document

DUPLICATE_KEY = "DuplicateKey"
_CURSOR_BATCH = 100_000  # the default would stop for another round trip after 101 documents

# These errors are caused by the document itself, so a retry would fail too.
_REFUSALS = {
    2: "BadValue",
    14: "TypeMismatch",
    15: "Overflow",
    28: "PathNotViable",
    52: "DollarPrefixedFieldName",
    55: "InvalidDBRef",
    56: "EmptyFieldName",
    57: "DottedFieldName",
    121: "DocumentValidationFailure",
    171: "CannotIndexParallelArrays",
    10334: "BSONObjectTooLarge",
    11000: DUPLICATE_KEY,
    16746: "AmbiguousFieldName",
    16766: "CannotHashArray",
    17262: "UnsupportedTextLanguage",
    17280: "KeyTooLong",
    17419: "DocumentTooLargeAfterUpdate",
}


async def find_all(collection: Collection, query: Document, *fields: str) -> list[Document]:
    projection = {"_id": 0} | dict.fromkeys(fields, 1)
    return await collection.find(query, projection, batch_size=_CURSOR_BATCH).to_list(None)


async def find_present(collection: Collection, field: str, values: Many[Any]) -> set[Any]:
    """Those of the values that some document has in that field."""
    if not values:
        return set()
    return {row[field] for row in await find_all(collection, {field: {"$in": [*values]}}, field)}


async def insert_all(collection: Collection, documents: Sequence[Any]) -> dict[int, str]:
    """Insert the documents that are not stored yet. Return the reasons for refusals, by index."""
    try:
        if documents:
            await collection.insert_many(documents, ordered=False)
    except BulkWriteError as error:
        refused = refusals_in(error)
        ids = {index: documents[index]["_id"] for index in refused}
        stored_before = await find_present(collection, "_id", ids.values())
        return {index: why for index, why in refused.items() if ids[index] not in stored_before}
    return {}


def refusals_in(error: BulkWriteError) -> dict[int, str]:
    """The reasons for refused writes, by index. Raises the error again if a retry may succeed."""
    failures = error.details["writeErrors"]
    if error.details["writeConcernErrors"] or any(f["code"] not in _REFUSALS for f in failures):
        raise error
    return {failure["index"]: _REFUSALS[failure["code"]] for failure in failures}


async def find_daily_rows(
    daily: Collection, hashes: list[str], days: list[int] | None = None
) -> dict[tuple[str, int], Document]:
    """By group hash and day. Where Hawk wrote a row twice, the older is the one we use."""
    query: Document = {"groupHash": {"$in": hashes}}
    if days is not None:
        query["groupingTimestamp"] = {"$in": days}
    fields = ("_id", "groupHash", "groupingTimestamp", "lastRepetitionTime")
    rows = await find_all(daily, query, *fields)
    rows.sort(key=lambda row: row["_id"].binary, reverse=True)
    return {(row["groupHash"], row.get("groupingTimestamp", 0)): row for row in rows}
