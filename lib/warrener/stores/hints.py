"""Types that tell a type checker whether a worker's calls block or must be awaited.

A plain `def` handler gets blocking calls, while the `async def` hooks of the same class await
them. So only a worker whose handler is `async def` gets the asynchronous types.
"""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

S = TypeVar("S")


class HandlesAsync(Protocol):
    def handle(self, task: Any, /) -> Coroutine[Any, Any, Any]: ...


class HandlesBatchAsync(Protocol):
    def handle_batch(self, tasks: Any, /) -> Coroutine[Any, Any, Any]: ...


class _OnlyAny:
    """No handler returns this, so it matches only a return type of `Any`."""


class HandlesAny(Protocol):
    """A `def handle(...) -> Any`, which would otherwise pass for an `async def`."""

    def handle(self, task: Any, /) -> _OnlyAny: ...


class HandlesBatchAny(Protocol):
    def handle_batch(self, tasks: Any, /) -> _OnlyAny: ...


if TYPE_CHECKING:

    class store_property(Generic[S]):
        """A property whose type is `S` only if the worker's handler is `async def`."""

        def __init__(self, getter: Callable[[Any], S]) -> None: ...

        @overload
        def __get__(self, worker: HandlesAny | HandlesBatchAny, owner: Any = None) -> Any: ...
        @overload
        def __get__(self, worker: HandlesAsync | HandlesBatchAsync, owner: Any = None) -> S: ...
        @overload
        def __get__(self, worker: object, owner: Any = None) -> Any: ...
        def __get__(self, worker: object, owner: Any = None) -> Any: ...

else:
    store_property = property
