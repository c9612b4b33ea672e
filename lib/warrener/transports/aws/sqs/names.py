"""Maps our queue names to the 80 letters, digits, `-` and `_` that AWS allows.

Queued tasks are found by these names, so the mapping must never change.
"""

import re
from hashlib import sha256

_MAX_LENGTH = 80
_PLAIN = re.compile(r"\w+([-/]\w+)*", re.ASCII)


def aws_name(name: str, prefix: str = "") -> str:
    """`billing/invoices` is `billing--invoices`. Where that could clash, a digest is added."""
    whole = f"{prefix}/{name}" if prefix else name
    readable = re.sub(r"[^\w-]", "_", whole.replace("/", "--"), flags=re.ASCII)
    if _PLAIN.fullmatch(whole) and len(readable) <= _MAX_LENGTH:
        return readable
    ending = "---" + sha256(whole.encode()).hexdigest()[:16]
    return readable[: _MAX_LENGTH - len(ending)] + ending
