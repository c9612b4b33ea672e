"""The message that announces a release, and what is read from it."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, Literal

import msgspec

from warrener.db import Document
from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.events import HexId
from warrener.tracking.releases import LONGEST_NAME, MAX_COMMITS_SIZE, Name, json_of_map

MAX_FILES = 2000

_OUTPUT_FOLDER = re.compile(r"^(?:.*/)?(?:dist|build|out|public)/")  # no part of a script's URL


class File(msgspec.Struct):
    name: Name
    payload: bytes | None = None
    ambiguous: bool = False
    """The collector has had a different map under this name."""


class Release(msgspec.Struct):
    release: Name | int | float
    commits: Any = None
    files: Annotated[list[File], msgspec.Meta(max_length=MAX_FILES)] | None = None


class Upload(msgspec.Struct, rename="camel"):
    project_id: HexId
    payload: Release
    type: Literal["add-release"] = "add-release"


class MapFile(msgspec.Struct):
    name: str
    origin: str
    """The script that it maps."""
    content: bytes
    is_ambiguous: bool = False


class _MapHeader(msgspec.Struct):
    file: Any = None


class _Commit(msgspec.Struct):
    hash: str
    title: str
    author: str
    date: str


_read_header: payloads.Decoder[_MapHeader] = payloads.Decoder(_MapHeader)


def read_maps(files: list[File]) -> tuple[list[MapFile], list[str]]:
    """Return the maps, one for each name, and the names of the files that are not maps."""
    maps: dict[str, MapFile] = {}
    refused = []
    for file in files:
        if not file.payload:
            continue
        if (origin := origin_of(file.name, file.payload)) is None:
            refused.append(file.name)
            continue
        namesake = maps.get(file.name)
        differs = namesake and (namesake.is_ambiguous or namesake.content != file.payload)
        maps[file.name] = MapFile(file.name, origin, file.payload, bool(file.ambiguous or differs))
    return list(maps.values()), refused


def origin_of(name: str, content: bytes) -> str | None:
    """The script that a map is for, or None if the content is not a JSON object."""
    try:
        origin = _read_header(json_of_map(content)).file
    except InvalidTaskError:
        return None
    if not (isinstance(origin, str) and 0 < len(origin) <= LONGEST_NAME):
        return name.removesuffix(".map")
    # `file` seldom has a folder, and a bare `index.js` would also fit other folders' scripts.
    folder = _OUTPUT_FOLDER.sub("", name[: name.rfind("/") + 1])
    return origin if "/" in origin else folder + origin


def read_commits(commits: Any) -> list[Document]:
    """Raises ValueError, which quotes no commit, unless all are valid."""
    if len(msgspec.json.encode(commits)) > MAX_COMMITS_SIZE:
        raise ValueError(f"they take more than {MAX_COMMITS_SIZE:,} bytes")
    return [
        msgspec.structs.asdict(commit) | {"date": _date(commit.date)}
        for commit in msgspec.convert(commits or [], list[_Commit])
    ]


def _date(text: str) -> datetime:
    for parse in (datetime.fromisoformat, _git_date, parsedate_to_datetime):
        try:
            date = parse(text)
            return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            continue
    raise ValueError("a date is not in the format of ISO 8601, RFC 2822 or `git log`")


def _git_date(text: str) -> datetime:
    return datetime.strptime(text, "%a %b %d %H:%M:%S %Y %z")
