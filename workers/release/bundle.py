"""Reading the maps in a bundle: a zip file, with a manifest that says what each file is."""

import base64
import re
import zipfile
import zlib
from collections.abc import Iterator
from posixpath import dirname, join, normpath
from typing import IO, Annotated, NamedTuple
from urllib.parse import unquote, unquote_to_bytes

import msgspec

from warrener.errors import InvalidTaskError
from warrener.protocol import payloads
from warrener.tracking.releases import LONGEST_NAME
from warrener.tracking.source_maps import read_debug_id

MAX_FILES = 20_000
MAX_FILE_SIZE = payloads.MAX_SIZE
MAX_UNPACKED_SIZE = 2**30
ENTRY_SIGNATURE = b"PK\x01\x02"  # starts each entry of a zip file's directory

# Python unpacks the other methods with no limit on what one read returns.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)
_HOST = re.compile(r"^\w+://[^/]*|^~")


class InvalidBundleError(Exception):
    """The message is shown by the tool that uploaded the bundle."""


class _File(msgspec.Struct):
    url: str = ""
    type: str | None = None
    headers: Annotated[dict[str, str], msgspec.Meta(max_length=100)] = {}

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers.items() if key.lower() == name), "")


class _Manifest(msgspec.Struct):
    files: Annotated[dict[str, _File], msgspec.Meta(max_length=MAX_FILES)] = {}


class BundledMap(NamedTuple):
    script: str
    debug_id: str | None
    content: bytes


_decode_manifest: payloads.Decoder[_Manifest] = payloads.Decoder(_Manifest)


def maps_in(file: IO[bytes]) -> Iterator[BundledMap]:
    """Yield the maps one at a time, so that only one is in memory."""
    try:
        with zipfile.ZipFile(file) as archive:
            yield from _Reader(archive).maps()
    except InvalidTaskError as error:
        raise InvalidBundleError(f"the bundle's manifest is not valid: {error}") from None
    except _ZIP_ERRORS:
        raise InvalidBundleError("the bundle is damaged, or is not a zip file") from None


class _Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._left = MAX_UNPACKED_SIZE

    def maps(self) -> Iterator[BundledMap]:
        files = _decode_manifest(self._read("manifest.json")).files
        if any(len(file.url) > LONGEST_NAME for file in files.values()):
            raise InvalidBundleError(f"a file's URL has more than {LONGEST_NAME:,} characters")
        maps = {
            _path_of(file.url): name for name, file in files.items() if file.type == "source_map"
        }
        unclaimed = {name for name, file in files.items() if file.type == "source_map"}
        for script in files.values():
            if script.type == "source_map":
                continue
            debug_id, link = read_debug_id(script.header("debug-id")), script.header("sourcemap")
            if link.startswith("data:"):
                yield BundledMap(script.url, debug_id, _inline(link))
            elif link and (name := maps.get(_resolve(link, script.url))):
                unclaimed.discard(name)
                debug_id = debug_id or read_debug_id(files[name].header("debug-id"))
                yield BundledMap(script.url, debug_id, self._read(name))
        # A map that came without its script is taken to lie beside it.
        for name in sorted(unclaimed):
            debug_id = read_debug_id(files[name].header("debug-id"))
            yield BundledMap(files[name].url.removesuffix(".map"), debug_id, self._read(name))

    def _read(self, name: str) -> bytes:
        try:
            entry = self._archive.getinfo(name)
        except KeyError:
            raise InvalidBundleError(f"the bundle lacks {name[:LONGEST_NAME]}") from None
        if entry.compress_type not in _METHODS:
            raise InvalidBundleError(f"{name} is compressed with a method other than deflate")
        if entry.file_size > MAX_FILE_SIZE:
            raise InvalidBundleError(f"{name} has more than {MAX_FILE_SIZE:,} bytes")
        self._left -= entry.file_size
        if self._left < 0:
            raise InvalidBundleError(f"the maps have more than {MAX_UNPACKED_SIZE:,} bytes in all")
        with self._archive.open(entry) as stream:
            return stream.read(entry.file_size + 1)  # it stops at the size that the entry states


def _inline(url: str) -> bytes:
    kind, _, data = url.partition(",")
    return base64.b64decode(data) if kind.endswith(";base64") else unquote_to_bytes(data)


def _path_of(url: str) -> str:
    return normpath("/" + unquote(_HOST.sub("", url).partition("?")[0]).lstrip("/"))


def _resolve(link: str, script: str) -> str:
    """The path that a script's `sourceMappingURL` leads to."""
    is_absolute = _HOST.match(link) or link.startswith("/")
    return _path_of(link if is_absolute else join(dirname(_path_of(script)), link))
