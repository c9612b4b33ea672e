"""Taking the values out of a message, so that what is left is the same for each occurrence."""

import re
from functools import lru_cache

from warrener.masking import FILTERED

# Stored groups have hashes of what this module returns, so a change here starts new groups.
VALUE = "\0"

_EXAMINED_LENGTH = 2000
_MAX_CACHED_LENGTH = 300

_ERROR_TYPE = re.compile(r"[\w.$]*(?:Error|Exception|Warning): ")
_ADDRESS = re.compile(
    r"""(?<![\w+.-])(?:
        [a-z][a-z0-9+.-]*+://[^\s'"<>)]*+                       # a URL
      | [\w+.-]++@[\w-]++(?:\.[\w-]++)++                        # an e-mail address
      | [0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b           # a UUID
      | (?<!:)(?=[a-f:]{0,20}\d)(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}\b   # IPv6, or a MAC address
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_LONG_WORD = re.compile(r"(?<![\w+/-])[\w+/-]{12,}+=*", re.ASCII)
_WORD = re.compile(
    r"(?=[AEIOU]|[A-Za-z]?[a-z]{0,3}[aeiouy])(?:[A-Z][a-z]{2,}|[a-z]{3,})|[A-Z]{3,}(?=_|$|[A-Z][a-z]{3})"
)
# A short stem stays, so that "S3" and "EC2" differ. Any other word with a digit is an id.
_NUMBER_OR_ID = re.compile(
    r"\b(?:(?P<stem>(?![a-f]+\d)[A-Za-z]{1,3})\d{1,3}\b|[A-Za-z_]*+\d\w*+|[a-f]{8,}+\b"
    r"|tmp[a-z_]{8}\b)",  # The random name of a temporary file may have no digit.
    re.ASCII,
)
_CALENDAR = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    "|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?"
    "|(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?)"
)
_UNIT = (
    "(?:[nuµm]?s|(?:nano|micro|milli)?sec(?:ond)?s?|min(?:ute)?s?|h|hrs?|hours?|days?|weeks?"
    "|bytes?|[kKMGT]i?B|[AP]M|[ap]m|UTC|GMT)"
)
_BEFORE_VALUE = re.compile(rf"(?:\b{_CALENDAR},? {{1,2}}){{1,2}}(?={VALUE})|(?<!\w)[-+](?={VALUE})")
_AFTER_VALUE = re.compile(rf"(?<={VALUE})(?: ?{_UNIT}|[ -]{_CALENDAR})\b")
_SEVERAL_VALUES = re.compile(rf"{VALUE}(?:[-+_.:/, ]{{0,3}}{VALUE})+")
_MINIFIED_NAME = re.compile(
    r"(?<![\w$.'])[A-Za-z_$][\w$]?(?=(?:\.[\w$]+)*(?:\(\.\.\.\))? is (?:not|undefined|null)\b)"
)


def without_values(message: str) -> str:
    """Replace numbers, ids, addresses, dates, durations and masked text with `VALUE`."""
    if len(message) <= _MAX_CACHED_LENGTH:
        return _cached(message)
    start = message[:_EXAMINED_LENGTH]
    return message if (stripped := _strip(start)) == start else stripped


def without_minified_names(message: str) -> str:
    """The `t` in "t.total is not a function" has another name in the next build."""
    return _MINIFIED_NAME.sub(VALUE, message[:_EXAMINED_LENGTH]) + message[_EXAMINED_LENGTH:]


def _strip(message: str) -> str:
    kind = found[0] if (found := _ERROR_TYPE.match(message)) else ""
    text = message[len(kind) :].replace(FILTERED, VALUE)
    if ":" in text or "@" in text or "-" in text:
        text = _ADDRESS.sub(VALUE, text)
    text = _LONG_WORD.sub(_unless_readable, text)
    text = _NUMBER_OR_ID.sub(rf"\g<stem>{VALUE}", text)
    if VALUE in text:
        text = _SEVERAL_VALUES.sub(VALUE, _AFTER_VALUE.sub("", _BEFORE_VALUE.sub("", text)))
    return kind + text


_cached = lru_cache(maxsize=4096)(_strip)


def _unless_readable(word: re.Match[str]) -> str:
    """A name is mostly made of words, however they are joined. A random token is not."""
    text = word[0]
    if text.islower() or text.isupper():
        return text
    letters = sum(map(str.isalpha, text))
    return text if sum(map(len, _WORD.findall(text))) > 0.6 * letters else VALUE
