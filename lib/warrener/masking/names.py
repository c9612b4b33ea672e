"""The names under which secrets are kept, and the values that are harmless under any name."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any

from warrener._util.lazy_pattern import lazy_pattern
from warrener.masking.shapes import looks_random

LONGEST_NAME = 200
FOLDER_VARIABLES = ("PWD", "OLDPWD")


class Kind(IntEnum):
    """What a name says about its value."""

    ORDINARY = 0
    AMBIGUOUS = 1
    """The value is a secret if it looks random, as under `signature` or `partner_key`."""
    TOKEN = 2
    """The value is a secret, but the word also occurs in prose, as in "Unexpected token: <"."""
    PASSWORD = 3
    """The value is a secret, and may be several words."""


_SERVICES = (
    "algolia|anthropic|aws|azure|brevo|cloudflare|cohere|datadog|firebase|gcp|gemini|github|gitlab"
    "|google|groq|mailchimp|mailgun|mapbox|maps|openai|paypal|postmark|resend|sendgrid|sentry"
    "|slack|stripe|supabase|twilio"
)
_KEY_PURPOSES = (
    "access|account|admin|aes|api|app|application|auth|cipher|client|consumer|crypto|decrypt(?:ion)?"
    "|deploy|enc|encrypt(?:ion)?|fernet|functions|gpg|hmac|jwt|licen[cs]e|master|pgp|priv|private"
    "|recovery|role|rsa|secret|security|server|service|session|shared|sign(?:ing)?|ssh|ssl|stream"
    "|subscription|tls|unseal|webhook|write"
)

# These match a name written in lower case with underscores: "X-Api-Key" is "x_api_key".
_NAMES = {
    Kind.PASSWORD: lazy_pattern(
        r"pass_?(?:wor[dt]|wd|phrase|code)"
        r"|(?:^|_)(?:pass|pw|psw|pswd|psk|mnemonic|(?:seed|recovery)_phrase)$"
        r"|^(?:db|user|admin|root|smtp|e?mail|s?ftp|redis|mysql|pg|postgres|mongo|require|store|key)pass$"
        r"|(?:pwd|secret|authorization|cookies?|(?:api|private|secret|access|ssh)_?keys?)$"
    ),
    Kind.TOKEN: lazy_pattern(
        r"^(?:auth|bearer|session|sid|card|pan|pin|cloudpayments_?public_?id)$"
        r"|(?:token|dsn|secrets|credentials?|session_?id|sess_?id|card_?(?:number|no|num)"
        r"|credit_?card|security_?code|(?:security|secret)_?answer)$"
        r"|(?:^|_)(?:jwt|[th]?otp|ssn|cvv|cvc|csrf|xsrf|creds|pepper|sess|passkey|kubeconfig|(?:basic|http|proxy)_auth"
        r"|(?:card|user|atm|sim)_pin|cc_number|social_security_number|(?:code|oauth)_verifier|(?:amz|goog)_signature"
        r"|(?:access|refresh|auth|api)_tokens|(?:client|saml)_(?:assertion|response)"
        r"|(?:t?otp|mfa|2_?fa|two_factor|pin|auth|authorization|verification|recovery|backup|reset"
        r"|sms|one_time)"
        r"_?codes?"
        rf"|(?:{_KEY_PURPOSES}|{_SERVICES})_?keys?)$"
    ),
    Kind.AMBIGUOUS: lazy_pattern(
        r"(?:^|_)(?:keys?|tokens|sig|signature|hmac|salt|seed|auth|session|pat|sas|sk|secret_id"
        r"|webhook|hook_url|webhook_url)$"
    ),
}
# A name that matches one of the above and also this is about a secret, or about something else.
_ORDINARY_NAME = lazy_pattern(
    r"^(?:has|have|is|was|can|should|needs?|requires?|uses?|show|allow|accept|forgot|enable|num|min|max)_(?!pass$)"
    r"|(?:error|exception|warning)s?$"  # "InvalidPasswordError: ..." is a title
    r"|_(?:at|on|date|time|age|days|expiry|expires|expired|expiration|timeout|ttl|len|length|count"
    r"|attempts|policy|rules|strength|score|required|enabled|valid|changed|status|source|type|method"
    r"|algorithm|hashers?|validators?|field|label|placeholder|prompt|name|file|path|view|form"
    r"|template|page|route|service|sent|shown)$"
    r"|passwordless|(?:^|_)(?:first|second|third|last|next|single|multi|render|compiler|forward"
    r"|backward|low|high|band|boarding|season|day|tests?|by)_pass$"
    r"|(?:^|_)(?:page|next|continuation|cancel|cancellation|sync|eos|bos|pad|unk)_token$"
    r"|(?:^|_)(?:primary|foreign|unique|sort|partition|shard|range|hash|row|index|cache|lookup"
    r"|group|grouping|routing|binding|idempotency|dedup|dedupe|lock|object|s3|file|blob|bucket"
    r"|storage|redis|message|task|job|business|definition|instance|issue|project|translation"
    r"|public|pub|publishable|site|host|socket)_keys?$"
)
# These words after a name say only which copy or form it is, as in `private_key_pem`.
_QUALIFIERS = lazy_pattern(
    r"(?:_(?:value|val|string|str|text|data|bytes|raw|plain|pem|hex|b64|base64|base|json|hash"
    r"|header|old|new|current|previous|prod|production|live|staging|test|dev|v?\d+)|\d)++$"
)
_WORD = lazy_pattern(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*|\d+")
_PATH_SEPARATOR = lazy_pattern(r"[.\[]")
_SETTING_KEY = lazy_pattern(r"[A-Z0-9_]+_(?:KEY|SALT|AUTH|PAT)")

# An absent value, a placeholder, one that is already hidden, or a package's version.
HARMLESS_VALUE = (
    r"(?i:none|null|nil|undefined|true|false|<(?:nil|none|empty|unset|not set|redacted|hidden)>"
    r"|\*{3,}+|\[\]|\{\}|%s|%\(\w{1,40}\)s"
    r"|\[(?:filtered|redacted)\])"
    r"|[v^~]?(?:\d\d?|20\d\d)(?:\.(?:0|[1-9]\d{0,2})){1,3}"
    r"(?:[-.]?(?:a|b|rc|dev|post|alpha|beta)\.?\d{0,3})?"
)
_HARMLESS_VALUE = lazy_pattern(rf"|b?''|\"\"|{HARMLESS_VALUE}")
_DIGEST = lazy_pattern(r"'?[0-9a-f-]+'?", re.IGNORECASE)


def is_secret(name: str) -> bool:
    """Whether a key, header or variable of this name holds a secret. Paths like `a.b.0` count."""
    return kind_of(name) >= Kind.TOKEN


def is_secret_value(name: str, value: Any) -> bool:
    """Whether this value, under this name, is a secret."""
    kind = kind_of(name)
    if not kind or value is None or isinstance(value, bool):
        return False
    if kind is Kind.AMBIGUOUS:
        if isinstance(value, list):
            return any(isinstance(item, str) and is_secret_value(name, item) for item in value)
        if not (isinstance(value, str) and looks_random(value)):
            return False
        return name not in ("key", "keys") or not _DIGEST.fullmatch(value)  # a cache's, or a row's
    if not isinstance(value, str):
        return True
    is_folder = name in FOLDER_VARIABLES and value.startswith("/")
    return not (is_folder or _HARMLESS_VALUE.fullmatch(value))


def kind_of(name: str) -> Kind:
    return _kind_of_path(name[-LONGEST_NAME:])


@lru_cache(maxsize=4096)
def _kind_of_path(path: str) -> Kind:
    *parents, last = _PATH_SEPARATOR.split(path)
    if not parents:
        return _kind_of_name(path)
    inherited = (kind for kind in map(_kind_of_name, parents) if kind >= Kind.TOKEN)
    return max(_kind_of_name(path), _kind_of_name(last), *inherited)


def _kind_of_name(name: str) -> Kind:
    words = "_".join(_WORD.findall(name)).lower()
    stem = _QUALIFIERS.sub("", words)
    for kind, pattern in _NAMES.items():
        # Only a name that is clear by itself stays so with a qualifier: `card_text` is no card.
        if pattern.search(words) or (pattern.search(stem) and not _is_vague(stem)):
            if _ORDINARY_NAME.search(words) or _ORDINARY_NAME.search(stem):
                break
            return Kind.TOKEN if kind is Kind.AMBIGUOUS and _SETTING_KEY.fullmatch(name) else kind
    return Kind.ORDINARY


def _is_vague(stem: str) -> bool:
    return stem in ("card", "pan", "pin", "pass", "session", "sid", "key", "seed")
