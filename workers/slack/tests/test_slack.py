import html
import re

from tests.senders.support import NASTY, WEB_UI
from workers.slack import SlackSender


def texts_in(value):
    if isinstance(value, dict):
        if value.get("type") in ("plain_text", "mrkdwn"):
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from texts_in(item)


async def test_long_hostile_titles_stay_text_within_slacks_limits(tracker, receiver):
    group = await tracker.add_group(NASTY * 150)
    await tracker.run(SlackSender, await tracker.alert("slack", receiver.url(), *[group] * 5))
    message = receiver.requests[0].json
    assert len(message["blocks"]) <= 50
    for text in texts_in(message):
        assert 0 < len(text["text"]) <= 3000
        assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", text["text"])
    _, title, place, code, _, actions = message["blocks"][:6]
    assert title["text"]["type"] == "plain_text"
    assert html.unescape(title["text"]["text"]).startswith(NASTY * 3)
    assert title["text"]["text"].endswith("…")
    assert place["elements"][0]["text"] == "at app/pay_now.py:2 in charge"
    assert re.fullmatch(r"```\n[^`]*if a &lt; b[^`]*\n```", code["text"]["text"])
    link = f"{WEB_UI}/project/{tracker.project_id}/event/{group['_id']}/"
    assert actions["elements"][0]["url"] == link


async def test_a_long_digest_lists_titles_within_slacks_limits(tracker, receiver):
    group = await tracker.add_group(NASTY * 150)
    await tracker.run(SlackSender, await tracker.alert("slack", receiver.url(), *[group] * 204))
    message = receiver.requests[0].json
    assert len(message["blocks"]) <= 50
    for text in texts_in(message):
        assert 0 < len(text["text"]) <= 3000
        assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", text["text"])
    _, *titles, rest, _ = message["blocks"]
    assert sum(len(block["text"]["text"].splitlines()) for block in titles) == 200
    assert rest["text"]["text"] == "And 4 more errors."


async def test_the_line_for_push_notifications_mentions_nobody(tracker, receiver):
    group = await tracker.add_group("<!channel> *boom*")
    await tracker.run(SlackSender, await tracker.alert("slack", receiver.url(), group))
    message = receiver.requests[0].json
    assert message["text"] == "Error in Shop: &lt;!channel&gt; *boom*"
    assert message["mrkdwn"] is False
