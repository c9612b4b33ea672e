import re

from bson import ObjectId

from tests.senders.support import NASTY, WEB_UI
from workers.telegram import TelegramSender

PIECE = re.compile(
    r"\\(?P<escaped>[_*`\[])|(?P<code>```.*?```)|\[[^\]]*\]\((?P<url>[^)]*)\)"
    r"|(?P<markup>[_*`\[])|(?P<plain>.)",
    re.DOTALL,
)


def read(message):
    """The text and the links, by the rules of `parse_mode=Markdown`."""
    assert len(message.encode("utf-16-le")) // 2 <= 4096
    pieces = list(PIECE.finditer(message))
    assert not [piece for piece in pieces if piece["markup"]]
    text = "".join(piece["escaped"] or piece["plain"] or "" for piece in pieces)
    return text, [piece["url"] for piece in pieces if piece["url"]]


async def test_a_long_hostile_title_is_escaped_and_shortened(tracker, receiver):
    group = await tracker.add_group(NASTY * 150)
    alert = await tracker.alert("telegram", receiver.url(), group)
    repetition = alert["payload"]["events"][0]["repetitionId"] = str(ObjectId())
    await tracker.run(TelegramSender, alert)
    form = receiver.requests[0].form
    assert form["parse_mode"] == "Markdown"
    text, links = read(form["message"])
    assert NASTY * 3 in text
    assert "…\nat app/pay_now.py:2 in charge" in text
    event = f"{WEB_UI}/project/{tracker.project_id}/event/{group['_id']}"
    assert links == [f"{event}/{repetition}/overview"]


async def test_errors_that_do_not_fit_are_left_out_whole_and_counted(tracker, receiver):
    group = await tracker.add_group("😀_" * 5000)
    await tracker.run(TelegramSender, await tracker.alert("telegram", receiver.url(), *[group] * 5))
    text, links = read(receiver.requests[0].form["message"])
    everything, *shown = links
    assert everything == f"{WEB_UI}/project/{tracker.project_id}"
    assert shown
    assert re.search(rf"And {5 - len(shown)} more errors?\.$", text)
