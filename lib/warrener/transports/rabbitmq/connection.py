"""A connection that opens on first use, and reopens after it is lost.

aio-pika's robust connection does not restore a consumer on the underlying aiormq channel, so we
reconnect ourselves.
"""

import asyncio
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from itertools import cycle, islice
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import aio_pika
from aiormq import exceptions
from aiormq.abc import AbstractChannel, AbstractConnection
from yarl import URL

from warrener.errors import BrokerError, SettingError
from warrener.transports.rabbitmq.addresses import describe
from warrener.transports.rabbitmq.confirm_channel import ConfirmChannel
from warrener.transports.rabbitmq.frames import Socket

Closable = TypeVar("Closable", AbstractConnection, AbstractChannel, ConfirmChannel)

_CONNECT_TIMEOUT = 10
_CLOSE_TIMEOUT = 1
_MAX_TEMPORARY_CHANNELS = 8


@contextmanager
def broker_errors() -> Iterator[None]:
    """Turn any exception from aiormq into a `BrokerError`, with the original as its cause."""
    task = asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    try:
        yield
    except asyncio.CancelledError as error:
        # aiormq raises this on a lost connection too, when nobody cancelled the caller.
        if task.cancelling() > cancellations:
            raise
        raise BrokerError("the connection to the broker was lost") from error
    except Exception as error:
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError from error
        # It can be any type: a peer that accepts and hangs up causes StopAsyncIteration.
        raise BrokerError(f"the broker failed: {str(error) or type(error).__name__}") from error


async def close_quietly(closing: Coroutine[Any, Any, Any]) -> None:
    """Close with a timeout and ignore errors, since a blocked or dead broker never replies."""
    task = asyncio.gather(closing, return_exceptions=True)
    await asyncio.wait([task], timeout=_CLOSE_TIMEOUT)


def watch_for_loss(
    channel: AbstractChannel, notify: Callable[[], None] = lambda: None
) -> asyncio.Event:
    """Return an event that is set when the channel closes or the broker cancels its consumer."""
    lost = asyncio.Event()

    def on_loss(_: object) -> None:
        lost.set()
        notify()

    channel.closing.add_done_callback(on_loss)
    channel.on_consumer_cancel_callbacks.add(on_loss)
    return lost


class Reopening(Generic[Closable]):
    """Opens a connection or a channel on demand. Concurrent callers share one attempt."""

    def __init__(self, open: Callable[[], Coroutine[Any, Any, Closable]]) -> None:
        self._open: Callable[[], Coroutine[Any, Any, Closable]] = open
        self._current: Closable | None = None
        self._opening: asyncio.Task[Closable] | None = None

    async def get(self) -> Closable:
        if self._current is None or self._current.is_closed:
            if self._opening is None:
                self._opening = asyncio.create_task(self._open())
                self._opening.add_done_callback(self._opened)
            return await asyncio.shield(self._opening)
        return self._current

    def retire(self) -> Closable | None:
        """Return the current one, still open, and make the next `get` open a new one."""
        current, self._current = self._current, None
        return current

    async def close(self) -> None:
        if self._opening is not None:
            self._opening.cancel()
        if (current := self.retire()) is not None:
            await close_quietly(current.close())

    def _opened(self, opening: asyncio.Task[Closable]) -> None:
        self._opening = None
        if not opening.cancelled() and opening.exception() is None:
            self._current = opening.result()


