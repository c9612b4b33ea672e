"""The shapes that give a secret away without a name, from the formats that issuers publish.

Each expression fails within a bounded length, or stops where another match could begin, so the
time for a text is linear.
"""

import re
from functools import lru_cache

from warrener._util.lazy_pattern import lazy_pattern

FILTERED = "[filtered]"

_B62 = "[A-Za-z0-9]"
_B64 = "[A-Za-z0-9+/]"
_HEX = "[0-9a-f]"
_MIXED = r"(?=[\w-]{0,40}[A-Z])(?=[\w-]{0,40}[a-z])"  # which a slug or a constant is not

CREDENTIALS = {
    "1Password": r"ops_eyJ[\w+/=-]{40,}",
    "age": r"AGE-SECRET-KEY-1[0-9A-Z]{50,}",
    "Airtable": rf"pat{_B62}{{14}}\.{_HEX}{{64}}",
    "Alibaba Cloud": rf"LTAI{_B62}{{12,20}}\b",
    "Atlassian, Bitbucket": r"AT(?:[AC]TT3|BB)[\w=-]{28,}",
    "AWS": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|(?:ABSK|IQoJb3JpZ2lu|FwoGZXIvYXdz)[\w+/=]{60,}",
    "Azure": rf"[\w.~-]{{3}}\dQ~[\w.~-]{{31,34}}|{_B62}{{52}}JQQJ9{_B62}{{20,}}",
    "Braintree": rf"access_token\$(?:production|sandbox)\$\w{{16}}\${_HEX}{{32}}",
    "Brevo": r"x(?:key|smtp)sib-[\w-]{64,}",
    "Buildkite, CircleCI, Contentful": r"(?:bk[a-z]{2}_|CCI(?:PAT|PRJ)_|CFPAT-)[\w-]{40,}",
    "Databricks": rf"dapi{_HEX}{{32}}(?:-\d)?",
    "DigitalOcean": rf"do[opr]_v1_{_HEX}{{64}}",
    "Discord": r"[MNO][\w-]{23,27}\.[\w-]{6}\.(?=[\w-]{0,26}\d)[\w-]{27,}",
    "Docker": r"dckr_[po]at_[\w-]{20,}",
    "Doppler": rf"dp\.(?:pt|st|ct|sa|scim|audit)\.(?:[\w-]{{1,35}}\.)?{_B62}{{40,}}",
    "Dropbox": r"sl\.(?:u\.)?[\w-]{100,}",
    "Dynatrace": r"dt0[a-z]\d\d\.[A-Z0-9]{24}\.[A-Z0-9]{64}",
    "EasyPost, Shippo": rf"EZ[AT]K{_B62}{{54}}|shippo_(?:live|test)_{_HEX}{{40}}",
    "Facebook": rf"EAA(?=[A-Z]){_MIXED}{_B62}{{80,}}",
    "Figma": r"figd_[\w-]{38,}",
    "Flutterwave": rf"FLWSECK(?:_TEST)?-{_B62}{{32}}-X",
    "Fly.io": r"f[om][12][ar]?_[\w+/=-]{43,}",
    "GitHub": rf"gh[pousr]_{_B62}{{30,}}|github_pat_\w{{30,}}",
    "GitLab": r"gl(?:pat|ptt|dt|rt|cbt|ft|imt|oas|soat|agent)-[\w-]{20,}(?:\.\w+)*",
    "Google": r"AIza[\w-]{30,}|GOCSPX-[\w-]{24,}|ya29\.[\w.-]{20,}|1//0[\w-]{40,}"
    r"|AAAA[\w-]{7}:APA91[\w-]{100,}",
    "Grafana": r"glsa_\w{32,}|glc_[\w+/=]{32,}",
    "Groq, xAI, Perplexity, Replicate": rf"(?:gsk_|xai-|pplx-|r8_){_B62}{{37,}}",
    "HashiCorp": rf"hv[sbr]\.[\w-]{{24,}}|{_B62}{{14}}\.atlasv1\.[\w=-]{{40,}}",
    "Hawk": r"eyJpbnRlZ3JhdGlvbklk[\w+/=]{20,}",
    "Heroku": r"HRKU-[\w-]{36,}",
    "HubSpot": r"pat-(?:na|eu)\d-[0-9a-f-]{36}",
    "Hugging Face": rf"(?:hf|api_org)_{_B62}{{30,}}",
    "JWT, JWE": r"eyJ(?:(?![_-]eyJ)[\w-]){8,}+=*+(?:\.[\w-]*+=*+){1,3}\.[\w-]*",
    "LangSmith, NVIDIA, Pinecone": r"(?:lsv2_[ps][tk]_|nvapi-|pcsk_)[\w-]{40,}",
    "Linear, Notion": rf"(?:lin_api|lin_oauth|ntn|secret)_{_B62}{{40,}}",
    "Mailchimp": rf"{_HEX}{{32}}-us\d\d?\b",
    "Mailgun": rf"key-{_HEX}{{32}}\b",
    "Mapbox": r"sk\.eyJ[\w.-]{40,}",
    "Netlify": rf"nf[pcoub]_{_B62}{{36,}}",
    "New Relic": r"NR(?:AK|AA|II|IQ)-[\w-]{27,}",
    "npm": rf"npm_{_B62}{{36,}}",
    "OpenAI, Anthropic": rf"sk-(?:(?:proj|svcacct|admin|ant|or-v1)-[\w-]{{32,}}|{_B62}{{32,}})",
    "Password hashes": r"\$2[abxy]\$\d\d\$[./A-Za-z0-9]{53}|\$argon2(?:id?|d)\$[\w$=,+/]{30,}"
    r"|pbkdf2_sha\d{1,3}\$[\w$+/=]{30,}|\$[56y]\$[\w$=./]{40,}",
    "PlanetScale": r"pscale_(?:tkn|pw|oauth)_[\w.=-]{32,}",
    "PostHog, Tavily": rf"(?:phx_|tvly-(?:dev-|prod-)?){_B62}{{32,}}",
    "Postman": r"PMAK-[0-9a-f-]{59}",
    "Pulumi": rf"pul-{_HEX}{{40}}",
    "PyPI": r"pypi-AgE[\w-]{50,}",
    "Resend": rf"re_{_B62}{{8}}_{_MIXED}{_B62}{{24}}\b",
    "RubyGems": rf"rubygems_{_HEX}{{48}}",
    "SendGrid": r"SG\.[\w-]{16,32}\.[\w-]{16,}",
    "Sentry": r"sntry[sua]_[\w+/=]{40,}",
    "Shopify": rf"shp(?:at|ca|pa|ss)_{_B62}{{32,}}",
    "Slack": r"(?:xoxe\.)?(?:xox[abcdeoprs]|xapp)-\d[\w%-]{8,}",
    "SonarQube": rf"sq[uap]_{_HEX}{{40}}",
    "Square": r"sq0(?:atp|csp)-[\w-]{22,}|EAAA[\w-]{60}(?![\w-])",
    "Stripe": rf"[sr]k_(?:live|test|prod)_{_B62}{{10,}}|whsec_[\w+/=]{{20,}}"
    rf"|(?:pi|seti)_{_B62}{{14,30}}_secret_{_B62}{{20,}}",
    "Supabase": rf"sbp_{_HEX}{{40}}|sb_secret_[\w-]{{22,}}",
    "Tailscale": r"tskey-[\w-]{24,}",
    "Telegram": r"(?:bot)?\d{6,12}:AA[\w-]{30,}",
    "Twilio": rf"SK{_HEX}{{32}}\b",
    "Yandex Cloud": r"AQVN[\w-]{35,}|y[0-3]_[A_][\w-]{50,}",
    "A private key in base64": r"LS0tLS1CRUdJTi(?:BQUklWQVRF|BSU0EgUFJJ|BFQyBQUklW|BPUEVOU1NI)"
    r"[\w+/=]*",
}

