"""Giving a worker a test's settings, and stand-ins for what it depends on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from warrener.env import Env
from warrener.runtime.discovery import instantiate
from warrener.stores.resources import Resources
from warrener.testing.records import SandboxError
from warrener.worker import BaseWorker, Worker

if TYPE_CHECKING:
    from redis.asyncio import Redis

    from warrener.cache import Cache
    from warrener.db import Mongo

W = TypeVar("W", bound=BaseWorker[Any])

NO_SERVER = "none://a-sandbox-has-no-server-unless-it-is-given-one"
"""An unset address would mean localhost, where the developer's own data is."""

_STORES = ("db", "redis", "cache")


def require_server(env: Env, setting: str, attribute: str) -> str:
    if env[setting] == NO_SERVER:
        raise SandboxError(
            f"this test has no server for `{attribute}`. Mark it @pytest.mark.embedded_servers, "
            f"give the sandbox a {setting}, or swap one in: sandbox.add(worker, {attribute}=...)"
        )
    return env[setting]


class _Stores(Resources):
    def __init__(self, env: Env, namespace: str, swaps: Mapping[str, Any]) -> None:
        super().__init__(env, namespace)
        self._swaps = swaps

    def db(self) -> Mongo:
        if "db" in self._swaps:
            return self._swaps["db"]  # type: ignore[no-any-return]
        require_server(self._env, "MONGO_URL", "db")
        return super().db()

    def redis(self) -> Redis:
        if "redis" in self._swaps:
            return self._swaps["redis"]  # type: ignore[no-any-return]
        require_server(self._env, "REDIS_URL", "redis")
        return super().redis()

    def cache(self) -> Cache:
        return self._swaps["cache"] if "cache" in self._swaps else super().cache()


class _Pinned:
    """An attribute that keeps its stand-in, whatever `__init__` or `setup` assigns to it."""

    def __init__(self, value: Any, known: bool) -> None:
        self.value = value
        self.known = known

    def __get__(self, _worker: object, _owner: object = None) -> Any:
        return self.value

    def __set__(self, _worker: object, _value: object) -> None:
        self.known = True


def equip(worker: W | type[W], env: Env, swaps: Mapping[str, Any]) -> W:
    kind = worker if isinstance(worker, type) else type(worker)
    declared = {name for each in kind.__mro__ for name in vars(each).get("__annotations__", ())}
    pins = {
        name: _Pinned(value, known=name in declared or name in dir(worker))
        for name, value in swaps.items()
        if name not in _STORES
    }
    stores = _Stores(Env(env, kind.defaults), getattr(kind, "type", ""), swaps)
    # A class of its own, so that all this is in place before its `__init__` runs.
    members = {"__module__": kind.__module__, "_resources": stores, **pins}
    equipped: Any = type(kind.__name__, (kind,), members)
    if isinstance(worker, type):
        return instantiate(equipped, env)  # type: ignore[return-value]
    if "env" in vars(worker):
        raise SandboxError(
            f"this {kind.__name__} has already read settings that may be real ones; "
            "give the sandbox its class instead"
        )
    worker.__class__ = equipped
    worker.env = Env(env, kind.defaults)
    return worker


def check_swaps(worker: Worker[Any]) -> None:
    """After `setup`. A misspelt name would leave the real dependency in use."""
    for name, pin in vars(type(worker)).items():
        if isinstance(pin, _Pinned) and not pin.known:
            raise SandboxError(f"{type(worker).__name__} has no attribute {name!r} to swap")
