"""Clean-up that the interpreter starts by itself, at a moment that would differ on replay."""

import gc
import sys
import threading
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

Generator = AsyncGenerator[Any, Any]

_collector: int | None = None  # the thread in which the garbage collector is running


def is_collecting() -> bool:
    """True inside a `finally` block or a `__del__` that the garbage collector has started."""
    return _collector is not None and _collector == threading.get_ident()


def _note_collection(phase: str, _info: object) -> None:
    global _collector
    _collector = threading.get_ident() if phase == "start" else None


gc.callbacks.append(_note_collection)


class AbandonedGenerators:
    """The async generators that one run has let go of before their end.

    The journal says when each is closed, because the garbage collector may notice at any time.
    """

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._names: dict[int, str] = {}  # by the generator's `id`
        self._abandoned: dict[str, Generator] = {}
        self._closed = False

    @contextmanager
    def tracked(self) -> Iterator[None]:
        outer = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(self._name, self._abandon)
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(*outer)

    def take_all(self) -> dict[str, Generator]:
        taken, self._abandoned = self._abandoned, {}
        return taken

    def take(self, name: str) -> Generator | None:
        if name not in self._abandoned:
            gc.collect()  # At the first run, the collector happened to find it here.
        return self._abandoned.pop(name, None)

    def close(self) -> None:
        """From now on, a generator is freed without running any more of its code."""
        self._closed = True
        self._abandoned.clear()

    def _name(self, generator: Generator) -> None:
        function = getattr(generator, "__name__", "")
        self._counts[function] += 1
        self._names[id(generator)] = f"{function} {self._counts[function]}"

    def _abandon(self, generator: Generator) -> None:
        if not self._closed:
            self._abandoned[self._names.pop(id(generator))] = generator
