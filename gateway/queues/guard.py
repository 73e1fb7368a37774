"""What stands between a route's steps and its target: the pace, then the breaker."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from gateway.config.models.route import Route
from gateway.engine.breaker import Admission, Breaker
from gateway.engine.pace import Pace
from gateway.model.envelope import new_id
from gateway.model.failures import NO_EFFECT, Category, Failure
from gateway.model.outcome import Call, Outcome, Result, Through, held
from gateway.queues.once import made_no_call

log = structlog.get_logger()

# No message waits in hand for longer; it goes back to a queue instead.
LONGEST_WAIT = 45.0
_LOOK_UP_EVERY = 0.1


class Breakers:
    """A worker's breakers. They outlive a reload, as the outage does."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Breaker] = {}

    def of(self, route: Route) -> dict[str, Breaker]:
        if route.breaker is None:
            return {}
        breakers = {}
        for branch in route.to:
            destination = route.destination_of(branch)
            # Only a destination that the routes name is shared: one host may serve many systems.
            key = ("" if branch.destination or route.destination else route.name, destination)
            breaker = self._known.setdefault(key, Breaker(route.breaker.failures, route.breaker.cooldown))
            breaker.failures = min(breaker.failures, route.breaker.failures)
            breaker.cooldown = min(breaker.cooldown, route.breaker.cooldown)
            breakers[destination] = breaker
        return breakers

    def start_over(self) -> None:
        """Before a reload: it may change the settings, and may be the fix, so probe at once."""
        for breaker in self._known.values():
            breaker.failures, breaker.cooldown, breaker.next_probe_at = 2**31, float("inf"), 0.0


class Guard:
    def __init__(
        self,
        route: str,
        breakers: dict[str, Breaker],
        inner: Through,
        probe: Callable[[], Awaitable[Failure | None]] | None,
        changed: Callable[[], None],
    ) -> None:
        """`changed` is called when the route may have a new reason to stop, or one fewer."""
        self.pace = Pace()
        self.breakers = breakers
        self._route = route
        self._inner = inner
        self._probe = probe
        self._changed = changed
        self._turn = asyncio.Lock()
        self._interruptions = 0
        self._were_open: set[str] = set()
        self._calls = 0
        self._counting_since = time.time()
        self._recent_rate = 0.0

    @property
    def all_open(self) -> bool:
        """With branches, one destination's outage stops only its own messages."""
        return bool(self.breakers) and all(breaker.open for breaker in self.breakers.values())

    def interrupt(self) -> None:
        """Calls that wait for their turn now are not made."""
        self._interruptions += 1

    def tick(self, now: float) -> None:
        if now - self._counting_since >= 1:
            self._recent_rate = self._calls / (now - self._counting_since)
            self._calls, self._counting_since = 0, now
        # Another route may have opened or closed a shared breaker, so compare rather than be told.
        are_open = {destination for destination, breaker in self.breakers.items() if breaker.open}
        for destination in are_open - self._were_open:
            cause = self.breakers[destination].cause
            log.warning(
                "breaker opened", route=self._route, destination=destination, error=cause and cause.error
            )
        for destination in self._were_open - are_open:
            log.info("breaker closed", route=self._route, destination=destination)
            self.pace.ramp_up(now)
        self._were_open = are_open

    async def send(self, call: Call) -> Outcome:
        breaker = None if call.envelope.replaying else self.breakers.get(call.destination)
        if not self.pace.free and not (breaker and breaker.open) and not await self._take_turn():
            return held()
        self._calls += 1
        if breaker is None or not breaker.open:
            outcome = await self._inner(call)
            if outcome.result is Result.DELIVERED:
                if breaker is not None:
                    breaker.answered(Admission.PASS)
            else:
                self._learn(breaker, Admission.PASS, call, outcome)
            return outcome
        if breaker.admit(time.time()) is Admission.REFUSE:
            return held(self._until_next_probe(breaker))
        return await self._send_probe(breaker, call)

    async def _send_probe(self, breaker: Breaker, call: Call) -> Outcome:
        outcome = held()
        try:
            if self._probe is not None and (failure := await self._probe()):
                failure.category = Category.UNAVAILABLE  # whatever it met, no message was at stake
                outcome = held(0, failure)
            else:
                outcome = await self._inner(call)
        finally:
            self._learn(breaker, Admission.PROBE, call, outcome)
        if outcome.failure is not None and outcome.failure.category in NO_EFFECT:
            return held(self._until_next_probe(breaker), outcome.failure)
        return outcome

    def _learn(self, breaker: Breaker | None, admission: Admission, call: Call, outcome: Outcome) -> None:
        now, failure, envelope = time.time(), outcome.failure, call.envelope
        if failure is not None and failure.category is Category.RATE_LIMITED:
            rate = max(self._recent_rate, self._calls / max(now - self._counting_since, 0.25))
            self.pace.throttle(now, failure.retry_after, rate)
            self._changed()
        if breaker is None:
            return
        was_open = breaker.open
        if outcome.result is Result.DELIVERED:
            breaker.answered(admission)
        elif failure is None or made_no_call(failure):
            breaker.learnt_nothing(admission)
        else:
            envelope.id = envelope.id or new_id()
            # A call that now waits for `verify` has been recorded already.
            again = envelope.attempts > (outcome.result is Result.HELD)
            breaker.failed(admission, envelope.id, failure, now, again=again)
        if breaker.open != was_open:
            self._changed()

    def _until_next_probe(self, breaker: Breaker) -> float:
        now = time.time()
        wait = max(breaker.next_probe_at - now, 0.1)
        if self.all_open:
            return wait
        # The route goes on for its other branches, so this one's backlog circles through the delay
        # queues. The longer the outage, the more slowly.
        return max(wait, 1.0, min((now - breaker.opened_at) / 10, 60.0))

    async def _take_turn(self) -> bool:
        interruptions = self._interruptions
        give_up = time.time() + LONGEST_WAIT
        async with self._turn:
            while interruptions == self._interruptions and (now := time.time()) < give_up:
                if not (wait := self.pace.take(now)):
                    return True
                await asyncio.sleep(min(wait, _LOOK_UP_EVERY))
        return False
