"""The ordered part of a route: one worker takes messages into a table, and all run them from there.

A route without `ordering` has this part too, dormant, for what it left in the table while it had it.
"""

import asyncio
from functools import partial

from gateway.amqp import Broker
from gateway.pipeline import Pipeline
from gateway.queues.attempts import Attempts
from gateway.queues.consumer import Capacity, Consumer
from gateway.queues.ordered.intake import LEASE_SECONDS, WINDOW, OrderedIntake
from gateway.queues.ordered.runner import OrderedRunner
from gateway.queues.rabbitmq import Lanes
from gateway.store import Lease, ParkingWriter
from gateway.store.ordered import OrderedQueue
from gateway.util.tasks import despite_defects

# With this many keys there is work for all, and the rest of the backlog stays in RabbitMQ. The cap on
# messages is high, because those of a hot or held key must be taken in to reach the ones behind them.
_MOST_KEYS, _MOST_MESSAGES = 10_000, 1_000_000


class Ordered:
    def __init__(
        self,
        pipeline: Pipeline,
        attempts: Attempts,
        lanes: Lanes,
        worker_id: str,
        broker: Broker,
        parking: ParkingWriter,
    ) -> None:
        route, database = pipeline.route, parking.database
        queue = OrderedQueue(
            database, parking, route.name, hold=bool(route.ordering and route.ordering.on_park == "hold")
        )
        self.source: Consumer  # set by the route, since it is built with `capacity`
        self.capacity: Capacity | None = None
        self.wants_source = False
        self._runner = OrderedRunner(queue, attempts)
        self._needed = asyncio.Event()
        self._intake: OrderedIntake | None = None
        if route.ordering:
            lease = Lease(database, f"ordering {route.name}", worker_id, LEASE_SECONDS)
            self._intake = OrderedIntake(
                pipeline, queue, lease, broker, lambda: self.source, lanes.reject, self._runner.wake.set
            )
            lanes.admit_in_order = self._intake.admit
            self.capacity = Capacity(WINDOW, fixed_window=WINDOW, prepare=self._intake.prepare)

    @property
    def in_hand(self) -> int:
        return self._runner.in_hand

    def steer(self, flowing: bool, trickling: bool, has_messages: bool, store_away: bool) -> None:
        self._runner.flowing = flowing
        if (self._intake or has_messages) and (flowing or trickling):
            self._needed.set()
        if self._intake is not None:
            fill = self._runner.fill
            room = fill.keys < _MOST_KEYS and fill.waiting < _MOST_MESSAGES
            # Our consumer is what tells the next holder that messages are still in our hands.
            stuck = store_away and self.wants_source and self.source.in_hand > 0
            self.wants_source = self._intake.holds_lease() and (
                stuck or (room and (flowing or (trickling and self._runner.starved)))
            )

    async def fetch(self) -> bool:
        return self._needed.is_set() and await self._runner.fetch()

    async def run(self, ending: asyncio.Event) -> None:
        either = [asyncio.create_task(event.wait()) for event in (self._needed, ending)]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for waiter in either:
                waiter.cancel()
        loops = [self._runner.run, *([self._intake.keep_lease] if self._intake else [])]
        await asyncio.gather(*(despite_defects(partial(loop, ending)) for loop in loops))

    async def close(self) -> None:
        if self._intake is not None:
            await self._intake.lease.release()
