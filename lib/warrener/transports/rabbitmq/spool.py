"""A first-in, first-out queue of messages on disk, for those that do not fit in memory."""

import os
import tempfile
from collections import deque
from time import monotonic
from typing import IO, NamedTuple

_FILE_SIZE = 64 * 2**20  # A file's space is freed only when all of it has been read.


class Received(NamedTuple):
    """A delivery as it came from the socket."""

    tag: int
    redelivered: bool
    header: bytes
    body: bytes


class _Entry(NamedTuple):
    tag: int
    redelivered: bool
    file: IO[bytes]
    offset: int
    header_size: int
    body_size: int
    since: float


class Spool:
    """Its files have no name, so they vanish with the process. The broker keeps the originals."""

    def __init__(self) -> None:
        self.entries: deque[_Entry] = deque()

    @property
    def longest_wait(self) -> float:
        return monotonic() - self.entries[0].since if self.entries else 0

    def append(self, received: Received) -> None:
        """Raises `OSError` if the disk is full or read-only."""
        tag, redelivered, header, body = received
        last = self.entries[-1].file if self.entries else None
        file = last if last and last.tell() < _FILE_SIZE else _open_file()
        offset = file.tell()
        try:
            for part in (header, body):
                unwritten = memoryview(part)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
        except OSError:
            if file is not last:
                file.close()
            raise
        entry = _Entry(tag, redelivered, file, offset, len(header), len(body), monotonic())
        self.entries.append(entry)

    def pop(self) -> Received:
        tag, redelivered, file, offset, header_size, body_size, _ = self.entries[0]
        header = os.pread(file.fileno(), header_size, offset)
        body = os.pread(file.fileno(), body_size, offset + header_size)
        self.drop()
        return Received(tag, redelivered, header, body)

    def drop(self) -> None:
        """Remove the oldest message without reading it."""
        file = self.entries.popleft().file
        if not self.entries or self.entries[0].file is not file:
            file.close()

    def clear(self) -> None:
        while self.entries:
            self.drop()


def _open_file() -> IO[bytes]:
    # /tmp is often kept in memory, and /var/tmp is not.
    use_var = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return tempfile.TemporaryFile(buffering=0, dir="/var/tmp" if use_var else None)
