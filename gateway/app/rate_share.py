"""Among how many workers a route's `rate_limit` is divided."""

import asyncio
from contextlib import suppress

from gateway.amqp import Broker, Refused
from gateway.util.errors import BrokerUnreachable
from gateway.util.tasks import spawn

_ASK_EVERY = 1.0


class RateShare:
    """A worker that the store has not heard from may only be cut off from it, and go on calling.

    So its share is taken over only once RabbitMQ agrees that it has left the route's retry queue.
    """

    def __init__(self, route: str, broker: Broker) -> None:
        self._topology, self._queue = broker.topology, broker.names.retry(route)
        self._workers = 1
        self._heard = 1
        self._asking: asyncio.Task[None] | None = None

    def workers(self, heard: int) -> int:
        """`heard`: how many have a heartbeat in the store."""
        self._heard = heard
        if heard >= self._workers:
            self._workers = heard
        elif self._asking is None or self._asking.done():
            self._asking = spawn(self._ask_broker())
        return self._workers

    async def _ask_broker(self) -> None:
        with suppress(BrokerUnreachable, Refused):
            load = (await self._topology.inspect([self._queue]))[self._queue]
            self._workers = max(self._heard, min(self._workers, load.consumers if load else 0))
        await asyncio.sleep(_ASK_EVERY)
