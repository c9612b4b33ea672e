"""Made-up secrets and ordinary values. The labels are model-labelled.

A secret is assembled from a template when a test runs, so that no file holds anything that looks
like a real key. In a template, `{a24}` stands for 24 random characters of the alphabet `a`.
"""

import random
import re
import string

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "d": string.digits,
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "u": string.ascii_uppercase + "234567",
    "w": string.ascii_letters + string.digits + "_-",
}
PEM = (
    "-----BEGIN {0}PRIVATE" + " KEY-----\n{{b64}}\n{{b64}}\n{{b20}}==\n-----END {0}PRIVATE KEY-----"
)


def fill(template, seed):
    """Return the text, and its longest random part."""
    generator, parts = random.Random(f"{template} {seed}"), []

    def part(placeholder):
        parts.append("".join(generator.choices(ALPHABETS[placeholder[1]], k=int(placeholder[2]))))
        return parts[-1]

    return re.sub(r"\{([a-z])(\d+)\}", part, template), max(parts, key=len, default="")


CREDENTIALS = [
    *("the API key is {a32}", "token {h40} has expired", "using password '{a12}'"),
    *("redis-cli -a {a16} ping", "https://shop.example.com/reset-password/{d1}{a40}"),
    *("sk_live_{a24}", "rk_test_{a99}", "whsec_{a32}", "pi_{a24}_secret_{a25}", "AKIA{u16}"),
    *("ASIA{u16}", "IQoJb3JpZ2lu{b200}", "ghp_{a36}", "ghs_{a36}", "github_pat_{a22}_{a59}"),
    *("glpat-{w20}", "glrt-{w20}", "AIza{w35}", "GOCSPX-{w28}", "ya29.{w120}", "1//0{w90}"),
    *("xoxb-{d12}-{d13}-{a24}", "xapp-1-{u11}-{d13}-{h64}", "eyJ{w33}.eyJ{w70}.{w43}"),
    *("SG.{w22}.{w43}", "SK{h32}", "key-{h32}", "{h32}-us14", "npm_{a36}", "pypi-AgE{w120}"),
    *("sk-{a48}", "sk-proj-{w120}", "sk-ant-api03-{w95}", "hf_{a34}", "gsk_{a52}", "r8_{a37}"),
    *("dop_v1_{h64}", "shpat_{h32}", "sq0atp-{w22}", "{d10}:AA{w33}", "M{a23}.{w6}.{d1}{w37}"),
    *("hvs.{w90}", "{a14}.atlasv1.{a67}", "dp.st.prd.{a43}", "dapi{h32}", "lin_api_{a40}"),
    *("ntn_{a46}", "PMAK-{h24}-{h34}", "glsa_{a32}_{h8}", "NRAK-{u27}", "sntrys_{b120}"),
    *("ATATT3{w180}", "dckr_pat_{w27}", "tskey-auth-{a12}-{a32}", "sbp_{h40}", "figd_{w40}"),
    *("AGE-SECRET-KEY-1{u58}", "{a3}8Q~{w34}", "pscale_pw_{w43}", "rubygems_{h48}", "pul-{h40}"),
    *("$2b$12${a53}", "$argon2id$v=19$m=65536,t=3,p=4${b22}${b43}", "eyJpbnRlZ3JhdGlvbklk{a120}"),
    "pbkdf2_sha256$870000${a22}${b43}=",
    *(PEM.format(kind) for kind in ("", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED ")),
    "https://hooks.slack.com/services/T{u8}/B{u10}/{a24}",
    "https://discord.com/api/webhooks/{d18}/{w68}",
    "https://api.telegram.org/bot{d10}:AA{w33}/sendMessage",
    "https://chat.example.com/hooks/{l26}",
    "https://shop.webhook.office.com/webhookb2/{h8}@{h8}/IncomingWebhook/{h32}/{h8}",
    "https://maps.example.com/geocode?address=Oslo&key={a20}",
    "https://api.example.com/v1?key={h32}",
    "https://b.s3.example.com/a.pdf?X-Amz-Expires=60&X-Amz-Signature={h64}",
    "https://b.s3.example.com/a.pdf?Expires=1&Signature={a26}%3D",
    "https://a.blob.example.com/c?sv=2022-11-02&sig={a43}%3D",
    "https://shop.example.com/callback?code={a30}&state=1",
    "DefaultEndpointsProtocol=https;AccountName=shop;AccountKey={b86}==;EndpointSuffix=a.net",
    "Endpoint=sb://a.example.com/;SharedAccessKeyName=root;SharedAccessKey={b43}=",
    "postgres://shop:{a16}@db:5432/shop",
    *("Authorization: Basic {a30}==", "Authorization: Token {h40}", "authorization: {h32}"),
    *("Authorization: Splunk {h32}", "Bearer {d1}{w40}", "curl -u ann:{a12} https://example.com"),
    *(
        "mysql -u root -p{a12} shop",
        "CREATE USER ann IDENTIFIED BY '{a12}'",
        "invalid token: {a32}",
    ),
    *("ALTER ROLE ann PASSWORD '{a12}'", "STRIPE_KEY={a20}", "otp={d6}", "connect.sid=s%3A{a32}"),
]

SENTENCES = ["{}", "request failed: {} (401)", "ValueError('{}')", "first line\n{}\nlast line"]

SECRET_NAMES = """
    encryption_key STRIPE_KEY otp connect.sid pw sftp_pass signingKey MAILGUN_KEY ACME_KEY
    master_key SECRET_KEY_BASE private_key_pem password1 password_confirmation passwordHash
    PGPASSWORD ldap_bind_pw smtpPass X-CSRF-Token csrfmiddlewaretoken PHPSESSID JSESSIONID
    totp_secret mfa_code recovery_codes refreshToken id_token client_assertion code_verifier
    AccountKey oldPassword
    Ocp-Apim-Subscription-Key aws_secret_access_key SUPABASE_SERVICE_ROLE_KEY license_key wifi_psk
    mnemonic card_cvv cardNumber user_pin api_keys GITHUB_TOKEN_PROD Proxy-Authorization basic_auth
""".split()  # noqa: SIM905

# These say too little by themselves, so only a value that looks random is a secret.
AMBIGUOUS_NAMES = ["partner_key", "signature", "X-Hub-Signature-256", "key", "laravel_session"]

ORDINARY_TEXTS = [
    'SELECT "users"."password", "users"."email" FROM "users" WHERE "api_key" = %s',
    "Unexpected token 'export' in the password validator",
    "secret=None is not configured for tenant acme",
    "Authorization: user 7 lacks permission",
    "authorization: denied",
    "password=null, token=undefined",
    "api_key='' was given",
    "has_password=True is_admin=False",
    "requires pyjwt>=2.8.0, found jwt=1.3.1",
    "GET /items?key=color&sort=asc",
    "GET /files?key=reports/2024/q1.pdf",
    "GET /error?code=404&lang=en",
    "duplicate key: order_{d6}",
    "cache_key={h32} missed",
    "idempotency_key={a24}",
    "commit {h40} is not on main",
    "image sha256:{h64} not found",
    "order {h8}-{h4}-4{h3}-a{h3}-{h12} is late",
    "No such customer: cus_{a14}",
    "Invalid publishable key pk_live_{a24}",
    "i-{h17} in subnet-{h17}",
    "/static/js/main.{h8}.chunk.js",
    "class sk-fading-circle-container-with-a-long-name is unknown",
    "task-queue-worker-{l10}-{l5} was evicted",
    "ASIA_PACIFIC_SOUTHEAST_REGION is closed",
    "-----BEGIN PUBLIC KEY-----\n{a64}\n-----END PUBLIC KEY-----",
    "a key must start with -----BEGIN PRIVATE" + " KEY----- and this one does not",
    "signature: verification failed",
    "Basic authentication is switched off",
    "Bearer authentication is required",
    "max_tokens=4096 prompt_tokens=812",
    "PWD=/srv/shop HOME=/root",
    "app/auth/password.py: line 12 is too long",
    "https://github.com/shop/api/hooks/{d9}",
]

ORDINARY_FIELDS = [
    *(("has_password", "True"), ("has_password", True), ("password", ""), ("secret", "None")),
    *(("pyjwt", "2.8.0"), ("PyJWT", "2.10.1"), ("jsonwebtoken", "9.0.2"), ("cookie", "0.7.1")),
    *(("tiktoken", "0.7.0"), ("flask-jwt", "0.3.2"), ("password_length", 12), ("auth", False)),
    *(
        ("password_changed_at", "2026-01-05"),
        ("passwordPolicy", "strict"),
        ("token_type", "bearer"),
    ),
    *(("primary_key", "id"), ("cache_key", "{h32}"), ("SORT_KEY", "name"), ("public_key", "{b44}")),
    *(("key", "user:42"), ("key", "{h64}"), ("s3_key", "a/{h32}"), ("first_pass", "done")),
    *(("bypass", "cache"), ("compass", "north"), ("account_sid", "AC{h32}"), ("keyboard", "us")),
    *(("nextPageToken", "{a30}"), ("secret_name", "prod/db"), ("signature", "def f(a, b)")),
    *(("api_key_id", "17"), ("passenger", "Ann"), ("footprint", "small"), ("PWD", "/srv/shop")),
    *(("tokens", ["the", "cat"]), ("feature_key", "new-checkout"), ("session_count", 3)),
]
