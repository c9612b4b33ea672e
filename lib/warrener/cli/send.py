"""`warrener send`."""

import asyncio
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from tempfile import TemporaryFile
from typing import Annotated, Any

import msgspec
import typer

from warrener._util.text import plural
from warrener.cli.common import WorkerType, run_async
from warrener.client import Client
from warrener.errors import InvalidTaskError, WarrenerError
from warrener.protocol import payloads
from warrener.transports import Observable, Transport

_BATCH_SIZE = 1000
_ARGUMENT_HINT = """Quote JSON as in '{"id": 7}', or give - to read standard input. The payload"""
_check: payloads.Decoder[Any] = payloads.Decoder()


def send(
    type: WorkerType,
    json: Annotated[str, typer.Argument(help="The payload, or - to read one a line from stdin.")],
    id: Annotated[str | None, typer.Option(help="The task's id. Default: a random one.")] = None,
    delay: Annotated[float, typer.Option(help="Seconds before it may run.")] = 0,
) -> None:
    """Submit a task, and print its id once the broker has confirmed it."""
    if json != "-":
        return run_async(_send(type, [_checked(os.fsencode(json), _ARGUMENT_HINT)], id, delay))
    if id is not None:
        raise WarrenerError("--id names one task, so it cannot go with -")
    # Every line is checked before any is sent, so a corrected file can be sent again whole.
    with TemporaryFile() as checked:
        checked.writelines(body + b"\n" for body in _bodies(sys.stdin.buffer))
        checked.seek(0)
        run_async(_send(type, (line[:-1] for line in checked), None, delay))


def _bodies(stream: Iterable[bytes]) -> Iterator[bytes]:
    lines = enumerate((line for chunk in stream for line in chunk.splitlines()), 1)
    for number, line in lines:
        text = payloads.repair_json(line).strip()
        if text == b"{":
            whole = b"\n".join(_indented_object(lines))
            yield _checked(whole, f"The object at line {number}").replace(b"\n", b" ")
        elif text:
            yield _checked(text, f"Each line must be one JSON value. Line {number}")


def _indented_object(lines: Iterator[tuple[int, bytes]]) -> Iterator[bytes]:
    """Yield the lines of a pretty-printed object, which ends with a } in the first column."""
    yield b"{"
    for _, line in lines:
        yield line
        if line.startswith(b"}"):
            return


def _checked(text: bytes, place: str) -> bytes:
    body = payloads.repair_json(text).strip()
    try:
        _check(body)
    except InvalidTaskError as error:
        raise InvalidTaskError(f"nothing was sent. {place}: {error}") from None
    return body


async def _send(type: str, bodies: Iterable[bytes], id: str | None, delay: float) -> None:
    bodies, sent = iter(bodies), 0
    async with Client() as client:
        while batch := list(islice(bodies, _BATCH_SIZE)):
            submits = (client.submit(type, msgspec.Raw(b), id=id, delay=delay) for b in batch)
            results = await asyncio.gather(*submits, return_exceptions=True)
            if ids := [result for result in results if isinstance(result, str)]:
                typer.echo("\n".join(ids))
            for position, result in enumerate(results, sent + 1):
                if isinstance(result, WarrenerError) and sent + len(ids):
                    confirmed = plural(sent + len(ids), "task")
                    raise WarrenerError(f"task {position}: {result} ({confirmed} confirmed)")
                if isinstance(result, BaseException):
                    raise result
            sent += len(ids)
        if sent and await _has_no_consumer(client.transport, type):
            typer.echo(
                f"Queued, but nothing consumes {type} now. `warrener status` lists the types here.",
                err=True,
            )


async def _has_no_consumer(transport: Transport, type: str) -> bool:
    """The broker accepts any type, so a missing consumer is the only sign of a typo."""
    if isinstance(transport, Observable):
        with suppress(WarrenerError):  # The tasks are confirmed, so a failure here is harmless.
            _, consumers = await transport.inspect(type) or (0, 0)
            return not consumers
    return False
