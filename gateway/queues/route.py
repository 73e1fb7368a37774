"""One running route: its intakes and lanes, and the reasons for which it is stopped.

The reasons are worked out afresh from the facts at each review, so one ending cannot lift another.
"""

import asyncio
import math
import time
from contextlib import suppress
from functools import partial

from gateway.amqp import BLOCKED
from gateway.clients import Clients
from gateway.components.sources import outbox
from gateway.components.targets import default_concurrency, may_act_twice
from gateway.engine.stops import in_maintenance
from gateway.model.condition import BreakerCondition, RouteCondition, State
from gateway.pipeline import Pipeline
from gateway.queues.attempts import Attempts
from gateway.queues.consumer import Capacity, Consumer
from gateway.queues.declarations import Declarations
from gateway.queues.guard import Guard
from gateway.queues.ordered import Ordered
from gateway.queues.rabbitmq import Lanes
from gateway.queues.settle import Settler
from gateway.queues.shared import Shared
from gateway.queues.suspects import Suspects
from gateway.store.pauses import return_allowance, take_allowance
from gateway.util.errors import StoreUnreachable
from gateway.util.tasks import spawn, wait_for_event

# A Retry-After up to this long is sat out with the messages in hand.
_SHORT_HOLD = 5.0
_NOTHING_TO_FETCH_PAUSE = 0.5


