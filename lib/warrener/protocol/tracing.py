"""OpenTelemetry spans, by the messaging conventions. They need a tracer provider to be set."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from warrener.protocol.message import Message

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span


def is_on() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_tracer_provider"):
        return False  # Another thread may be importing it, but has set no provider yet.
    return not isinstance(
        trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider
    )


@contextmanager
def sending(system: str, queue: str, message: Message) -> Iterator[Message]:
    """Gives the message to publish, which carries the trace."""
    from opentelemetry import propagate, trace

    attributes = _attributes(system, queue, "send", [message])
    with trace.get_tracer("warrener").start_as_current_span(
        f"send {queue}", kind=trace.SpanKind.PRODUCER, attributes=attributes
    ):
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        yield message.with_headers(carrier)


@contextmanager
def processing(system: str, queue: str, messages: list[Message]) -> Iterator[Span]:
    """A task's span continues its sender's trace. A batch's span links to all its senders."""
    from opentelemetry import trace
    from structlog.contextvars import bind_contextvars

    senders = [context_of(message) for message in messages]
    spans = (trace.get_current_span(sender).get_span_context() for sender in senders)
    with trace.get_tracer("warrener").start_as_current_span(
        f"process {queue}",
        senders[0] if len(senders) == 1 else None,
        trace.SpanKind.CONSUMER,
        _attributes(system, queue, "process", messages),
        [trace.Link(span) for span in spans if span.is_valid],
        record_exception=False,  # its text is not masked
        set_status_on_exception=False,
    ) as span:
        # It stays bound, so that the outcome's log line has the trace id too.
        bind_contextvars(trace_id=trace.format_trace_id(span.get_span_context().trace_id))
        try:
            yield span
        except BaseException as error:
            mark_failed(span, error)
            raise


def mark_failed(span: Span, error: BaseException) -> None:
    from opentelemetry.trace import StatusCode

    span.set_status(StatusCode.ERROR)
    span.set_attribute("error.type", type(error).__qualname__)


@contextmanager
def within_trace_of(message: Message) -> Iterator[None]:
    """In a batch, a child belongs to its parent's trace and not to the batch's."""
    from opentelemetry import context

    token = context.attach(context_of(message))
    try:
        yield
    finally:
        context.detach(token)


def context_of(message: Message) -> Context:
    from opentelemetry import propagate

    return propagate.extract({k: v for k, v in message.headers.items() if isinstance(v, str)})


def _attributes(system: str, queue: str, operation: str, messages: list[Message]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "messaging.system": system,
        "messaging.destination.name": queue,
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }
    if len(messages) > 1:
        attributes["messaging.batch.message_count"] = len(messages)
    elif messages[0].id is not None:
        attributes["messaging.message.id"] = messages[0].id
    return attributes
