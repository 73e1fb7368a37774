"""Works off a route's suspect queue, one message at a time.

It fetches and does not consume: a suspect that waited in hand while another killed the worker
would be blamed for it.
"""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

from gateway.amqp import Broker, Delivery
from gateway.engine.isolation import Isolation
from gateway.queues.consumer import Capacity, Consumer
from gateway.queues.declarations import Declarations
from gateway.queues.rabbitmq import Lanes
from gateway.util.errors import GatewayError
from gateway.util.tasks import wait_for_event

# Another worker may have put a message there and then died.
_LOOK_EVERY = 10.0


class Suspects:
    def __init__(self, route: str, broker: Broker, layout: Declarations, isolation: Isolation) -> None:
        self.wake = asyncio.Event()
        self._isolation = isolation
        self._topology = broker.topology
        self._may_have_crashed = True  # whether the next one may; those that did come first in the queue
        self._fetched: list[Delivery] = []
        self.intake = Consumer(
            broker,
            broker.names.suspect(route),
            partial(layout.declare_ours, route),
            lambda _, delivery: self._fetched.append(delivery),
            Capacity(1, tight=True),
            set(),
        )

    async def run(self, lanes: Lanes, ending: asyncio.Event) -> None:
        while not ending.is_set():
            self.wake.clear()
            ready = not lanes.stopped and not self.intake.problem
            if ready:
                async with self._isolation.one_suspect:
                    if await self._try_next(lanes):
                        while self.intake.in_hand:
                            await asyncio.sleep(0.002)
                        continue
            await wait_for_event(self.wake, _LOOK_EVERY if ready else 0.5)

    async def _try_next(self, lanes: Lanes) -> bool:
        """The other tries end before the fetch, as a crash in that wait would count against it."""
        alone, self._may_have_crashed = self._may_have_crashed, True
        if alone and not await self._any_waiting():
            return False
        async with AsyncExitStack() as isolated:
            if alone:
                await isolated.enter_async_context(self._isolation.alone())
            if lanes.stopped or not await self.intake.fetch():
                return False
            delivery = self._fetched.pop()
            if not delivery.earlier_deliveries():
                self._may_have_crashed = False
                await isolated.aclose()
            elif not alone:
                await isolated.enter_async_context(self._isolation.alone())
            await lanes.try_suspect(self.intake, delivery)
        return True

    async def _any_waiting(self) -> bool:
        try:
            return bool(await self._topology.depth(self.intake.queue))
        except GatewayError:
            return False
