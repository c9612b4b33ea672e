"""Hiding passwords, tokens and card numbers in data that will be stored, logged or shown."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote_plus

FILTERED = "[filtered]"

_MAX_DEPTH = 100
_LONGEST_NAME = 200
_MAX_CACHED_LENGTH = 300
_SMALLEST_CARD = 10**12

# Names are compared in lower case, without punctuation: "X-Api-Key" is "xapikey".
_PASSWORD_NAME = re.compile(
    r"pass(?:word|wd|phrase|code)"
    r"|^(?:db|user|admin|root|smtp|e?mail|ftp|redis|mysql|pg|postgres|mongo|rabbitmq\w*)?pass$"
    r"|(?:pwd|secret|authorization|cookies?|(?:api|private|secret|access|ssh)key)$"
)
# These words also occur in prose, as in "Unexpected token: <", so a colon after one is not enough.
_OTHER_SECRET_NAME = re.compile(
    r"^(?:auth|bearer|session|card|pan|pin|ssn|cvv2?|cvc2?|cloudpaymentspublicid)$"
    r"|(?:token|jwt|dsn|secrets|credentials?|sessionid|sessid|sentrykey"
    r"|cardnumber|creditcard|securitycode)$"
)
_ERROR_SUFFIXES = ("error", "exception", "warning")  # "InvalidPasswordError: ..." is a title
_NAME = re.compile(r"""b?['"]?[\w.\[\]$-]+['"]?""")
_PUNCTUATION = re.compile(r"[^a-z0-9]")

# Every expression that scans free text is anchored or bounded, so its time is linear.
_URL_SECRET = re.compile(
    r"""://(?:
        [^\s/:]++:(?:x-oauth-basic)?@(?![^\s/]*@)                       # a token as the user
      | (?! \[ | [A-Z]:[/\\] )                                          # not IPv6, not a drive
        (?! (?:(?<=http://)|(?<=https://)) (?=[^\s/:]*+:\d{1,5}[/?\#])  # not a port, if it is
            (?: localhost: | [\w-]++\.[\w.-]++:                         # after a host's name, or
              | [^\s@]{1,200}? (?:/@|[?&][\w.-]++=) ) )                 # before /@scope or a query
        (?P<user>[^\s/:]*+:)
        (?: (?:[^\s/"]*+(?!(?<=:)//)/){1,20} [^\s/"]*@ | [^\s/]+@ )     # with slashes, or without
      | (?!git@) [^\s/:?\#"]+@                                          # a token alone
    )""",
    re.VERBOSE,
)
_OPENING_TAG = re.compile(r"<([\w.:-]++)(?:\s[^<>]*+)?(?<!/)>")
_BEARER = re.compile(r"(Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{8,}=*(?![\w.~+/-])")
_OPTION = re.compile(r"""(?<![\w-])(--[\w-]++) (?!-)("[^"]*"|'[^']*'|[^\s'"]+)""")
_ENCODED_SIGN = re.compile(r"%(?:3[ADad]|22)")
_ENCODED_WORD = re.compile(r"[\w.~+*%\[\]-]+")
_NAME_AND_SIGN = re.compile(
    r"""(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)(?= ?[\\'"=:])"""  # most words end here
    r"""(?:(?P<quote>\\?['"])(?:\]|,? ?\\?['"]?value\\?['"]?)?)?"""  # name="pin" value="..."
    r"""(?P<sign> ?(?:=>|=(?!=)|:(?!:)|(?<=['"]),) ?)"""
)
_QUOTED_VALUE = re.compile(r"""[bru]?(\\?['"])((?:\\.|[^\\])*?)(?:\1|\\?\Z)""", re.DOTALL)
_NESTED_VALUE = re.compile(r"\[[^\]]*\]?|\{[^}]*\}?")
_WORD_VALUE = re.compile(r"""[^\s&;]*[^\s&;,)}'"]""")
_LEADING_VALUE = re.compile(r".+?(?=[&;,] ?[\w.%\[\]-]+=|$)", re.MULTILINE)
_PHRASE_VALUE = re.compile(
    rf"(?:{_NESTED_VALUE.pattern}|[^\s&;]).*?(?=[&;,] ?[\w.%\[\]-]+=| [\w.-]+=[^\s=]|$)",
    re.MULTILINE,
)
_LINE_VALUE = re.compile(r".+")
_LONE_VALUE = re.compile(r"""[^\s\\,}'":]++(?= ?(?:$|[\r\n\\,}'"]))""")
_JOINED_VALUE = re.compile(  # not a URL, a line or a port
    r"""(?!//|[0-9]{1,5}\b)[^\s,}'"]++(?: (?!\w+:)[^\s,}'"]++)*+"""
)
# Text after "password: " may be a passphrase. It is kept only if it consists of these words.
_VALIDATION_WORD = (
    "a|an|and|at|be|blank|can't|cannot|characters?|contain|denied|digits?|do|does|empty|expired"
    "|field|found|has|incorrect|invalid|is|least|letters?|long|lowercase|match|may|missing|most"
    "|must|not|numbers?|one|or|permission|provided|required|set|short|should|special|this|too"
    "|common|uppercase|weak"
)
_VALIDATION_MESSAGE = re.compile(
    rf"(?:required|(?:{_VALIDATION_WORD})(?:,? (?:{_VALIDATION_WORD}|\d\d?(?= ))\b){{1,20}})\.?$",
    re.IGNORECASE | re.MULTILINE,
)

