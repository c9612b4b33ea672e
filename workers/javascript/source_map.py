"""A parsed source map. Lines and columns count from 0 here, as they do in the format."""

from __future__ import annotations

from itertools import pairwise
from typing import Annotated, Literal

import msgspec
from symbolic.exceptions import SymbolicError
from symbolic.sourcemap import SourceMapTokenMatch, SourceMapView

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.releases import LONGEST_NAME, json_of_map

MAX_MAPPINGS = 5_000_000
MAX_SOURCES = 100_000

_LIMIT = 2**31  # symbolic wraps a negative position round to beyond this
_BYTES_PER_MAPPING = 32
_BYTES_PER_NAME = 64
_SAMPLED_MAPPINGS = 500

_Position = Annotated[int, msgspec.Meta(ge=0, lt=_LIMIT)]


class InvalidMapError(Exception):
    """The file is not a source map that can be trusted."""


class _Offset(msgspec.Struct, order=True):
    line: _Position
    column: _Position


class _Section(msgspec.Struct):
    offset: _Offset
    map: _Document


class _Document(msgspec.Struct, rename="camel", omit_defaults=True):
    """Checks the rules of ECMA-426 that symbolic does not."""

    version: Literal[3]
    file: str | None = None
    source_root: Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)] | None = None
    sources: Annotated[list[str | None], msgspec.Meta(max_length=MAX_SOURCES)] | None = None
    sources_content: list[str | None] | None = None
    names: list[str] = []
    mappings: str | None = None
    ignore_list: list[_Position] = []
    sections: list[_Section] | None = None

    def __post_init__(self) -> None:
        if self.sections is None:
            if self.sources is None or self.mappings is None:
                raise ValueError("it needs sources and mappings, or else sections")
            if max(self.ignore_list, default=-1) >= len(self.sources):
                raise ValueError("its ignoreList names a source that it lacks")
        elif self.mappings is not None:
            raise ValueError("it has both sections and mappings")
        elif any(first.offset >= second.offset for first, second in pairwise(self.sections)):
            raise ValueError("its sections overlap or are out of order")

    def parts(self) -> list[_Document]:
        return [self, *(part for section in self.sections or () for part in section.map.parts())]


_decode: payloads.Decoder[_Document] = payloads.Decoder(_Document)


class SourceMap:
    """Construct it in a thread, since parsing is slow. Lookups are fast."""

    def __init__(self, content: bytes) -> None:
        try:
            document = _decode(json_of_map(content))
            parts = document.parts()
            if sum(_count_mappings(part.mappings or "") for part in parts) > MAX_MAPPINGS:
                raise InvalidMapError(f"it has more than {MAX_MAPPINGS:,} mappings")
            # Encode it again: decoding replaced the lone surrogates that symbolic refuses.
            self._view = SourceMapView.from_json_bytes(msgspec.json.encode(document))
        except (InvalidTaskError, SymbolicError) as error:
            raise InvalidMapError(str(error).partition("\n")[0]) from None
        mappings = len(self._view)
        # Reading all of a large map from Python would take seconds. `find` checks what it uses.
        sample = range(0, mappings, mappings // _SAMPLED_MAPPINGS + 1)
        if not all(_is_valid(self._view[index]) for index in sample):
            raise InvalidMapError("it has a position that is negative or too large")
        names = sum(len(part.names) + len(part.sources or ()) for part in parts)
        self.size = len(content) + mappings * _BYTES_PER_MAPPING + names * _BYTES_PER_NAME

    def find(self, line: int, column: int) -> SourceMapTokenMatch | None:
        """The mapping that covers a position: the last on its line that starts at or before it."""
        token = self._view.lookup(line, column)
        is_found = token and token.dst_line == line and token.src and _is_valid(token)
        return token if is_found else None

    def text_of(self, source_id: int) -> str | None:
        return self._view.get_source_contents(source_id)


def _count_mappings(mappings: str) -> int:
    return mappings.count(",") + mappings.count(";")


def _is_valid(token: SourceMapTokenMatch) -> bool:
    has_no_source = token.src_id is None or token.src_id >= _LIMIT
    return token.dst_col < _LIMIT and (has_no_source or max(token.src_line, token.src_col) < _LIMIT)