# Whoever has one of these URLs can use it. The start stays, to show which service it is.
SECRET_URLS = {
    "Discord": r"discord(?:app)?\.com/api/(?:v\d\d?/)?webhooks/",
    "IFTTT": r"maker\.ifttt\.com/trigger/[\w-]{1,100}/(?:json/)?with/key/",
    "Mattermost, Loop, Rocket.Chat": r"hooks/(?=[a-z0-9]{26}\b|\w{17,24}/\w{40})",
    "Password resets": r"(?:reset[-_]password|password[-_/]reset)/(?=[\w/-]{0,20}\d)(?=[\w/-]{20})",
    "Slack": r"hooks\.slack\.com/(?:services|workflows|triggers|commands|actions)/",
    "Teams": r"office(?:365)?\.com/webhook(?:b2)?/",
    "Zapier": r"hooks\.zapier\.com/hooks/catch/",
}

_START = r"(?<![A-Za-z0-9](?<!\\[nrt])(?<!%[0-9A-F]{2}))"  # of a word, which may follow an escape
_SHAPE = lazy_pattern(
    rf"{_START}(?:(?P<kept>{'|'.join(SECRET_URLS.values())})[\w/@-]{{10,}}"
    rf"|{'|'.join(CREDENTIALS.values())})",
    re.ASCII,
)
# Every shape has a long run of these characters. Looking for one is far faster than `_SHAPE`.
_KEY_CHARACTERS = bytes(chr(code).isalnum() or chr(code) in "_-+/.$~" for code in range(128))
_KEY_CHARACTERS += bytes(128)
_SHORTEST_RUN = b"\1" * 16
_CANDIDATE = lazy_pattern(r"[\w+/.$~:=@,%\\-]{16,}", re.ASCII)
_LONGEST_CACHED_WORD = 200

