"""The brokers that `REGISTRY_URL` names."""

import re

from yarl import URL

from warrener.errors import SettingError

_HEARTBEAT = "30"  # seconds
_HOW_TO_ESCAPE = (
    "Write it as amqp://user:password@host:5672/vhost; "
    "in a password, write / as %2F, # as %23, ? as %3F, [ as %5B and ] as %5D"
)


def parse_addresses(setting: str) -> list[URL]:
    """Parse comma-separated URLs. Errors never quote the setting, as it holds a password."""
    return [_parse(text.strip()) for text in re.split(r"(?i),(?=\s*amqps?://)", setting)]


def describe(address: URL) -> str:
    return f"{address.host}:{address.port or (5671 if address.scheme == 'amqps' else 5672)}"


def _parse(text: str) -> URL:
    try:
        address = URL(text)
        host = address.host
    except ValueError:
        raise SettingError(f"REGISTRY_URL is not a valid URL. {_HOW_TO_ESCAPE}") from None
    if not host or "#" in text or "@" in address.raw_path_qs:
        raise SettingError(f"REGISTRY_URL is not a valid URL. {_HOW_TO_ESCAPE}")
    if "," in host:
        raise SettingError("in REGISTRY_URL, write each broker as a whole URL: amqp://a,amqp://b")
    heartbeat = address.query.get("heartbeat", _HEARTBEAT)
    if not (heartbeat.isascii() and heartbeat.isdigit()):
        raise SettingError("in REGISTRY_URL, heartbeat must be a whole number of seconds")
    return address.update_query(heartbeat=heartbeat)
