"""What the rest of the gateway needs from the broker in order to publish."""

from collections.abc import Awaitable
from typing import Protocol

from gateway.model.failures import Failure


class Publishes(Protocol):
    def publish(
        self, exchange: str, routing_key: str, raw_properties: bytes, body: bytes
    ) -> Awaitable[Failure | None]:
        """Publish as mandatory, and give None once the broker has confirmed. Never raises; has a deadline.

        Failures are at stage `deliver`: `configuration` (unroutable, no such exchange), `auth`,
        `rejected` (too large), `unavailable` (nack). With the code BROKER_AWAY, the gateway's own
        connection is down or blocked, which is no fault of the message or of the target.
        """


BROKER_AWAY = "broker_away"
