"""Waiting in RabbitMQ: one queue per delay, each with a TTL, shared by a project's routes.

Delays come from a geometric series, fine enough to keep jitter. An envelope carries its due time,
so a wait that no queue matches takes the longest one that fits, and then hops again.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable

from gateway.model.retry import RetryPolicy, backoff

_STEPS_PER_DOUBLING = 8
_SHORTEST, _LONGEST = -48, 130  # steps: 16 ms, and about 22 hours
# For Retry-After and for messages held back: each doubling from 125 ms to 17 minutes.
_COARSE = range(-24, 81, _STEPS_PER_DOUBLING)
# Timers and clocks are not exact: this close to its due time, a message is due.
DUE_WITHIN = 0.002


def _milliseconds(step: int) -> int:
    return math.ceil(1000 * 2 ** (step / _STEPS_PER_DOUBLING))


def _step(seconds: float) -> int:
    step = math.ceil(math.log2(max(seconds, 0.001)) * _STEPS_PER_DOUBLING)
    return min(max(step, _SHORTEST), _LONGEST)


def tiers_for(policies: Iterable[RetryPolicy]) -> list[int]:
    """The delays, in milliseconds, that these policies need queues for."""
    steps = set(_COARSE)
    for policy in policies:
        for attempts in range(1, min(policy.max_attempts, 1000)):
            delay = backoff(policy, attempts)
            steps.update(range(_step(delay), _step(delay * (1 + policy.jitter)) + 1))
    return sorted(map(_milliseconds, steps))


def choose_tier(tiers: list[int], wait: float) -> int:
    wanted = wait * 1000
    above = bisect_left(tiers, wanted)
    if above == 0 or (above < len(tiers) and tiers[above] <= wanted * 1.1 + 30):
        return tiers[above]
    return tiers[above - 1]