class Connection:
    def __init__(self, addresses: list[URL]) -> None:
        self._addresses = deque(addresses)
        self._amqp: Reopening[AbstractConnection] = Reopening(self._connect)
        self._channel_numbers: Iterator[int] = iter(())
        self._temporary_slots = asyncio.Semaphore(_MAX_TEMPORARY_CHANNELS)
        self._aio_pika: aio_pika.Connection | None = None
        self._sockets: WeakKeyDictionary[AbstractConnection, Socket] = WeakKeyDictionary()
        self._has_connected = False

    async def channel(self, confirms: bool = False) -> AbstractChannel:
        connection = await self._amqp.get()
        # aiormq would reuse a channel number at once, while the broker may still be closing it.
        numbers = islice(self._channel_numbers, len(connection.channels) + 1)
        if (number := next((n for n in numbers if n not in connection.channels), None)) is None:
            raise BrokerError("all the channels that the broker allows are in use (channel_max)")
        with broker_errors():
            return await connection.channel(number, confirms, frame_buffer_size=0)

    async def channel_and_socket(self, confirms: bool = False) -> tuple[AbstractChannel, Socket]:
        channel = await self.channel(confirms)
        return channel, self._sockets[channel.connection]

    @asynccontextmanager
    async def temporary_channel(self) -> AsyncIterator[AbstractChannel]:
        """Open a channel for a call that may be refused, since a refusal closes its channel."""
        async with self._temporary_slots:
            channel = await self.channel()
            try:
                with broker_errors():
                    yield channel
            finally:
                await close_quietly(channel.close())

    async def close(self) -> None:
        await self._amqp.close()
        await self._close_aio_pika()

    async def _close_aio_pika(self) -> None:
        """Otherwise aio-pika closes it during garbage collection, on an arbitrary thread."""
        previous, self._aio_pika = self._aio_pika, None
        if previous is not None:
            await close_quietly(previous.close())

    async def _connect(self) -> AbstractConnection:
        failures: list[BrokerError | SettingError] = []
        for _ in range(len(self._addresses)):
            address = self._addresses[0]
            self._addresses.rotate(-1)  # the next attempt starts with the next broker
            await self._close_aio_pika()
            opened = self._aio_pika = aio_pika.Connection(address)
            socket = opened.kwargs["transport_factory"] = Socket()
            try:
                with broker_errors():
                    await opened.connect(timeout=_CONNECT_TIMEOUT)
            except BrokerError as error:
                failures.append(_connect_error(address, error.__cause__))
                continue
            if not socket.is_in_use:  # No delivery or confirm would ever reach us.
                await self._close_aio_pika()
                raise SettingError(
                    f"aio-pika {aio_pika.__version__} does not "
                    "use the `transport_factory` that Warrener gives it; "
                    "install aio-pika 10.2 and aiormq 7.2, or upgrade Warrener"
                )
            assert opened.transport is not None
            connection = opened.transport.connection
            self._sockets[connection] = socket
            self._channel_numbers = cycle(range(1, connection.connection_tune.channel_max or 2048))
            self._has_connected = True
            return connection
        # A refused login is a wrong setting only at startup. Later it may be an outage.
        fatal = not self._has_connected and all(isinstance(f, SettingError) for f in failures)
        raise (SettingError if fatal else BrokerError)("; ".join(map(str, failures)))


def _connect_error(address: URL, error: BaseException | None) -> BrokerError | SettingError:
    broker = f"the broker at {describe(address)}"
    cause = error.__cause__ or error if error else None
    if isinstance(error, exceptions.ProbableAuthenticationError | exceptions.AuthenticationError):
        return SettingError(
            f"{broker} refused the login of {address.user or 'guest'!r}; "
            "check the user and password in REGISTRY_URL"
        )
    if isinstance(error, exceptions.InvalidFrameError) and "Connection.Close" in str(error):
        return SettingError(
            f"{broker} refused the virtual host {address.path[1:] or '/'!r}; "
            "check that it exists and that the user in REGISTRY_URL may use it"
        )
    if isinstance(cause, ssl.SSLCertVerificationError):
        return SettingError(
            f"{broker} has a certificate that cannot be trusted ({cause.verify_message}); "
            "name a private authority with ?cafile=PATH in REGISTRY_URL"
        )
    if isinstance(cause, FileNotFoundError | IsADirectoryError):
        return SettingError("a cafile, certfile or keyfile in REGISTRY_URL is not a file")
    why = "it did not answer" if isinstance(error, TimeoutError) else str(cause) or "it hung up"
    advice = "Start it, correct REGISTRY_URL, or run `warrener dev` in this directory"
    return BrokerError(f"cannot reach {broker}: {why}. {advice}")
