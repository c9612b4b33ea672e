"""Describing a group of errors by its first payload.

Text is masked again here, since Hawk stored titles and source lines as they came.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from bson import ObjectId

from warrener.db import Document
from warrener.masking import mask, mask_code
from warrener.tracking.cleanup import as_text, from_stored, objects_in
from warrener.tracking.grouping.frames import own_frame
from warrener.tracking.senders.context import NoticeContext, not_found
from warrener.tracking.senders.notice import ErrorSummary
from warrener.tracking.senders.text import counted, printable

_LINES_AROUND = 3
_LINE_LENGTH = 100
_FRAME_FIELDS = ("file", "line", "column", "function")
_STORED_FIELDS = ("groupHash", "totalCount", "catcherType", "timestamp", "usersAffected")
_READ = [*_STORED_FIELDS, "payload.title", "payload.type", "payload.backtrace"]


@dataclass(frozen=True)
class StoredGroup:
    project: Document
    document: Document
    payload: Document
    days_repeated: int

    @classmethod
    async def load(cls, context: NoticeContext, project: Document, id: str) -> Self:
        return (await cls._load(context, project, "_id", [ObjectId(id)]))[0]

    @classmethod
    async def load_all(
        cls, context: NoticeContext, project: Document, hashes: list[str]
    ) -> dict[str, Self]:
        """Return the groups by hash, without those that have been deleted."""
        groups = await cls._load(context, project, "groupHash", hashes)
        return {group.document["groupHash"]: group for group in groups}

    @classmethod
    async def _load(
        cls, context: NoticeContext, project: Document, field: str, values: list[Any]
    ) -> list[Self]:
        stored = context.of_project(project)
        documents = await stored.events.find({field: {"$in": values}}, _READ).to_list(None)
        if not documents:
            raise not_found(f"the error {values[0]} of project {project['_id']}", stored.events)
        theirs = {"groupHash": {"$in": [each["groupHash"] for each in documents]}}
        days = defaultdict(set)  # Hawk's races left some days with two rows.
        async for row in stored.daily.find(theirs, ["groupHash", "groupingTimestamp"]):
            days[row["groupHash"]].add(row.get("groupingTimestamp"))
        return [
            cls(project, each, from_stored(each.get("payload")), len(days[each["groupHash"]]))
            for each in documents
        ]

    @property
    def id(self) -> str:
        return str(self.document["_id"])

    @cached_property
    def title(self) -> str:
        return as_text(mask(self.payload.get("title") or "")).strip() or "(no title)"

    def summary(self, context: NoticeContext, repetition_id: str | None = None) -> ErrorSummary:
        path = f"project/{self.project['_id']}/event/{self.id}/"
        if repetition_id:
            path += f"{repetition_id}/overview"
        frame = own_frame(self.payload.get("backtrace"))
        return ErrorSummary(
            title=self.title,
            place=_location(frame),
            source=_excerpt(frame),
            counts=self._counts(),
            link=context.page("View the error", path),
        )

    def data(self) -> Document:
        backtrace = [
            {name: mask(frame.get(name)) for name in _FRAME_FIELDS}
            for frame in objects_in(self.payload.get("backtrace"))
        ]
        return {
            "id": self.id,
            **{name: self.document.get(name) for name in _STORED_FIELDS},
            "title": self.title,
            "type": mask(self.payload.get("type")),
            "backtrace": backtrace,
        }

    def _counts(self) -> str:
        times = counted(int(self.document.get("totalCount") or 1), "time")
        counts = f"Seen {times} on {counted(max(self.days_repeated, 1), 'day')}"
        if users := self.document.get("usersAffected"):
            counts += f", by {counted(int(users), 'user')}"
        return counts


def _location(frame: Document) -> str | None:
    if not frame:
        return None
    file, line, function = (mask(frame.get(name)) for name in ("file", "line", "function"))
    return f"at {file}" + (f":{line}" if line else "") + (f" in {function}" if function else "")


def _excerpt(frame: Document) -> list[str]:
    rows = [row for row in objects_in(frame.get("sourceCode")) if isinstance(row.get("line"), int)]
    error_row = next((i for i, row in enumerate(rows) if row["line"] == frame.get("line")), None)
    first = max((error_row or 0) - _LINES_AROUND, 0)
    rows = rows[first : (error_row or 0) + _LINES_AROUND + 1]
    width = max((len(str(row["line"])) for row in rows), default=0)
    lines = []
    for index, row in enumerate(rows, first):
        code = printable(mask_code(as_text(row.get("content") or "")).expandtabs(4)).rstrip()
        line = f"{'→' if index == error_row else ' '} {row['line']:>{width}}  {code}"
        lines.append(line if len(line) <= _LINE_LENGTH else line[: _LINE_LENGTH - 1] + "…")
    return lines
