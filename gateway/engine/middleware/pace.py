"""How fast one worker may call a route's target: its rate limit, after a 429, and after an outage."""

import math

# Timers are coarse, so calls that fell due this recently may still be made.
_SLACK = 0.02
# Above this a slowed pace no longer holds anything back, and is dropped.
_FULL_SPEED = 20_000.0
_RAMP_START, _RAMP_DOUBLING = 20.0, 1.0
_FIRST_FLOOR, _FLOOR, _THROTTLED_DOUBLING = 10.0, 0.5, 3.0
# The message that drew the 429 sits out all of its Retry-After; the route asks again sooner.
_MAX_HOLD = 60.0


class Pace:
    def __init__(self) -> None:
        self.limit: float | None = None  # this worker's share of `rate_limit`
        self.hold_until = 0.0
        self._next_at = 0.0
        self._slowed: tuple[float, float, float] | None = None  # a rate, from when, doubling how often
        self._throttled_at = -math.inf

    @property
    def free(self) -> bool:
        return self.limit is None and self._slowed is None

    def rate(self, now: float) -> float | None:
        """Calls a second, or None for no limit."""
        if self._slowed is None:
            return self.limit
        start, since, doubling = self._slowed
        slowed = start * math.pow(2, min(max(now - since, 0) / doubling, 64))
        if slowed > _FULL_SPEED and now >= self.hold_until:
            self._slowed = None
            return self.limit
        return min(slowed, self.limit or slowed)

    def take(self, now: float) -> float:
        """Take a turn and give 0, or give the seconds until one is free."""
        wait = max(self._next_at, self.hold_until) - now
        if wait > 0:
            return wait
        if rate := self.rate(now):
            self._next_at = max(self._next_at, now - _SLACK) + 1 / rate
        return 0.0

    def ramp_up(self, now: float) -> None:
        """The target is back: do not greet it with the whole backlog."""
        self._slowed = (_RAMP_START, now, _RAMP_DOUBLING)

    def throttle(self, now: float, retry_after: float | None, recent_rate: float) -> None:
        """The target answered 429 while we called it at `recent_rate`."""
        self.hold_until = max(self.hold_until, now + min(retry_after or 0.0, _MAX_HOLD))
        # Calls in flight all bring the same news: halve once for them.
        if now - self._throttled_at < 1.0:
            return
        self._throttled_at = now
        # A quiet route has shown no limit yet, so its first 429 leaves it room for a burst.
        floor = _FIRST_FLOOR if self._slowed is None else _FLOOR
        rate = min(self.rate(now) or math.inf, max(recent_rate, 2 * _FIRST_FLOOR))
        self._slowed = (max(rate / 2, floor), max(now, self.hold_until), _THROTTLED_DOUBLING)
