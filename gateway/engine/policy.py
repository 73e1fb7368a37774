"""The recoverability policy: what becomes of a message after a try. Its queue carries that out."""

import msgspec

from gateway.model.envelope import Envelope, Reason
from gateway.model.failures import Failure
from gateway.model.outcome import Outcome, Result
from gateway.model.retry import MAX_RETRY_AFTER, RetryPolicy, backoff


class Ack(msgspec.Struct, frozen=True):
    result: Result


class Retry(msgspec.Struct, frozen=True):
    delay: float


class Hold(msgspec.Struct, frozen=True):
    """It comes again, and has spent no attempt."""

    delay: float


class Park(msgspec.Struct, frozen=True):
    reason: Reason


Action = Ack | Retry | Hold | Park

_ACKS = {result: Ack(result) for result in Result}
_HELD = Result.HELD


def after_failure(policy: RetryPolicy, failure: Failure, attempts: int, chance: float) -> Retry | Park:
    """`attempts` includes the one that just failed; `chance` is a random number from 0 to 1."""
    if not failure.transient:
        return Park("permanent")
    if attempts >= policy.max_attempts:
        return Park("exhausted")
    delay = backoff(policy, attempts) * (1 + policy.jitter * chance)
    return Retry(max(delay, min(failure.retry_after or 0.0, MAX_RETRY_AFTER)))


def decide(policy: RetryPolicy, envelope: Envelope, outcome: Outcome, chance: float, replay: bool) -> Action:
    failure = outcome.failure
    if outcome.result is _HELD:
        return Hold(outcome.delay)
    if failure is None:
        return _ACKS[outcome.result]
    if replay:  # its operator is watching, so it gets one try
        return after_failure(policy, failure, policy.max_attempts, chance)
    if outcome.delay:  # `verify` is asked also after the last attempt
        return Retry(outcome.delay)
    attempts = outcome.attempts or envelope.attempts - envelope.earlier_attempts + 1
    return after_failure(policy, failure, attempts, chance)


def note(envelope: Envelope, outcome: Outcome, action: Retry | Hold | Park, now: float) -> None:
    """Write into the envelope what it has spent, and when it is due."""
    if not isinstance(action, Park):
        envelope.due_at = now + action.delay
    if isinstance(action, Hold) or outcome.failure is None:
        return
    if isinstance(action, Park):
        envelope.condemn(outcome.failure, now, action.reason)
    else:
        envelope.record(outcome.failure, now, action.delay)
    if outcome.attempts:
        envelope.earlier_attempts = envelope.attempts