_MANY_DIGITS = re.compile(r"[0-9][0-9 .+-]{12}")
_CARD_OR_IDENTIFIER = re.compile(
    r"\b[0-9a-f]{24,}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b[0-9]{1,4}\.[0-9]{13,}"  # a fraction
    r"|(?<![0-9])(?P<card>[0-9]{13,19}"
    r"|[1-6][0-9]{3}(?P<gap>[ .+-])"
    r"(?:[0-9]{4}(?P=gap)[0-9]{4}(?P=gap)[0-9]{4}|[0-9]{6}(?P=gap)[0-9]{4,5}))(?![0-9])",
    re.IGNORECASE,
)
_ISSUED_NUMBER = re.compile(
    r"4\d{12}|(?:4\d|2[1-7]|5[0-8]|6[0-9]|35)\d{14}|(?:4\d|62)\d{17}"
    r"|(?:3[47]\d\d|2131|1800)\d{11}|(?:30[0-5]|3[68]\d)\d{11}"
)


def mask(value: Any) -> Any:
    """Return a copy of decoded JSON with its secrets replaced by "[filtered]".

    What lies deeper than 100 levels is not examined, and so is replaced too.
    """
    return _mask(value, _MAX_DEPTH)


def mask_text(text: str) -> str:
    """Hide credentials in URLs, card numbers, `password=...` and `<password>...</password>`."""
    return _mask_short_text(text) if len(text) <= _MAX_CACHED_LENGTH else _mask_text(text)


def mask_code(code: str) -> str:
    """Like `mask_text`, for source code: `password="x"` is a secret, `password=name` is not."""
    return _mask_text(code, literals_only=True)


