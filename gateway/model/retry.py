"""What becomes of a message that failed: another try after a delay, or the parking store."""

from email.utils import parsedate_to_datetime
from typing import Protocol

import msgspec

from gateway.model.envelope import Envelope, Reason
from gateway.model.failures import Failure

# A target that asks for more than this is more likely wrong than right.
MAX_RETRY_AFTER = 3600.0


class RetryPolicy(Protocol):
    @property
    def max_attempts(self) -> int: ...
    @property
    def initial_delay(self) -> float: ...
    @property
    def multiplier(self) -> float: ...
    @property
    def max_delay(self) -> float: ...
    @property
    def jitter(self) -> float: ...


class Retry(msgspec.Struct, frozen=True):
    delay: float


class Park(msgspec.Struct, frozen=True):
    reason: Reason


def backoff(policy: RetryPolicy, attempts: int) -> float:
    """The delay after that many attempts, before jitter."""
    try:
        return min(policy.initial_delay * policy.multiplier ** (attempts - 1), policy.max_delay)
    except OverflowError:
        return policy.max_delay


def decide(policy: RetryPolicy, failure: Failure, attempts: int, chance: float) -> Retry | Park:
    """`attempts` includes the one that just failed; `chance` is a random number from 0 to 1."""
    if not failure.transient:
        return Park("permanent")
    if attempts >= policy.max_attempts:
        return Park("exhausted")
    delay = backoff(policy, attempts) * (1 + policy.jitter * chance)
    return Retry(max(delay, min(failure.retry_after or 0.0, MAX_RETRY_AFTER)))


def charge(
    policy: RetryPolicy, envelope: Envelope, failure: Failure, now: float, chance: float
) -> Retry | Park:
    """Spend an attempt on the failure, and mark the envelope as due or as to be parked."""
    action = decide(policy, failure, envelope.attempts + 1, chance)
    if isinstance(action, Retry):
        envelope.record(failure, now, action.delay)
        envelope.due_at = now + action.delay
    else:
        condemn(envelope, failure, now, action.reason)
    return action


def condemn(envelope: Envelope, failure: Failure, now: float, reason: Reason = "permanent") -> None:
    envelope.record(failure, now)
    envelope.failure = failure
    envelope.reason = reason


def parse_retry_after(value: str | None, now: float) -> float | None:
    """Seconds to wait, capped; None for junk."""
    if not value:
        return None
    try:
        wait = float(value)
    except ValueError:
        try:
            wait = parsedate_to_datetime(value.replace("-0000", "+0000")).timestamp() - now
        except (ValueError, OverflowError):
            return None
    return min(wait, MAX_RETRY_AFTER) if wait >= 0 else None
