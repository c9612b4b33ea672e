"""Transports carry tasks to workers. The scheme of `REGISTRY_URL` picks one."""

import re
from collections.abc import Callable
from pkgutil import resolve_name

from warrener.env import Env
from warrener.errors import SettingError
from warrener.transports.base import Consumer, Delivery, Observable, Reader, Source, Transport

__all__ = [
    "Consumer",
    "Delivery",
    "Observable",
    "Reader",
    "Source",
    "Transport",
    "open_source",
    "open_transport",
    "register_transport",
]

Opener = Callable[[str, Env], Source]

# A transport is imported only when a URL names it.
_TRANSPORTS: dict[str, Opener | str] = {
    "amqp": "warrener.transports.rabbitmq:RabbitMQ",
    "amqps": "warrener.transports.rabbitmq:RabbitMQ",
    "camunda": "warrener.transports.camunda:Camunda",
    "camundas": "warrener.transports.camunda:Camunda",
    "memory": "warrener.transports.memory:Memory",
    "sqs": "warrener.transports.aws.sqs:SQS",
    "stepfunctions": "warrener.transports.aws.stepfunctions:StepFunctions",
    "swf": "warrener.transports.aws.swf:Swf",
}


def open_transport(env: Env) -> Transport:
    """The transport connects when it is first used."""
    transport = open_source(env, "REGISTRY_URL")
    if not isinstance(transport, Transport):
        raise SettingError(f"{transport.system} has no queues; name it in SOURCE_URL instead")
    return transport


def open_source(env: Env, setting: str = "SOURCE_URL") -> Source:
    url = env.require(setting).strip()
    scheme, separator, _ = url.lower().partition("://")
    if scheme not in _TRANSPORTS:
        from importlib.metadata import entry_points  # slow to import

        for entry in entry_points(group="warrener.transports"):
            _TRANSPORTS.setdefault(entry.name, entry.value)
    if not separator or scheme not in _TRANSPORTS:
        known = ", ".join(f"{name}://" for name in _TRANSPORTS)
        raise SettingError(f"{setting} must start with one of {known}")
    return _load(scheme)(url, env)


def register_transport(scheme: str, transport: Opener | str) -> None:
    """Map a URL scheme to a `Transport` or `Source`, given as a class or as "module:Class".

    This affects only this process. To register one for every process, give its package an entry
    point in the group `warrener.transports`.
    """
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*", scheme):
        raise SettingError(f"a scheme is in lower case and has no ://, unlike {scheme!r}")
    if _TRANSPORTS.setdefault(scheme, transport) != transport:
        raise SettingError(f"{scheme}:// already names another transport")


def _load(scheme: str) -> Opener:
    if not isinstance(transport := _TRANSPORTS[scheme], str):
        return transport
    try:
        opener: Opener = resolve_name(transport)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"cannot load {transport} for {scheme}://: {error}") from error
    return opener
