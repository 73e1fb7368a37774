"""Declares a project's queues: at the start, after each outage, and when one is found missing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from gateway.amqp import Broker
from gateway.amqp.delays import tiers_for
from gateway.amqp.queue_warnings import queue_warnings
from gateway.config import Project
from gateway.config.models.route import Route
from gateway.util.errors import BrokerUnreachable

log = structlog.get_logger()


class Declarations:
    def __init__(self, broker: Broker, project: Project) -> None:
        self.tiers = tiers_for(route.retry for route in project.routes.values())
        self._broker = broker
        self._one_at_a_time = asyncio.Lock()
        self._arguments: dict[
            str, dict[str, Any]
        ] = {}  # of the source queues; empty where the broker does not let us see
        self._declared_at: dict[str, float] = {}

    async def declare_shared(self) -> None:
        await self._declare("", partial(self._broker.topology.declare_shared, self.tiers), fresh_for=10)

    async def declare_ours(self, route: str) -> None:
        await self.declare_shared()
        await self._declare(route, partial(self._broker.topology.declare_route, route), fresh_for=0)

    async def declare_source(self, route: Route) -> None:
        broker, queue = self._broker, route.from_.queue
        await self.declare_shared()
        await broker.topology.declare_source(queue, route.from_.bindings)
        if queue not in self._arguments:
            arguments = await broker.probes.arguments(queue) or {}
            self._arguments[queue] = arguments
            for warning in queue_warnings(queue, arguments, broker.major_version, broker.names.parking):
                log.warning("source queue could drop messages", route=route.name, **warning._asdict())

    def is_quorum(self, source: str) -> bool:
        return self._arguments.get(source, {}).get("x-queue-type") == "quorum"

    def has_priorities(self, source: str) -> bool:
        """On such a classic queue, a new message may overtake a redelivery."""
        return "x-max-priority" in self._arguments.get(source, {})

    async def fix(self, route: str) -> None:
        """A publish found one of our queues missing."""
        self._declared_at[""] = min(self._declared_at.get("", 0), time.monotonic() - 9)
        await self.declare_ours(route)

    async def _declare(self, what: str, declare: Callable[[], Awaitable[None]], fresh_for: float) -> None:
        """Many ask at once; one declaration begun since they asked serves them all."""
        if problem := self._broker.away:
            raise BrokerUnreachable(problem)
        asked = time.monotonic()
        if self._declared_at.get(what, -1e9) + fresh_for >= asked:
            return
        async with self._one_at_a_time:
            if self._declared_at.get(what, -1e9) + fresh_for < asked:
                await declare()
                self._declared_at[what] = time.monotonic()
