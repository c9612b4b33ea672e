"""The base of the workers that take events from catchers and pass them to the grouper."""

import time
from hashlib import sha256
from typing import Any

import jwt
import msgspec

from warrener import NonCriticalError, Worker
from warrener.protocol.message import MAX_ID_LENGTH
from warrener.tracking.events import ERRORS_EXCHANGE, GROUPER, Event, HexId


class CatcherMessage(msgspec.Struct, rename="camel"):
    """An incoming event. It has a `projectId` if a collector sent it, and otherwise a token."""

    payload: msgspec.Raw
    project_id: HexId | None = None
    token: str | None = None
    catcher_type: str | None = None
    timestamp: int | float | None = None


class EventWorker(Worker[CatcherMessage]):
    """Checks who sent an event, and forwards it. Override `prepare` to change it on the way."""

    exchange = ERRORS_EXCHANGE
    simultaneous_tasks = 256

    async def handle(self, task: CatcherMessage) -> None:
        if memoryview(task.payload)[0] != ord("{"):
            raise NonCriticalError("the payload must be a JSON object with a title")
        event = Event(
            project_id=task.project_id or self._project_id_in(task.token),
            catcher_type=task.catcher_type or self.type,
            payload=task.payload,
            timestamp=int(time.time()) if task.timestamp is None else task.timestamp,
        )
        # Pass the task's id on. An id derived from the body would change with a retry's timestamp.
        await self.add_task(GROUPER, await self.prepare(event), id=_valid_task_id(self.message.id))

    async def prepare(self, event: Event[msgspec.Raw]) -> Event[Any]:
        """Return what the grouper is to get. The payload is an unparsed JSON object."""
        return event

    def _project_id_in(self, token: str | None) -> str:
        if not token:
            raise NonCriticalError("the event has neither a projectId nor a token")
        if not (secret := self.env.get("JWT_SECRET")):
            raise NonCriticalError(
                "the event has a token, but JWT_SECRET is not set. Set it, then replay the stash."
            )
        try:
            key = jwt.Key.load(secret, "HS256")
            # A catcher's clock may be ahead of ours.
            claims = jwt.decode(token, key, algorithms=["HS256"], options={"verify_iat": False})
        except jwt.PyJWTError as error:
            raise NonCriticalError(f"the token is not valid ({type(error).__name__})") from None
        try:
            project_id: str = msgspec.convert(claims.get("projectId"), HexId)
        except msgspec.ValidationError:
            raise NonCriticalError("the token has no projectId of 24 hex digits") from None
        return project_id


def _valid_task_id(id: str | None) -> str | None:
    """Another producer's id can be any text. Hash one that `add_task` would refuse."""
    if id is None or (id.isprintable() and len(id) <= MAX_ID_LENGTH):
        return id
    return sha256(id.encode(errors="backslashreplace")).hexdigest()
