import json

import jwt
import msgspec
import pytest

from tests.support.entry import pass_through
from tests.support.events import PROJECT, event
from warrener.protocol.message import REASON
from workers.default import DefaultWorker

KEY = "k" * 64


def signed(claims=None, key=KEY, algorithm="HS256"):
    key = key and jwt.Key.load(key, algorithm)
    token = jwt.encode(claims or {"projectId": PROJECT}, key, algorithm)
    return {"token": token, "payload": {"title": "Boom"}}


async def test_an_event_goes_on_with_its_id_and_its_payload_untouched():
    payload = b'{ "title": "Boom",  "n": 1.50 }'
    queue, message = await pass_through(DefaultWorker, event() | {"payload": msgspec.Raw(payload)})
    assert (queue, message.id) == ("grouper", "the-id")
    assert payload in message.body
    assert json.loads(message.body) == event("Boom", n=1.5)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (signed(key="x" * 64), "token is not valid"),
        (signed(key=None, algorithm="none"), "token is not valid"),
        (signed(algorithm="HS512"), "token is not valid"),
        (signed({"projectId": PROJECT, "exp": 1}), "Expired"),
        (signed({"projectId": "events:1"}), "no projectId"),
        (signed() | {"token": "é"}, "token is not valid"),
        ({"payload": {"title": "Boom"}}, "neither"),
        (event() | {"payload": None}, "JSON object"),
        (event(project=PROJECT + "\n"), "projectId"),
    ],
)
async def test_a_bad_event_is_stashed_with_the_reason(body, reason):
    queue, message = await pass_through(DefaultWorker, body, JWT_SECRET=KEY)
    assert queue == "stash/errors/default"
    assert reason in message.headers[REASON]


async def test_a_token_is_never_trusted_without_the_secret():
    _, message = await pass_through(DefaultWorker, signed())
    assert "JWT_SECRET" in message.headers[REASON]


async def test_a_foreign_id_that_we_could_not_send_still_names_one_task():
    first, again = [await pass_through(DefaultWorker, event(), id="a\n" * 200) for _ in range(2)]
    assert first[0] == again[0] == "grouper"
    assert first[1].id == again[1].id