def is_secret(name: str) -> bool:
    """Whether a key, header or variable of this name holds a secret. Paths like `a.b.0` count."""
    return _is_secret(name[-_LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _is_secret(name: str) -> bool:
    return any(
        _PASSWORD_NAME.search(word) or _OTHER_SECRET_NAME.search(word)
        for word in map(_normalized, (name, *re.split(r"[.\[]", name)))
        if not word.endswith(_ERROR_SUFFIXES)
    )


def _normalized(name: str) -> str:
    return _PUNCTUATION.sub("", name.lower())


def _mask(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, dict):
        return _mask_object(value, depth - 1) if depth else FILTERED
    if isinstance(value, (list, tuple)):
        return _mask_list(value, depth - 1) if depth else FILTERED
    if isinstance(value, int) and _SMALLEST_CARD <= value < 10**19 and _is_card(str(value)):
        return FILTERED
    return value


def _mask_object(fields: dict[Any, Any], depth: int) -> dict[Any, Any]:
    masked = {}
    for key, value in fields.items():
        secret = False
        if isinstance(key, str):
            key, secret = _mask_short_key(key) if len(key) <= _LONGEST_NAME else _mask_key(key)
        if secret and value is not None:
            masked[key] = FILTERED
        elif type(value) is str and len(value) <= _MAX_CACHED_LENGTH:
            masked[key] = _mask_short_text(value)  # the commonest case, which saves two calls
        else:
            masked[key] = _mask(value, depth)
    if "value" in masked and _names_a_secret(fields.get("name", fields.get("key"))):
        masked["value"] = FILTERED
    return masked


def _mask_key(key: str) -> tuple[str, bool]:
    return _mask_text(key), is_secret(key)


def _mask_list(items: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
    """Lists hold names too: `["Cookie", "..."]`, flat header lists, `["--password", "..."]`."""
    masked = [_mask(item, depth) for item in items]
    paired = len(items) % 2 == 0
    for index, item in enumerate(items[:-1]):
        may_be_name = isinstance(item, str) and ((paired and index % 2 == 0) or item[:1] == "-")
        if may_be_name and _names_a_secret(item):
            masked[index + 1] = FILTERED
    return masked


def _names_a_secret(item: Any) -> bool:
    return isinstance(item, str) and _NAME.fullmatch(item) is not None and is_secret(item)


def _mask_text(text: str, literals_only: bool = False) -> str:
    if "%" in text and _ENCODED_SIGN.search(text):
        text = _ENCODED_WORD.sub(_mask_encoded, text)
    return _mask_plain_text(text, literals_only)


def _mask_encoded(word: re.Match[str]) -> str:
    """A form's field or a URL's parameter can hold JSON, or another URL."""
    if "%" not in word[0]:
        return word[0]
    plain = unquote_plus(word[0])
    masked = _mask_plain_text(plain, literals_only=False)
    return word[0] if masked == plain else quote(masked, safe="[]", errors="replace")


def _mask_plain_text(text: str, literals_only: bool) -> str:
    if "@" in text:
        text = _URL_SECRET.sub(rf"://\g<user>{FILTERED}@", text)
    if "<" in text and "</" in text:  # one character is found several times faster than two
        text = _mask_elements(text)
    if "B" in text and "Bearer " in text:
        text = _BEARER.sub(rf"\1{FILTERED}", text)
    if "-" in text and " --" in text and not literals_only:
        text = _OPTION.sub(_hide_option, text)
    if _MANY_DIGITS.search(text):
        text = _CARD_OR_IDENTIFIER.sub(_hide_card, text)
    if "=" in text or ":" in text or "'," in text or '",' in text:
        text = _mask_pairs(text, literals_only)
    return text


# The same keys, paths and messages come back in event after event.
_mask_short_key = lru_cache(maxsize=4096)(_mask_key)
_mask_short_text = lru_cache(maxsize=8192)(_mask_text)


def _mask_elements(text: str) -> str:
    """An element that is never closed was cut short, so all the rest is its content."""
    pieces, done = [], 0
    for tag in _OPENING_TAG.finditer(text):
        if tag.start() >= done and is_secret(tag[1].rpartition(":")[2]):
            pieces += [text[done : tag.end()], FILTERED]
            if (done := text.find(f"</{tag[1]}", tag.end())) < 0:
                return "".join(pieces)
    return "".join(pieces) + text[done:]


def _mask_pairs(text: str, literals_only: bool) -> str:
    pieces, done = [], 0
    for pair in _NAME_AND_SIGN.finditer(text):
        if pair.start() < done or not is_secret(pair["name"]):
            continue
        if quoted := _QUOTED_VALUE.match(text, pair.end()):
            start, end = quoted.span(2)
        elif not literals_only and (unquoted := _unquoted_value(pair)):
            start, end = unquoted.span()
        else:
            continue
        pieces += [text[done:start], FILTERED]
        done = end
    return "".join(pieces) + text[done:]


def _unquoted_value(pair: re.Match[str]) -> re.Match[str] | None:
    text, start, sign = pair.string, pair.end(), pair["sign"].strip()
    if sign == ",":
        return None
    if sign == ":" and not pair["quote"]:
        return _value_after_colon(pair)
    if pair.start() == 0:
        return _LEADING_VALUE.match(text, start)
    is_delimited = pair["quote"] or text[pair.start() - 1] == "?"  # in JSON or a query
    if not is_delimited and _PASSWORD_NAME.search(_normalized(pair["name"])):
        return _PHRASE_VALUE.match(text, start)
    return _NESTED_VALUE.match(text, start) or _WORD_VALUE.match(text, start)


def _value_after_colon(pair: re.Match[str]) -> re.Match[str] | None:
    """A colon also follows a path ("password.py:12") and a sentence ("Unexpected token: <")."""
    text, start, name = pair.string, pair.end(), pair["name"]
    if not pair["sign"].endswith(" "):  # Go prints a struct as {User:ann Password:...}
        return _JOINED_VALUE.match(text, start) if _normalized(name).endswith("password") else None
    if _PASSWORD_NAME.search(_normalized(name)):
        return None if _VALIDATION_MESSAGE.match(text, start) else _LINE_VALUE.match(text, start)
    is_compound = ("-" in name or "_" in name) and _OTHER_SECRET_NAME.search(_normalized(name))
    return _LONE_VALUE.match(text, start) if is_compound else None


def _hide_option(option: re.Match[str]) -> str:
    return f"{option[1]} {FILTERED}" if is_secret(option[1]) else option[0]


def _hide_card(match: re.Match[str]) -> str:
    card = match["card"]
    return FILTERED if card and _is_card(_PUNCTUATION.sub("", card)) else match[0]


def _is_card(digits: str) -> bool:
    if not _ISSUED_NUMBER.fullmatch(digits):
        return False
    plain, doubled = digits[-1::-2], digits[-2::-2]
    luhn_sum = sum(map(int, plain)) + sum(sum(divmod(2 * int(digit), 10)) for digit in doubled)
    return luhn_sum % 10 == 0
