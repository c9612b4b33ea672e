"""Posts notices to a relay bot, which passes them on to a Telegram chat."""

from typing import Any

from warrener.tracking.senders import HookSender, Notice
from warrener.tracking.senders.markdown import Markdown
from warrener.tracking.senders.text import escaping

# Telegram's legacy Markdown has no escapes inside an entity, so a title cannot be bold.
_MARKDOWN = Markdown(escaping({mark: f"\\{mark}" for mark in "_*`["}), title="{}")


class TelegramSender(HookSender):
    type = "sender/telegram"

    def request(self, notice: Notice) -> dict[str, Any]:
        return {"data": {"message": _MARKDOWN.render(notice), "parse_mode": "Markdown"}}
