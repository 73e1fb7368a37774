"""A message that RabbitMQ dead-lettered, as one to be parked. Its `x-death` header tells its story."""

from collections.abc import Callable
from typing import Any

from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failure, Stage
from gateway.model.jsontext import showable
from gateway.model.properties import read_headers, read_properties, seconds
from gateway.model.retry import condemn

_REASONS = {
    "rejected": (Category.REJECTED, "a consumer rejected it"),
    "expired": (Category.EXPIRED, "its time to live ran out"),
    "maxlen": (Category.UNAVAILABLE, "the queue was full"),
    "delivery_limit": (Category.CRASH_LOOP, "it was delivered too often"),
}


def first_death(headers: dict[str, Any]) -> dict[str, Any]:
    """Later deaths are hops through somebody's retry queues. Any producer can write these headers."""
    listed = headers.get("x-death")
    deaths = [death for death in listed if isinstance(death, dict)] if isinstance(listed, list) else []
    first = [death for death in deaths if death.get("queue") == headers.get("x-first-death-queue")]
    return (first or deaths or [{}])[-1]


def from_dead_letter(
    raw_properties: bytes,
    body: bytes,
    exchange: str,
    routing_key: str,
    route_of: Callable[[str], str],
    now: float,
) -> Envelope:
    """`route_of` names the route for the queue that it died in, which is "" if no header says."""
    death = first_death(read_headers(raw_properties))
    properties = read_properties(raw_properties)

    def told(key: str, kind: type, default: Any) -> Any:
        return death[key] if isinstance(death.get(key), kind) else default

    queue, reason = told("queue", str, ""), told("reason", str, "")
    keys = [
        key
        for key in told("routing-keys", list, [])
        if isinstance(key, str) and len(key.encode(errors="replace")) < 256
    ]
    envelope = Envelope(
        route_of(queue),
        min(seconds(told("time", int, 0)), now) or now,
        body,
        raw_properties,
        told("exchange", str, exchange),
        keys[0] if keys else routing_key,
        message_id=properties.get("message_id", ""),
        correlation_id=properties.get("correlation_id"),
    )
    if reason in _REASONS:
        category, why = _REASONS[reason]
        error = f"RabbitMQ dead-lettered it from the queue {showable(queue[:255])}: {why}"
    else:
        category, reason, error = Category.REJECTED, "dead_letter", "it was found in a dead-letter queue"
    condemn(envelope, Failure(category, Stage.RECEIVE, reason, error), now)
    envelope.attempts = max(told("count", int, 1), 1)
    return envelope
