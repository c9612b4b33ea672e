import json
import time

import pytest

from warrener.masking import FILTERED, mask, mask_code, mask_text


@pytest.mark.parametrize(
    "value",
    [
        {"password": "hunter2"},
        {"user": {"newPassword": ["hunter2"]}},
        {"credentials": {"anything": "hunter2"}},
        [{"X-Api-Key": "hunter2"}],
        {"cookies": {"sid": "hunter2"}},
        {"headers": [["Host", "a"], ["Authorization", "Basic hunter2"]]},
        {"rawHeaders": ["Host", "a", "Cookie", "sid=hunter2"]},
        {"headers": [{"name": "Set-Cookie", "value": "sid=hunter2"}]},
        {"argv": ["login", "--password", "hunter2"]},
        {"amqp://guest:hunter2@broker": "down"},
        "cannot reach amqp://guest:p@hunter2@broker/",
        "GET /login?next=/a&user%5Bpassword%5D=hunter2&b=1",
        "theme=dark; sessionid=hunter2; lang=en",
        "password=correct horse hunter2",
        "form.credentials.0=hunter2",
        "User(name='ann', password='it\\'s hunter2')",
        '{"token": "a hunter2", "b": 1}',
        '{"password": ["a", "hunter2"]}',
        json.dumps(json.dumps({"password": "hunter2"})),
        "[('Authorization', 'Basic hunter2')]",
        "Host: a\nAuthorization: Basic hunter2\nAccept: b",
        "sent Bearer hunter2hunter2",
        "{'password': 'cut short hunter2",
        {"REDIS_PASS": "hunter2", "passcode": "hunter2"},
        repr("GET / HTTP/1.1\r\nX-Auth-Token: hunter2\r\nHost: a"),
        "{ access_token: hunter2, expires: 60 }",
        "{User:ann Password:hunter2}",
        "Command 'mysql --password hunter2 -h db' failed",
        "login --api-key 'a hunter2'",
        "/login?next=%2Freset%3Ftoken%3Dhunter2&b=1",
        "data=%7B%22password%22%3A+%22hunter2%22%7D",
        "PasswordError: bad password=hunter2",
        "<login><password>hunter2</password></login>",
        '<wsse:Password Type="text"><![CDATA[a</b>hunter2]]></wsse:Password>',
        "<credentials>\n<id>1</id>\n<code>hunter2</code>\n</credentials>",
        "<user>ann</user><apiKey>cut short hunter2",
        '<add key="Password" value="hunter2"/>',
        '[{"name": "password", "value": "hunter2"}]',
        "cannot clone https://hunter2@example.com/a.git",
        "https://hunter2@example.com:8443/a",
        "https://hunter2:@example.com",
        "https://hunter2:x-oauth-basic@example.com",
        "postgres://ann:a/b//hunter2@db/shop",
        "postgres://ann:12/hunter2@db/shop",
        "https://ann:123/hunter2@example.com",
        "http://ann:123?hunter2@proxy:3128/",
        "https://ann:a@b/hunter2@example.com",
        "https://ann:@hunter2@example.com",
        "smtp://ann@example.com:hunter2@mail",
        "login failed with password=correct hunter2",
        "Server=db;Password=[a] b;hunter2;Port=1",
        "sent authorization=Basic hunter2=",
        "{User:ann Password:correct hunter2}",
        "invalid password: hunter2",
        "password=this is my hunter2",
        "invalid password: too short hunter2",
    ],
    ids=str,
)
def test_a_secret_is_hidden_wherever_it_sits(value):
    masked = mask(value)
    assert "hunter2" not in json.dumps(masked)
    assert FILTERED in json.dumps(masked)
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "card", ["4111111111111111", "5555 5555 5555 4444", "3782-822463-10005", "4222222222222"]
)
def test_a_card_number_is_hidden_and_the_text_around_it_stays(card):
    assert mask([f"paid by {card} today"]) == [f"paid by {FILTERED} today"]


def test_a_card_number_is_hidden_in_an_encoded_form():
    assert mask("d=%5B%224111111111111111%22%5D") == f"d=[%22{FILTERED}%22]"


