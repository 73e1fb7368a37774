"""The demo's producer: makes orders, and publishes them to the route's queue."""

import asyncio
import json
import uuid
from collections.abc import Sequence
from typing import Any

from gateway.amqp import Broker
from gateway.model.properties import write_properties
from gateway.util.errors import BrokerUnreachable

Order = dict[str, Any]


class Shop:
    def __init__(self, amqp_url: str, queue: str) -> None:
        self._amqp_url = amqp_url
        self._queue = queue
        self._number = 1000
        self.sent = 0

    def order(self, sku: str = "DESK-1", qty: int = 1) -> Order:
        self._number += 1
        return {
            "order_id": f"A-{self._number}",
            "customer": {"id": f"C-{self._number % 40}", "email": f"buyer{self._number % 40}@example.com"},
            "items": [{"sku": sku, "qty": qty, "price": 19.99}],
        }

    def orders(self, count: int, sku: str = "DESK-1") -> list[Order]:
        return [self.order(sku) for _ in range(count)]

    def send(self, orders: Sequence[Order | bytes]) -> None:
        """Returns once RabbitMQ has confirmed them all."""
        bodies = [order if isinstance(order, bytes) else json.dumps(order).encode() for order in orders]
        asyncio.run(self._publish(bodies))
        self.sent += len(bodies)

    async def _publish(self, bodies: list[bytes]) -> None:
        def properties() -> bytes:
            return write_properties({"message_id": str(uuid.uuid4()), "content_type": "application/json"})

        async with Broker(self._amqp_url, "shop") as broker:
            publish = broker.publisher("orders").publish
            for failure in await asyncio.gather(*(publish("", self._queue, properties(), b) for b in bodies)):
                if failure:
                    raise BrokerUnreachable(f"RabbitMQ did not take an order: {failure.error}")
