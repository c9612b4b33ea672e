"""Posts notices to an incoming webhook of Slack's."""

from collections.abc import Iterator
from typing import Any

from warrener.tracking.senders import ErrorSummary, HookSender, Link, Notice
from warrener.tracking.senders.text import ENTITIES, code_block, counted, escaping, fit, units

Block = dict[str, Any]

# Slack's limits are 50 blocks to a message, and 3,000 characters to a block.
_TITLES_IN_A_BLOCK = 25
_MAX_TITLES = 200
_LONGEST_TEXT = 3000

_escape = escaping(ENTITIES)


class SlackSender(HookSender):
    type = "sender/slack"

    def request(self, notice: Notice) -> dict[str, Any]:
        text = fit(notice.headline, 200, _escape)  # shown in push notifications
        blocks = list(_blocks(notice))
        return {"json": {"username": "Hawk", "text": text, "mrkdwn": False, "blocks": blocks}}


def _blocks(notice: Notice) -> Iterator[Block]:
    yield {"type": "header", "text": _plain(notice.subject, 150)}
    yield from map(_section, notice.paragraphs)
    if notice.is_list:
        yield from _list_blocks(notice.errors)
    else:
        for error in notice.errors:
            yield from _error_blocks(error)
    if notice.link:
        yield _button(notice.link)


def _list_blocks(errors: list[ErrorSummary]) -> Iterator[Block]:
    titles = [fit(error.title, 100, _escape) for error in errors[:_MAX_TITLES]]
    for start in range(0, len(titles), _TITLES_IN_A_BLOCK):
        text = "\n".join(titles[start : start + _TITLES_IN_A_BLOCK])
        yield {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    if rest := errors[_MAX_TITLES:]:
        yield _section(f"And {counted(len(rest), 'more error')}.")


def _error_blocks(error: ErrorSummary) -> Iterator[Block]:
    yield _section(error.title)
    if error.place:
        yield _note(error.place)
    if error.source and units(code := code_block(error.source, _escape)) <= _LONGEST_TEXT:
        yield {"type": "section", "text": {"type": "mrkdwn", "text": code, "verbatim": True}}
    yield _note(error.counts)
    if error.link:
        yield _button(error.link)


def _section(text: str) -> Block:
    return {"type": "section", "text": _plain(text, 1000)}


def _note(text: str) -> Block:
    return {"type": "context", "elements": [_plain(text, 300)]}


def _button(link: Link) -> Block:
    button = {"type": "button", "text": _plain(link.label, 75), "url": link.url}
    return {"type": "actions", "elements": [button]}


def _plain(text: str, limit: int) -> Block:
    """Use plain text, because Slack's markup has no escape for `*` or `_`."""
    return {"type": "plain_text", "text": fit(text, limit, _escape) or "…", "emoji": False}
