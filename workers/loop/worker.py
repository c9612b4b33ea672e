"""Posts notices to an incoming webhook of Loop or Mattermost."""

from typing import Any

from warrener.tracking.senders import HookSender, Notice
from warrener.tracking.senders.markdown import Markdown
from warrener.tracking.senders.text import ENTITIES, escaping

_ESCAPES = {
    **{mark: f"\\{mark}" for mark in "\\`*_[]~|#$"},
    **ENTITIES,  # the server rewrites Slack's <!channel> and <url|text> before it reads Markdown
    "@": "@\N{ZERO WIDTH SPACE}",  # a mention has no escape
}
_MARKDOWN = Markdown(escaping(_ESCAPES), title="**{}**")


class LoopSender(HookSender):
    type = "sender/loop"

    def request(self, notice: Notice) -> dict[str, Any]:
        return {"json": {"text": _MARKDOWN.render(notice)}}
