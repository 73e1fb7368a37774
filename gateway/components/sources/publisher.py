"""The way from an outbox or HTTP source into a route's queue.

It leads through an exchange of ours rather than straight to the queue, so that a message keeps a routing key.
"""

import asyncio
from typing import Any

from gateway.amqp import Broker
from gateway.config.models.route import Route
from gateway.config.models.source import source_exchange
from gateway.config.registry import FORMATS
from gateway.model.failures import Category, Failure
from gateway.model.properties import write_properties


class SourcePublisher:
    def __init__(self, broker: Broker, route: Route, publisher: str) -> None:
        self.queue = route.from_.queue
        self._broker = broker
        self._exchange = source_exchange(broker.names.namespace, route.name)
        self._publisher = broker.publisher(f"{publisher} {route.name}")
        self._content_type = FORMATS[route.from_.format].media_type or None
        self._declared = False
        self._declaring = asyncio.Lock()

    async def open(self) -> None:
        """Raises BrokerUnreachable or Refused."""
        if self._declared:
            return
        async with self._declaring:
            if not self._declared:
                await self._broker.topology.declare_source_exchange(self._exchange, self.queue)
                self._declared = True

    def properties(self, properties: dict[str, Any], headers: dict[str, Any]) -> bytes:
        """Raises ValueError for a value that AMQP cannot hold."""
        properties["content_type"] = properties.get("content_type") or self._content_type
        return write_properties(properties, headers)

    def publish(
        self, routing_key: str, raw_properties: bytes, body: bytes
    ) -> "asyncio.Future[Failure | None]":
        return self._publisher.publish(self._exchange, routing_key, raw_properties, body)

    def blames_message(self, failure: Failure) -> bool:
        """Whether this message can never be published. Any other failure is the broker's, and will pass."""
        if failure.category is Category.CONFIGURATION:
            self._declared = False
        return failure.category is Category.REJECTED
