"""What a worker hands to the jobs that run beside its routes."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from gateway.amqp import Broker
from gateway.config import Project
from gateway.config.models.route import Route
from gateway.model.condition import WorkerCondition
from gateway.model.envelope import Envelope
from gateway.model.outcome import Outcome
from gateway.store import Database, ParkingWriter


class LiveRoute(Protocol):
    route: Route

    async def attempt(
        self, envelope: Envelope, *, replay: bool = False, ignore_expiry: bool = False
    ) -> Outcome:
        """One try: steps, breaker, pace, dedupe and target, with telemetry. Never raises.

        It neither spends an attempt nor settles anything: the caller does. A replay passes an
        open breaker, and obeys the rate limit.
        """


@dataclass(frozen=True)
class Context:
    """Lives as long as one version of the project: a reload stops the jobs and starts them anew."""

    worker_id: str
    project: Project
    broker: Broker
    database: Database
    parking: ParkingWriter
    routes: Mapping[str, LiveRoute]
    condition: Callable[[], WorkerCondition]
    # Once set, a job finishes and settles what it has begun, and returns.
    stopping: asyncio.Event
