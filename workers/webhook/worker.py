"""Posts notices as JSON, for programs to read."""

from typing import Any

import msgspec

from warrener.tracking.cleanup import from_bson
from warrener.tracking.senders import HookSender, Notice


class WebhookSender(HookSender):
    type = "sender/webhook"

    def request(self, notice: Notice) -> dict[str, Any]:
        body = {"type": notice.type, "payload": notice.data}
        return {
            "data": msgspec.json.encode(body, enc_hook=from_bson),
            # Receivers that were written for Hawk look for these.
            "headers": {
                "Content-Type": "application/json",
                "User-Agent": "Hawk-Webhook/1.0",
                "X-Hawk-Notification": notice.type,
            },
        }
