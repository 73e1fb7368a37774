"""One try at a message, and what follows from its outcome. Queues, ordered keys and replays all come here."""

import random
import time
from collections.abc import Callable
from enum import Enum

from gateway.engine.isolation import Isolation
from gateway.engine.journal import Journal
from gateway.engine.stops import MassFailure
from gateway.model.envelope import Envelope
from gateway.model.failures import Failure
from gateway.model.outcome import Outcome, Result, failed
from gateway.model.retry import Retry, charge
from gateway.pipeline import Pipeline
from gateway.queues.consumer import Capacity
from gateway.queues.guard import Guard
from gateway.telemetry import RouteObserver


class Next(Enum):
    END = "end"
    RETRY = "retry"
    WAIT = "wait"  # held back: it spends nothing
    PARK = "park"


class Attempts:
    def __init__(
        self,
        pipeline: Pipeline,
        guard: Guard,
        capacity: Capacity,
        observer: RouteObserver,
        journal: Journal,
        isolation: Isolation,
        pause: Callable[[str], None],
    ) -> None:
        self.route = route = pipeline.route
        self.capacity = capacity
        limit = route.pause_when
        self.mass_failure = MassFailure(limit.parked_ratio, limit.min) if limit else None
        self._pipeline = pipeline
        self._guard = guard.send
        self._observer = observer
        self._journal = journal if route.journal else None
        self.isolation = isolation
        self._pause = pause

    async def attempt(
        self, envelope: Envelope, *, replay: bool = False, ignore_expiry: bool = False
    ) -> Outcome:
        """See `context.LiveRoute`."""
        isolation = self.isolation
        while isolation.over is not None:
            await isolation.over.wait()
        isolation.trying += 1
        envelope.replaying = replay
        token = self._observer.begin(envelope, replay)
        try:
            outcome = await self._pipeline.run(envelope, self._guard, ignore_expiry=ignore_expiry)
        finally:
            envelope.replaying = False
            isolation.trying -= 1
        self._observer.end(token, envelope, outcome)
        return outcome

    async def attempt_alone(self, envelope: Envelope) -> Outcome:
        """For a caller inside `Isolation.alone`."""
        token = self._observer.begin(envelope, False)
        outcome = await self._pipeline.run(envelope, self._guard)
        self._observer.end(token, envelope, outcome)
        return outcome

    def give_verdict(self, envelope: Envelope, failure: Failure) -> Outcome:
        """For a message that fails without a try."""
        self._pipeline.identify(envelope)
        outcome = failed(failure)
        self._observer.end(self._observer.begin(envelope, False), envelope, outcome)
        return outcome

    def decide(self, envelope: Envelope, outcome: Outcome) -> Next:
        """Also notes in the envelope what it has spent, and when it is due."""
        if outcome.result is Result.HELD:
            envelope.due_at = time.time() + outcome.delay
            return Next.WAIT
        then = Next.END
        if outcome.failure is not None:
            action = charge(self.route.retry, envelope, outcome.failure, time.time(), random.random())
            if isinstance(action, Retry):
                return Next.RETRY
            then = Next.PARK
        if self.mass_failure is not None and (reason := self.mass_failure.ended(then is Next.PARK)):
            self._pause(reason)
        return then

    def concluded(self, envelope: Envelope, outcome: Outcome, then: Next) -> None:
        """What was decided is now durable."""
        if envelope.failure is not None:
            self._observer.parked(envelope)
            return
        if then is Next.RETRY:
            self._observer.retrying(envelope)
        elif then is Next.WAIT and outcome.delay:
            self._observer.deferred(envelope)
        if self._journal is not None:
            self._journal.record(envelope, outcome.result.value if then is Next.END else "retrying")
