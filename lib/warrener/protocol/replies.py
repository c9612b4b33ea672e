"""The message that carries a task's result to its caller. It has the task's id."""

from typing import Any

import msgspec

from warrener.errors import TaskFailedError
from warrener.protocol import payloads
from warrener.protocol.message import REASON, Message
from warrener.protocol.outcome import Done, Stash


class Reply(msgspec.Struct, omit_defaults=True):
    value: Any = None
    error: str | None = None
    """Why the task went to the stash."""
    error_type: str | None = None

    def result(self) -> Any:
        if self.error is not None:
            raise TaskFailedError(self.error)
        return self.value


read_reply: payloads.Decoder[Reply] = payloads.Decoder(Reply)


def reply_to(task: Message, outcome: Done | Stash) -> Message:
    if isinstance(outcome, Done):
        reply = Reply(outcome.value)
    else:
        reply = Reply(None, outcome.message.headers[REASON], type(outcome.error).__name__)
    return Message(payloads.encode(reply), task.id)
