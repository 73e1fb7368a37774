"""What follows a call whose outcome is unknown: the `verify` lookup, a repeat, or the parking store."""

import time
from collections.abc import Callable

from gateway.model.envelope import Envelope
from gateway.model.failures import Category, Failure, Stage
from gateway.model.outcome import DELIVERED, Call, Outcome, failed, held

# The codes of verdicts that are reached without a call.
IN_DOUBT = "maybe_sent"
UNVERIFIED = "verify_failed"
ABSENT = "verified_absent"


def verdict(call: Call, category: Category, code: str, error: str) -> Outcome:
    return failed(Failure(category, Stage.DELIVER, code, error, destination=call.destination))


def in_doubt(call: Call) -> Outcome:
    return verdict(
        call,
        Category.UNKNOWN_OUTCOME,
        IN_DOUBT,
        "an earlier delivery of this message may have reached the target, and a repeat is not safe",
    )


def is_overruled(envelope: Envelope) -> bool:
    """Whether an operator replays it who has been told that it may have had an effect."""
    if not envelope.replaying:
        return False
    told = [attempt.category for attempt in envelope.history]
    return Category.UNKNOWN_OUTCOME in (*told, envelope.failure and envelope.failure.category)


def _unspend(envelope: Envelope) -> None:
    """The call that `verify` was asked about is charged when its verdict is settled: count it once."""
    last = envelope.history[-1] if envelope.history else None
    if last and last.category is Category.UNKNOWN_OUTCOME and last.delay is not None:
        envelope.history.pop()
        envelope.attempts -= 1


class Doubts:
    def __init__(self, max_attempts: int, clock: Callable[[], float] = time.time) -> None:
        self._max_attempts, self._clock = max_attempts, clock

    async def send(self, call: Call) -> Outcome:
        """Marks an unknown outcome on the envelope, and sends it round again if `verify` can tell."""
        outcome = await call.send()
        failure = outcome.failure
        if failure is None or failure.category is not Category.UNKNOWN_OUTCOME:
            return outcome
        envelope = call.envelope
        envelope.maybe_sent = True
        if call.verify_after is None or envelope.replaying:
            return outcome
        now = self._clock()
        envelope.record(failure, now, call.verify_after)
        envelope.verify_at = now + call.verify_after
        return held(call.verify_after, failure)

    async def resolve(self, call: Call) -> Outcome:
        """An earlier call may have had an effect. Clears `maybe_sent` if it is known not to, or overruled."""
        envelope = call.envelope
        overruled = is_overruled(envelope)
        if call.verify_after is None:
            if not overruled:
                return in_doubt(call)
        else:
            now = self._clock()
            # After a crash too: the target may still be at work on the call.
            envelope.verify_at = envelope.verify_at or now + call.verify_after
            if now < envelope.verify_at and not overruled:
                return held(envelope.verify_at - now)
            there = await call.verify()
            if there:
                return DELIVERED
            if there is None and not overruled:
                _unspend(envelope)
                error = "the call may have had an effect, and the `verify` lookup could not tell"
                return verdict(call, Category.UNKNOWN_OUTCOME, UNVERIFIED, error)
        envelope.maybe_sent, envelope.verify_at = False, 0.0
        spent = envelope.attempts >= self._max_attempts and not envelope.replaying
        if spent and envelope.pending_reply is None:
            _unspend(envelope)
            error = "the last call's outcome was unknown, and the `verify` lookup found that it had no effect"
            return verdict(call, Category.TIMEOUT, ABSENT, error)
        return await self.send(call)