def test_a_card_number_is_hidden_as_an_integer():
    assert mask([4111111111111111, 1767225600000]) == [FILTERED, 1767225600000]


@pytest.mark.parametrize(
    "value",
    [
        "4111111111111112",
        "0.4111111111111111",
        "ratio=3.4111111111111111",
        'InvalidPasswordError: password authentication failed for user "shop"',
        "invalid_token: The access token has expired",
        "InvalidToken: expired",
        "cannot reach reset-password:8080",
        "git log --author ann --no-password --all",
        "/a?next=%2fb%3Fpage%3D2+%ff",
        "abcd4111111111111111abcd",
        "SyntaxError: Unexpected token: <",
        "KeyError: 'password'",
        "at auth/password.py:12",
        "http://localhost:8080?mail=a@example.com",
        "http://localhost:5173/node_modules/@vite/client.js",
        "http://[::1]:5173/@vite/client",
        "http://web:5173/@vite/client",
        "http://web:8080/users?mail=a@example.com",
        "https://example.com:8443/npm/react@18/index.js",
        "https://example.com/npm/react@18/index.js",
        "https://example.com?mail=a@example.com",
        "file://C:/shop/node_modules/@vite/client.js",
        "ssh://git@example.com/a.git",
        "usage: login <user> <password>",
        "<password/><user>ann</user>",
        "invalid password: too short",
        "Password: must be at least 8 characters.\nName: required",
        {"author": "ann", "passed": True, "tokens_used": 3, "password": None},
    ],
    ids=str,
)
def test_harmless_values_stay(value):
    assert mask(value) == value


def test_only_the_secret_of_a_query_string_goes():
    assert mask_text("/a?token=abc&page=2") == f"/a?token={FILTERED}&page=2"
    assert mask_text("token=abc&page=2") == f"token={FILTERED}&page=2"


@pytest.mark.parametrize(
    "text",
    [
        "<a><token>{}</token><b>1</b></a>",
        "login password={} user=ann\nnext line",
        "GET /a?password={} HTTP/1.1",
        "{{Password:{} User:ann}}",
        "secret={} is not valid for tenant acme",
        "api_key: {} was refused",
        '["amqp://ann:{}@broker/","a@example.com"]',
        "amqp://ann:{0}@one/,amqp://bob:{0}@two/",
    ],
)
def test_the_text_around_a_secret_stays(text):
    assert mask_text(text.format("a/b")) == text.format(FILTERED)


def test_source_code_loses_only_its_literals():
    assert mask_code("login(password=password)") == "login(password=password)"
    assert mask_code('password = "hunter2"') == f'password = "{FILTERED}"'


def test_endless_nesting_is_cut_off():
    loop = {}
    loop["again"] = loop
    assert FILTERED in json.dumps(mask(loop))


@pytest.mark.parametrize(
    "piece",
    [
        *("a", "a=", "1", "1 ", "://a:", "token='", "token=,", "token=)", "Bearer ", "[", "\\"),
        *("%3D", "%25", " --a '", "-", "a_token: ", "password:1,", "1.", "http://a:1/"),
        *("://a:/", "://", "/", "<a ", "<pin>", "<pin></pin>", " pwd=a", " pwd=[", "password: a "),
        *("-eyJ", "eyJaaaaaaaaa.", "-sk-", "_AKIA", "-SG.", "-Maaaa", "?key=", "key=a", "sig='"),
        *(
            "-----BEGIN PRIVATE" + " KEY-----",
            " Basic a",
            "mysql ",
            "curl  -u a",
            "hooks/",
            "-EAAA",
        ),
        *(
            "authorization: a ",
            "token: a",
            "token=1.",
            "password=***",
            "-sl.",
            "+$2b$",
            "token ",
            "apikey",
            "reset-password/",
            "-re_",
        ),
    ],
)
def test_long_repetitive_text_takes_linear_time(piece):
    started = time.process_time()
    for start in ("x token=", "x pwd=", "x password:", "x://a:"):
        mask_text(start + piece * 20_000 + " @=</")
    assert time.process_time() - started < 2
