"""What becomes of a replayed message: after its try, or after its worker died with it in hand."""

import time
from collections.abc import Mapping

from gateway.components.targets import safe_to_repeat
from gateway.engine.context import LiveRoute
from gateway.model.envelope import Envelope, NotAnEnvelope
from gateway.model.failures import Category, Failure, Stage
from gateway.model.outcome import Outcome
from gateway.model.retry import condemn
from gateway.store.database import Row
from gateway.store.replays import Verdict
from gateway.store.rows import unpack_row

MOST_LAPSES = 3


def after_try(seq: int, envelope: Envelope, outcome: Outcome) -> Verdict:
    if failure := outcome.failure:
        condemn(envelope, failure, time.time(), "exhausted" if failure.transient else "permanent")
        return Verdict(seq, "failed", envelope, "parked again")
    envelope.attempts += 1
    envelope.last_attempt_at = time.time()
    return Verdict(seq, "resolved", envelope, outcome.result)


def after_lapse(row: Row, lapses: int, routes: Mapping[str, LiveRoute]) -> Verdict:
    try:
        envelope = unpack_row(row)
    except NotAnEnvelope:
        return Verdict(row["seq"], "skipped")
    live = routes.get(envelope.route)
    if live is None or not safe_to_repeat(live.route, envelope):
        envelope.maybe_sent = True
        category, error = Category.UNKNOWN_OUTCOME, "a worker stopped while it may have been replaying this"
    elif lapses >= MOST_LAPSES:
        category, error = Category.CRASH_LOOP, "a worker stopped each time that it replayed this"
    else:
        return Verdict(row["seq"], "waiting", lapsed=True)
    condemn(envelope, Failure(category, Stage.DELIVER, "replay_interrupted", error), time.time())
    return Verdict(row["seq"], "failed", envelope, "interrupted", lapsed=True)
