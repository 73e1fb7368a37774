"""Lets calls go at the route's pace: its `rate_limit`, and slower after a 429 or an outage."""

import asyncio
import time
from collections.abc import Callable

from gateway.engine.call import Call, Send
from gateway.engine.middleware.pace import Pace
from gateway.engine.stops import Stops
from gateway.engine.work import LONGEST_WAIT
from gateway.model.failures import Category
from gateway.model.outcome import Outcome, held

_LOOK_UP_EVERY = 0.1


class RateLimit:
    def __init__(self, stops: Stops, is_refused: Callable[[Call], bool] = lambda call: False) -> None:
        """`is_refused`: an open breaker is about to turn this call back, so it needs no turn."""
        self.pace = Pace()
        self._stops, self._is_refused = stops, is_refused
        self._turn = asyncio.Lock()
        self._calls = 0
        self._counting_since = time.monotonic()
        self._recent_rate = 0.0

    def tick(self, now: float) -> None:
        if now - self._counting_since >= 1:
            self._recent_rate = self._calls / (now - self._counting_since)
            self._calls, self._counting_since = 0, now

    def __call__(self, send: Send) -> Send:
        pace = self.pace

        async def paced(call: Call) -> Outcome:
            if not pace.free and not self._is_refused(call) and not await self.take_turn(call):
                return held()
            self._calls += 1
            outcome = await send(call)
            if outcome.failure is not None and outcome.failure.category is Category.RATE_LIMITED:
                now = time.monotonic()
                rate = max(self._recent_rate, self._calls / max(now - self._counting_since, 0.25))
                pace.throttle(now, outcome.failure.retry_after, rate)
                self._stops.changed()
            return outcome

        return paced

    async def take_turn(self, call: Call) -> bool:
        """False if the route stops, the message is lost to another worker, or the wait is too long."""
        work, give_up = call.work, time.monotonic() + LONGEST_WAIT
        async with self._turn:
            while not self._stops.hold(work) and work.owned() and (now := time.monotonic()) < give_up:
                if not (wait := self.pace.take(now)):
                    return True
                await asyncio.sleep(min(wait, _LOOK_UP_EVERY))
        return False