class RunningRoute:
    def __init__(
        self, pipeline: Pipeline, shared: Shared, layout: Declarations, settler: Settler, clients: Clients
    ) -> None:
        self.route = route = pipeline.route
        self.running = False  # its predecessor, from before a reload, has ended
        self._shared = shared
        self._ending = asyncio.Event()
        self._started = False
        self._stops: dict[State, str] = {}
        self._trickling: asyncio.Task[None] | None = None
        # On other routes, only single messages wait for the store.
        self._needs_store = route.dedupe is not None or route.ordering is not None

        broker, name = shared.broker, route.name
        observer = shared.telemetry.observer(route)
        probe = route.breaker and route.breaker.probe
        self._guard = Guard(
            name,
            shared.breakers.of(route),
            observer.traced(shared.repeats.of(route)),
            partial(clients.probe, probe, name) if probe else None,
            self.review,
        )
        self._capacity = Capacity(route.concurrency or default_concurrency(route), tight=may_act_twice(route))
        self.attempts = Attempts(
            pipeline,
            self._guard,
            self._capacity,
            observer,
            shared.journal,
            shared.isolation,
            self._pause_itself,
        )
        self._suspects = Suspects(name, broker, layout, shared.isolation)
        self._lanes = Lanes(self.attempts, settler, observer, layout, self._suspects.wake.set)
        self._ordered = Ordered(
            pipeline, self.attempts, self._lanes, shared.worker_id, broker, shared.parking
        )
        self._source = self._ordered.source = Consumer(
            broker,
            route.from_.queue,
            partial(layout.declare_source, route),
            self._lanes.from_source,
            self._ordered.capacity or self._capacity,
            shared.busy,
        )
        self._retry = Consumer(
            broker,
            broker.names.retry(name),
            partial(layout.declare_ours, name),
            self._lanes.from_retry,
            self._capacity,
            shared.busy,
        )
        self._intakes = (self._source, self._retry, self._suspects.intake)

    @property
    def in_hand(self) -> int:
        return sum(intake.in_hand for intake in self._intakes) + self._ordered.in_hand

    @property
    def declared(self) -> bool:
        return all(intake.declared for intake in self._intakes)

    def start(self) -> None:
        self._started = True
        self.review()

    def drain(self) -> None:
        self._ending.set()
        self._guard.interrupt()
        self._suspects.wake.set()
        self.review()
        for intake in self._intakes:
            intake.end()

    async def run(self) -> None:
        """Returns once the route is drained. Cancelled, it leaves what is in hand to be redelivered."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for intake in self._intakes:
                    tasks.create_task(intake.run())
                tasks.create_task(self._suspects.run(self._lanes, self._ending))
                tasks.create_task(self._ordered.run(self._ending))
            while self.in_hand or self._trickling:
                await asyncio.sleep(0.01)
        finally:
            await asyncio.gather(*(intake.close() for intake in self._intakes))
        await self._ordered.close()

    def tick(self, now: float) -> None:
        """Called a few times a second."""
        if self.route.rate_limit:
            shared = self._shared
            workers = max(shared.telemetry.sharing.get(self.route.name, 1), shared.siblings)
            self._guard.pace.limit = self.route.rate_limit / workers
        self._lanes.hand_back_waiting(now)
        self.review()
        self._source.tick()
        self._retry.tick()

    def review(self) -> None:
        now = time.time()
        self._guard.tick(now)
        self._capacity.pace = self._guard.pace.rate(now)
        before, self._stops = self._stops, self._reasons_to_stop(now)
        stops, lanes = self._stops, self._lanes
        if stops.keys() - before.keys():
            self._guard.interrupt()
            lanes.hand_back_waiting(math.inf)
        if State.PAUSED in before and State.PAUSED not in stops and self.attempts.mass_failure:
            self.attempts.mass_failure.forget()
        if lanes.stopped and not stops:
            self._suspects.wake.set()
        lanes.stopped = bool(stops)

        trickle = self._may_trickle(now)
        has_messages = self.route.name in self._shared.controls.ordered_routes
        self._ordered.steer(not stops, trickle, has_messages, State.WAITING_FOR_STORE in stops)
        self._source.want(self._ordered.wants_source if self.route.ordering else not stops)
        self._retry.want(not stops)
        if trickle and self._trickling is None:
            self._trickling = spawn(self._trickle())

    def _reasons_to_stop(self, now: float) -> dict[State, str]:
        route, controls, guard = self.route, self._shared.controls, self._guard
        stops = {}
        if self._ending.is_set():
            stops[State.DRAINING] = "finishing the calls in flight"
        elif not (self._started and self.running):
            stops[State.DISCONNECTED] = controls.not_ready or "starting"
        if pause := controls.pause_of(route.name):
            stops[State.PAUSED] = pause.describe()
        if (window := route.maintenance) and in_maintenance(window.start, window.end, window.tz, now):
            stops[State.MAINTENANCE] = f"maintenance window {window.daily} {window.tz}"
        if self._needs_store and controls.store_problem:
            stops[State.WAITING_FOR_STORE] = controls.store_problem
        if guard.all_open:
            stops[State.BREAKER_OPEN] = "; ".join(
                f"{destination} is failing: {breaker.cause.error}"
                for destination, breaker in guard.breakers.items()
                if breaker.cause
            )
        hold = guard.pace.hold_until - now
        if hold > (0 if State.RATE_LIMITED in self._stops else _SHORT_HOLD):
            stops[State.RATE_LIMITED] = f"the target asked for a pause; {math.ceil(hold)} s are left"
        return stops

    def _may_trickle(self, now: float) -> bool:
        """Whether a stopped route may try single messages: a batch that an operator allows, or a probe."""
        stops = self._stops
        if not stops or stops.keys() - {State.PAUSED, State.BREAKER_OPEN}:
            return False
        pause = self._shared.controls.pause_of(self.route.name)
        if pause and not pause.allowance:
            return False
        return State.BREAKER_OPEN not in stops or any(b.probe_due(now) for b in self._guard.breakers.values())

    async def _trickle(self) -> None:
        try:
            with suppress(StoreUnreachable):
                while self._may_trickle(time.time()):
                    most = 1 if State.BREAKER_OPEN in self._stops else self._capacity.concurrency
                    if not await self._let_through(most):
                        await wait_for_event(self._ending, _NOTHING_TO_FETCH_PAUSE)
                    while self.in_hand and self._stops and not self._ending.is_set():
                        await asyncio.sleep(0.005)
        finally:
            self._trickling = None

    async def _let_through(self, most: int) -> int:
        database, pause = self._shared.database, self._shared.controls.pause_of(self.route.name)
        allowed = await take_allowance(database, pause, most) if pause else most
        fetchers = [self._ordered.fetch, self._retry.fetch]
        if self.route.ordering is None:
            # A probe should be a fresh message; a batch should be the oldest.
            fetchers.insert(2 if pause else 0, self._source.fetch)
        fetched = 0
        for fetch in fetchers:
            while (
                fetched < allowed
                and not self._source.overflowing
                and not self._retry.overflowing
                and await fetch()
            ):
                fetched += 1
        if pause and fetched < allowed:
            await return_allowance(database, pause, allowed - fetched)
        return fetched

    def _pause_itself(self, reason: str) -> None:
        self._shared.controls.pause_automatically(self.route.name, reason)
        self.review()

    def condition(self) -> RouteCondition:
        broker, reasons = self._shared.broker, dict(self._stops)
        if not self._ending.is_set():
            problem = broker.away or self._source.problem or self._retry.problem
            problem = problem or outbox.problems.get(self.route.name)
            if problem and (broker.away or self._started):
                reasons[State.DISCONNECTED] = problem
        if broker.problem == BLOCKED:
            reasons[State.BLOCKED] = BLOCKED
        breakers = [
            BreakerCondition(name, True, breaker.opened_at, breaker.next_probe_at)
            if breaker.open
            else BreakerCondition(name, False)
            for name, breaker in self._guard.breakers.items()
        ]
        state = next((state for state in State if state in reasons), State.CONSUMING)
        has_consumer = self._source.consuming or self._retry.consuming
        return RouteCondition(state, reasons, breakers, self.in_hand, self._capacity.pace, has_consumer)