_PRIVATE_KEY = lazy_pattern(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:[^-]|-(?!----))*+-----END [A-Z0-9 ]{1,40}-----"
    rf"|(?:\s|\\{{1,4}}[rn])*+(?:{_B64}{{16}}|Proc-Type)[\w\s\\+/=:,-]*)"  # one that was cut short
)

_DIGIT_CHARACTERS = bytes(chr(code) in "0123456789 .+-" for code in range(256))
_SHORTEST_CARD = b"\1" * 13
_CARD_OR_IDENTIFIER = lazy_pattern(
    r"\b[0-9a-f]{24,}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|\b[0-9]{1,4}\.[0-9]{13,}"  # a fraction
    r"|(?<![0-9])(?P<card>[0-9]{13,19}"
    r"|[1-6][0-9]{3}(?P<gap>[ .+-])"
    r"(?:[0-9]{4}(?P=gap)[0-9]{4}(?P=gap)[0-9]{4}|[0-9]{6}(?P=gap)[0-9]{4,5}))(?![0-9])",
    re.IGNORECASE,
)
_ISSUED_NUMBER = lazy_pattern(
    r"4\d{12}|(?:4\d|2[1-7]|5[0-8]|6[0-9]|35)\d{14}|(?:4\d|62)\d{17}"
    r"|(?:3[47]\d\d|2131|1800)\d{11}|(?:30[0-5]|3[68]\d)\d{11}"
)

_PLAIN_WORD = lazy_pattern(r"'?[A-Za-z_ -]+'?")
_EXAMINED_LENGTH = 500
_UUID = lazy_pattern(r"'?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}'?", re.IGNORECASE)
_LONG_WORD = lazy_pattern(r"[A-Za-z0-9]{10,}")
# Names have long runs of lower-case letters, and few changes between digits and letters.
_IRREGULARITY = lazy_pattern(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[A-Z](?=[a-z]{0,2}[A-Z])")
_FILE_NAME = lazy_pattern(r".*\.[a-z][a-z0-9]{1,3}'?")


def mask_shapes(text: str, found: list[str]) -> str:
    """Hide the credentials and card numbers in a text, and add them to `found`."""

    def hide_private_key(match: re.Match[str]) -> str:
        found.append(match[0])
        return FILTERED

    def hide_credentials(match: re.Match[str]) -> str:
        scan = _scan_short_word if len(match[0]) <= _LONGEST_CACHED_WORD else _scan_word
        masked, credentials = scan(match[0])
        found.extend(credentials)
        return masked

    def hide_card(match: re.Match[str]) -> str:
        if not (match["card"] and is_card(match["card"].replace(match["gap"] or " ", ""))):
            return match[0]
        found.append(match[0])
        return FILTERED

    if "-" in text and "-----BEGIN" in text:
        text = _PRIVATE_KEY.sub(hide_private_key, text)
    encoded = text.encode("ascii", "replace")
    if _SHORTEST_RUN in encoded.translate(_KEY_CHARACTERS):
        text = _CANDIDATE.sub(hide_credentials, text)
    if _SHORTEST_CARD in encoded.translate(_DIGIT_CHARACTERS):
        text = _CARD_OR_IDENTIFIER.sub(hide_card, text)
    return text


def _scan_word(word: str) -> tuple[str, tuple[str, ...]]:
    found = tuple(match[0].removeprefix(match["kept"] or "") for match in _SHAPE.finditer(word))
    return _SHAPE.sub(rf"\g<kept>{FILTERED}", word) if found else word, found


_scan_short_word = lru_cache(maxsize=4096)(_scan_word)


def is_plain_word(value: object) -> bool:
    return isinstance(value, str) and _PLAIN_WORD.fullmatch(value) is not None


def is_card(digits: str) -> bool:
    if not _ISSUED_NUMBER.fullmatch(digits):
        return False
    plain, doubled = digits[-1::-2], digits[-2::-2]
    luhn_sum = sum(map(int, plain)) + sum(sum(divmod(2 * int(digit), 10)) for digit in doubled)
    return luhn_sum % 10 == 0


def looks_random(value: str) -> bool:
    """Whether a value reads as generated, rather than as a name, a path or a sentence."""
    value = value[:_EXAMINED_LENGTH]
    if " " in value or _FILE_NAME.fullmatch(value):
        return False
    words = " ".join(_LONG_WORD.findall(value))
    if words.isupper() and words.isalpha():  # a constant's name
        return False
    irregularities = len(_IRREGULARITY.findall(words))
    return irregularities >= max(3, len(words) // 8) or _UUID.fullmatch(value) is not None
