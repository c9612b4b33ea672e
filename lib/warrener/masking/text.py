"""Finding secrets in free text: in URLs, markup, command lines and `name=value` pairs."""

import re
from functools import lru_cache, partial
from urllib.parse import quote, unquote_plus

from warrener._util.lazy_pattern import lazy_pattern
from warrener.masking.names import (
    FOLDER_VARIABLES,
    HARMLESS_VALUE,
    Kind,
    is_secret,
    is_secret_value,
    kind_of,
)
from warrener.masking.shapes import FILTERED, is_plain_word, looks_random, mask_shapes

MAX_CACHED_LENGTH = 300
_LONGEST_CACHED_QUERY = 4000

Scanned = tuple[str, tuple[str, ...]]
"""A masked text, and the secrets that were taken out of it."""

# Every expression that scans free text is anchored or bounded, so its time is linear.
_URL_SECRET = lazy_pattern(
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
_OPENING_TAG = lazy_pattern(r"<([\w.:-]++)(?:\s[^<>]*+)?(?<!/)>")
# What follows each of these words is a secret. The expression's group is the part that stays.
_AFTER_WORD = {
    "earer ": lazy_pattern(
        r"([Bb]earer )(?=[\w.~+/-]*(?:\d|[a-z][A-Z]{2}))[\w.~+/-]{8,}=*(?![\w.~+/-])"
    ),
    "Basic ": lazy_pattern(r"(Basic )(?=\w{0,20}[a-z][A-Z0-9]{2}|\w*+=)[\w+/]{11,}=*"),
    "curl ": lazy_pattern(r"""( (?:-u|--user) ['"]?[^\s:'"]*+:)[^\s'"]+"""),
    "docker login ": lazy_pattern(r"(docker login (?:[^\s|;]{1,100}+ ){0,10}?-p )\S+"),
    "mysql": lazy_pattern(r"""(mysql\w{0,5} (?:[^\s|;]{1,100}+ ){0,10}?-p)\S+"""),
    "redis-cli ": lazy_pattern(r"(redis-cli (?:[^\s|;]{1,100}+ ){0,10}?-a )\S+"),
    "sshpass ": lazy_pattern(r"(sshpass -p ?)\S+"),
    "IDENTIFIED ": lazy_pattern(r"(IDENTIFIED (?:WITH \w{1,40} )?BY ')[^']+"),
    "PASSWORD '": lazy_pattern(r"(PASSWORD ')[^']+"),
}
_OPTION = lazy_pattern(r"""(?<![\w-])(--[\w-]++) (?!-)("[^"]*"|'[^']*'|[^\s'"]+)""")
_ENCODED_SIGN = lazy_pattern(r"%(?:3[ADad]|22)")
_ENCODED_WORD = lazy_pattern(r"[\w.~+*%\[\]-]+")
_NAME_AND_SIGN = lazy_pattern(
    r"""(?<![\w.%\[\]-])(?P<name>[\w.%\[\]-]++)(?= ?[\\'"=:])"""  # most words end here
    r"""(?:(?P<quote>\\?['"])(?:\]|,? ?\\?['"]?value\\?['"]?)?)?"""  # name="pin" value="..."
    r"""(?P<sign> ?(?:=>|=(?!=)|:(?!:)|(?<=['"]),) ?)"""
)
_QUOTED_VALUE = lazy_pattern(r"""[bru]?(\\?['"])((?:\\.|[^\\])*?)(?:\1|\\?\Z)""", re.DOTALL)
_NESTED_VALUE = lazy_pattern(r"\[[^\]]*\]?|\{[^}]*\}?")
_WORD_VALUE = lazy_pattern(r"""[^\s&;]*[^\s&;,)}'"]""")
_LEADING_VALUE = lazy_pattern(r".+?(?=[&;,] ?[\w.%\[\]-]+=|$)", re.MULTILINE)
_PHRASE_VALUE = lazy_pattern(
    rf"(?:{_NESTED_VALUE.pattern}|[^\s&;]).*?(?=[&;,] ?[\w.%\[\]-]+=| [\w.-]+=[^\s=]|$)",
    re.MULTILINE,
)
_LINE_VALUE = lazy_pattern(r".+")
_LONE_VALUE = lazy_pattern(r"""[^\s\\,}'":]++(?= ?(?:$|[\r\n\\,}'"]))""")
_JOINED_VALUE = lazy_pattern(  # not a URL, a line or a port
    r"""(?!//|[0-9]{1,5}\b)[^\s,}'"]++(?: (?!\w+:)[^\s,}'"]++)*+"""
)
# Text after "password: " may be a passphrase. It is kept only if it consists of these words.
_VALIDATION_WORD = (
    "a|an|and|at|be|blank|can't|cannot|characters?|contain|denied|digits?|do|does|empty|expired"
    "|field|found|has|incorrect|invalid|is|least|letters?|long|lowercase|match|may|missing|most"
    "|must|not|numbers?|one|or|permission|provided|required|set|short|should|special|this|too"
    "|common|uppercase|weak"
)
_VALIDATION_MESSAGE = lazy_pattern(
    rf"(?:required|(?:{_VALIDATION_WORD})(?:,? (?:{_VALIDATION_WORD}|\d\d?(?= ))\b){{1,20}})\.?$",
    re.IGNORECASE | re.MULTILINE,
)
_HARMLESS_START = lazy_pattern(rf"(?:{HARMLESS_VALUE})(?![^\s,;&)\]}}'\"]|(?<=\d) \d)")
_FIRST_WORD = lazy_pattern(r"""[^\s&;,)}'"]{1,2000}""")
# An Authorization header is one word, or a scheme and then credentials. Anything else is prose.
_AUTHORIZATION_PROSE = lazy_pattern(
    r"(?!(?i:basic|bearer|digest|token|negotiate|ntlm|oauth|api-?key|key|bot|jwt|hawk|ssws) )"
    r"[A-Za-z][a-z]*+,?(?: [\w'.,:/()@#-]{1,19}+(?!\S)){1,3}+"
    r"(?:(?<=[a-z]{3})|(?<=[a-z]\.)|(?= \w)|(?<= \d)|(?<= \d\d))"
    r"|(?i:required|denied|failed|missing|invalid|expired|forbidden)\.?$",
    re.MULTILINE,
)
_WORD_BEFORE_PROSE = lazy_pattern(
    r"\S++(?= (?:is|was|has|does|did|for|not|in|at|on|after|from|expired|failed|rejected) )"
)
# A sentence can name a secret too, as in "the API key is ..." or "using password '...'".
_IN_PROSE = lazy_pattern(
    r"""((?:(?:api|access|secret|private)[ _-]?key|token|secret|signature|(password)) """
    r"""(?:is |was )?(['"`])?)([^\s'"`,;()]{6,}+)""",
    re.IGNORECASE,
)
_PROSE_ENDINGS = ("key ", "Key ", "oken ", "ecret ", "ignature ", "assword ")
_QUERY_SECRETS = ("key", "sig", "signature", "code", "ticket", "appid")  # too vague anywhere else
_PLAIN_WORDS = lazy_pattern(r"[\w-]{0,6}|[A-Za-z_.-]{0,15}|[a-z_.-]+|[A-Z_]+|.*(?:[/:]|%2F|%3A).*")
_KEY_LINE = lazy_pattern(r"""(?<![^\s"'])[A-Za-z0-9+/]{64,76}(?=(?:\\n)?["', +\\]*+$)""")


def mask_text(text: str) -> str:
    """Hide credentials, card numbers, `password=...` and `<password>...</password>`."""
    return scan(text)[0]


def mask_code(code: str, found: list[str] | None = None) -> str:
    """Like `mask_text`, for source code: `password="x"` is a secret, `password=name` is not."""
    code, secrets = _scan(code, literals_only=True)
    if found is not None:
        found += secrets
    if len(code) >= 64:  # One line of a private key has no header to give it away.
        return _KEY_LINE.sub(lambda line: FILTERED if _is_base64(line[0]) else line[0], code)
    return code


def scan(text: str) -> Scanned:
    if len(text) <= MAX_CACHED_LENGTH:
        return scan_short(text)
    return _scan_query(text) if len(text) <= _LONGEST_CACHED_QUERY else _scan(text)


def _scan(text: str, literals_only: bool = False) -> Scanned:
    found: list[str] = []
    if "%" in text and _ENCODED_SIGN.search(text):
        text = _ENCODED_WORD.sub(partial(_mask_encoded, found), text)
    return _mask_plain_text(text, literals_only, found), tuple(found)


# The same keys, paths, messages and SQL queries come back in event after event.
scan_short = lru_cache(maxsize=8192)(_scan)
_scan_query = lru_cache(maxsize=256)(_scan)


def _mask_encoded(found: list[str], word: re.Match[str]) -> str:
    """A form's field or a URL's parameter can hold JSON, or another URL."""
    if "%" not in word[0]:
        return word[0]
    plain = unquote_plus(word[0])
    masked = _mask_plain_text(plain, False, found)
    return word[0] if masked == plain else quote(masked, safe="[]", errors="replace")


def _mask_plain_text(text: str, literals_only: bool, found: list[str]) -> str:
    if "@" in text:
        text = _URL_SECRET.sub(partial(_hide_in_url, found), text)
    if "<" in text and "</" in text:  # one character is found several times faster than two
        text = _mask_elements(text, found)
    if " " in text:
        for word, pattern in _AFTER_WORD.items():
            if word in text:
                text = pattern.sub(partial(_hide_after_word, found), text)
        if not literals_only and any(word in text for word in _PROSE_ENDINGS):
            text = _IN_PROSE.sub(partial(_hide_in_prose, found), text)
        if "-" in text and " --" in text and not literals_only:
            text = _OPTION.sub(partial(_hide_option, found), text)
    if len(text) >= 13:
        text = mask_shapes(text, found)
    if "=" in text or ":" in text or "'," in text or '",' in text:
        text = _mask_pairs(text, literals_only, found)
    return text


def _mask_elements(text: str, found: list[str]) -> str:
    """An element that is never closed was cut short, so all the rest is its content."""
    pieces, done = [], 0
    for tag in _OPENING_TAG.finditer(text):
        if tag.start() >= done and is_secret(tag[1].rpartition(":")[2]):
            pieces += [text[done : tag.end()], FILTERED]
            if (done := text.find(f"</{tag[1]}", tag.end())) < 0:
                return "".join(pieces)
            found.append(text[tag.end() : done])
    return "".join(pieces) + text[done:]


def _mask_pairs(text: str, literals_only: bool, found: list[str]) -> str:
    pieces, done = [], 0
    for pair in _NAME_AND_SIGN.finditer(text):
        name = pair["name"]
        if not kind_of(name) and text[pair.start() - 1] == "\\":
            name = name[1:]  # In a `repr`, a line's first name has the "n" of "\n" before it.
        if not (kind_of(name) or name in _QUERY_SECRETS):
            continue
        if pair.start() >= done and (span := _secret_value(pair, name, literals_only)):
            pieces += [text[done : span[0]], FILTERED]
            value, done = text[slice(*span)], span[1]
            # In source code, and after a comma, a plain word is more often a name or a label.
            if not (is_plain_word(value) and (literals_only or "," in pair["sign"])):
                found.append(value)
    return "".join(pieces) + text[done:]


def _secret_value(pair: re.Match[str], name: str, literals_only: bool) -> tuple[int, int] | None:
    """Where the value after a name starts and ends, if it is a secret."""
    text, start = pair.string, pair.end()
    if not is_secret(name):
        return _random_value(pair, name)
    if quoted := _QUOTED_VALUE.match(text, start):
        if text.startswith('."', quoted.end()):  # SQL's next column: "password", "users"."email"
            return None
        return quoted.span(2) if is_secret_value(name, quoted[2]) else None
    if literals_only or _HARMLESS_START.match(text, start):
        return None
    if name.lower().endswith("authorization") and _AUTHORIZATION_PROSE.match(text, start):
        return None
    if name in FOLDER_VARIABLES and text.startswith("/", start):
        return None
    if (unquoted := _unquoted_value(pair, name)) is None:
        return None
    word = _WORD_BEFORE_PROSE.match(text, start, unquoted.end())
    may_be_passphrase = word and word[0].isalpha() and "pass" in name.lower()
    return word.span() if word and not may_be_passphrase else unquoted.span()


def _random_value(pair: re.Match[str], name: str) -> tuple[int, int] | None:
    """Under an ambiguous name, a value is a secret only if it does not read as words."""
    text, start = pair.string, pair.end()
    start += text.startswith(("'", '"'), start)
    if pair["sign"].startswith(",") or not (word := _FIRST_WORD.match(text, start)):
        return None
    is_in_query = pair["sign"] == "=" and text[pair.start() - 1 : pair.start()] in ("", "?", "&")
    if is_in_query and name in _QUERY_SECRETS and (pair.start() or "&" in text[:2100]):
        is_hidden = looks_random(word[0]) or not (name == "code" or _PLAIN_WORDS.fullmatch(word[0]))
    else:
        is_hidden = is_secret_value(name, word[0])
    return word.span() if is_hidden else None


def _unquoted_value(pair: re.Match[str], name: str) -> re.Match[str] | None:
    text, start, sign = pair.string, pair.end(), pair["sign"].strip()
    if sign == ",":
        return None
    if sign == ":" and not pair["quote"]:
        return _value_after_colon(pair, name)
    if pair.start() == 0:
        return _LEADING_VALUE.match(text, start)
    is_delimited = pair["quote"] or text[pair.start() - 1] == "?"  # in JSON or a query
    if not is_delimited and kind_of(name) is Kind.PASSWORD:
        return _PHRASE_VALUE.match(text, start)
    return _NESTED_VALUE.match(text, start) or _WORD_VALUE.match(text, start)


def _value_after_colon(pair: re.Match[str], name: str) -> re.Match[str] | None:
    """A colon also follows a path ("password.py:12") and a sentence ("Unexpected token: <")."""
    text, start = pair.string, pair.end()
    if not pair["sign"].endswith(" "):  # Go prints a struct as {User:ann Password:...}
        return _JOINED_VALUE.match(text, start) if name.lower().endswith("password") else None
    if "." in name and not is_secret(name.rpartition(".")[2]):  # a file, or a module
        return None
    if kind_of(name) is Kind.PASSWORD:
        return None if _VALIDATION_MESSAGE.match(text, start) else _LINE_VALUE.match(text, start)
    if ("-" in name or "_" in name) and (lone := _LONE_VALUE.match(text, start)):
        return lone
    word = _FIRST_WORD.match(text, start)
    is_code = word and word[0].isdecimal() and name.lower() in ("otp", "totp", "pin", "cvv", "cvc")
    return word if word and (is_code or looks_random(word[0])) else None


def _hide_in_url(found: list[str], match: re.Match[str]) -> str:
    kept = f"://{match['user'] or ''}"
    found.append(match[0][len(kept) : -1])
    return f"{kept}{FILTERED}@"


def _hide_after_word(found: list[str], match: re.Match[str]) -> str:
    found.append(match[0].removeprefix(match[1]))
    return match[1] + FILTERED


def _hide_in_prose(found: list[str], match: re.Match[str]) -> str:
    kept, is_password, is_quoted, value = match.groups()
    is_unusual = is_quoted or (value.isalnum() and not value.isalpha() and not value.isdecimal())
    if not (looks_random(value) or (is_password and is_unusual)) or FILTERED in value:
        return match[0]
    found.append(value)
    return f"{kept}{FILTERED}"


def _hide_option(found: list[str], option: re.Match[str]) -> str:
    if not is_secret_value(option[1], option[2]):
        return option[0]
    found.append(option[2])
    return f"{option[1]} {FILTERED}"


def _is_base64(line: str) -> bool:
    return line != line.lower() and line != line.upper() and looks_random(line)
