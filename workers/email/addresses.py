"""Reading mail addresses strictly, since they go into headers and SMTP commands."""

import re

_LIST_ITEM = re.compile(r'(?:"[^"]*"|[^,;])+')
_NAMED = re.compile(r"[^<>\r\n]*<([^<>]*)>")
_ADDRESS = re.compile(r"(?!.*=\?)[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", re.ASCII)
_LONGEST = 254


def split_addresses(endpoint: str) -> list[str]:
    """Split a list of addresses. An endpoint with none is returned whole, so that it is refused."""
    items = (item.strip() for item in _LIST_ITEM.findall(endpoint))
    return [bare_address(item) or item for item in items if item] or [endpoint]


def bare_address(item: str) -> str | None:
    """The address in `user@host` or `Name <user@host>`, in ASCII."""
    named = _NAMED.fullmatch(item)
    user, _, host = (named[1] if named else item).rpartition("@")
    try:
        address = f"{user}@{host[:_LONGEST].encode('idna').decode()}"
    except UnicodeError:
        return None
    return address if len(address) <= _LONGEST and _ADDRESS.fullmatch(address) else None
