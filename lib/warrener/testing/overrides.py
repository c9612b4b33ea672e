"""Giving a worker a test's settings, and replacements for its attributes."""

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
"""The default address. Left unset, it would be localhost, which has the developer's own data."""

_STORES = ("db", "redis", "cache")


def require_server(env: Env, setting: str, attribute: str) -> str:
    if env[setting] == NO_SERVER:
        raise SandboxError(
            f"this test has no server for `{attribute}`. Mark it @pytest.mark.embedded_servers, "
            f"give the sandbox a {setting}, or pass a mock: sandbox.add(worker, {attribute}=...)"
        )
    return env[setting]


class _SandboxResources(Resources):
    def __init__(self, env: Env, namespace: str, overrides: Mapping[str, Any]) -> None:
        super().__init__(env, namespace)
        self._overrides = overrides

    def db(self) -> Mongo:
        if "db" in self._overrides:
            return self._overrides["db"]  # type: ignore[no-any-return]
        require_server(self._env, "MONGO_URL", "db")
        return super().db()

    def redis(self) -> Redis:
        if "redis" in self._overrides:
            return self._overrides["redis"]  # type: ignore[no-any-return]
        require_server(self._env, "REDIS_URL", "redis")
        return super().redis()

    def cache(self) -> Cache:
        return self._overrides["cache"] if "cache" in self._overrides else super().cache()


class _Override:
    """An attribute that keeps the test's value, whatever `__init__` or `setup` assigns to it."""

    def __init__(self, value: Any, known: bool) -> None:
        self.value = value
        self.known = known

    def __get__(self, _worker: object, _owner: object = None) -> Any:
        return self.value

    def __set__(self, _worker: object, _value: object) -> None:
        self.known = True


def with_overrides(worker: W | type[W], env: Env, overrides: Mapping[str, Any]) -> W:
    cls = worker if isinstance(worker, type) else type(worker)
    declared = {name for each in cls.__mro__ for name in vars(each).get("__annotations__", ())}
    descriptors = {
        name: _Override(value, known=name in declared or name in dir(worker))
        for name, value in overrides.items()
        if name not in _STORES
    }
    stores = _SandboxResources(Env(env, cls.defaults), getattr(cls, "type", ""), overrides)
    # A subclass puts the overrides in place before `__init__` runs.
    members = {"__module__": cls.__module__, "_resources": stores, **descriptors}
    subclass: Any = type(cls.__name__, (cls,), members)
    if isinstance(worker, type):
        return instantiate(subclass, env)  # type: ignore[return-value]
    if "env" in vars(worker):
        raise SandboxError(
            f"this {cls.__name__} has already read settings that may be real ones; "
            "give the sandbox its class instead"
        )
    worker.__class__ = subclass
    worker.env = Env(env, cls.defaults)
    return worker


def check_overrides(worker: Worker[Any]) -> None:
    """Refuse a misspelt name, which would leave the real dependency in use. Call after `setup`."""
    for name, member in vars(type(worker)).items():
        if isinstance(member, _Override) and not member.known:
            raise SandboxError(f"{type(worker).__name__} has no attribute {name!r} to replace")
