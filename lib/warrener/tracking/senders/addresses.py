"""Which addresses a webhook may lead to. Endpoints are typed in by a project's members."""

import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from aiohttp import AddrInfoType

from warrener.errors import SettingError

SETTING = "WEBHOOK_ALLOWED_HOSTS"

_HOST_NAME = re.compile(r"(?:[a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
_IPV6_INTERNET = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python call these global.
_SPECIAL = [
    ip_network("168.63.129.16/32"),  # Azure's host services
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("2001::/23"),  # protocol assignments, with Teredo tunnels
    ip_network("2002::/16"),  # 6to4 tunnels
    ip_network("3fff::/20"),  # documentation
]


class ForbiddenAddressError(OSError):
    def __init__(self, address: str) -> None:
        # The text is constant: aiohttp re-raises only if all of a host's addresses fail alike.
        super().__init__("the address is not public")
        self.address = address


class AllowList:
    """The public internet, and the host names, addresses and networks in the setting."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.names: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for item in env.get(SETTING, "").lower().replace(",", " ").split():
            if _HOST_NAME.fullmatch(item):
                self.names.add(item)
                continue
            try:
                self._networks.append(ip_network(item))
            except ValueError:
                raise SettingError(
                    f"{SETTING} takes host names, addresses and networks, without schemes or "
                    "ports, such as: chat.internal, 127.0.0.1, 10.1.0.0/16"
                ) from None

    def allows(self, text: str) -> bool:
        with suppress(ValueError):
            address = _destination(ip_address(text))
            return _is_public(address) or any(address in network for network in self._networks)
        return False

    def open_socket(self, target: AddrInfoType) -> socket.socket:
        """Check the address at the moment of connecting, so that DNS rebinding cannot evade it."""
        family, kind, protocol, _, (address, *_) = target
        if not self.allows(str(address)):
            raise ForbiddenAddressError(str(address))
        return socket.socket(family, kind, protocol)


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """Unwrap an IPv6 address that stands for an IPv4 one."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    return (
        address.is_global
        and not address.is_multicast
        and (address.version == 4 or address in _IPV6_INTERNET)
        and not any(address in network for network in _SPECIAL)
    )
