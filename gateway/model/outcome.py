"""How one try at a message ended, and the call that stands between the steps and the target."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from functools import cache
from typing import Any, Protocol

import msgspec

from gateway.model.envelope import Envelope
from gateway.model.failures import Failure


class Result(StrEnum):
    DELIVERED = "delivered"
    FILTERED = "filtered"
    DUPLICATE = "duplicate"
    FAILED = "failed"
    HELD = "held"  # not tried, or a probe that had no effect: it spends nothing, and comes again


class Outcome(msgspec.Struct, frozen=True):
    result: Result
    failure: Failure | None = None  # why it failed; on a held probe, what the probe met
    delay: float = 0.0  # held: seconds until it is worth trying again
    degraded: bool = False  # delivered with a stale or default lookup
    status: int | None = None  # delivered over HTTP: the answer's, for a trace


DELIVERED = Outcome(Result.DELIVERED)
FILTERED = Outcome(Result.FILTERED)
DUPLICATE = Outcome(Result.DUPLICATE)


@cache
def delivered_with(status: int) -> Outcome:
    return Outcome(Result.DELIVERED, status=status)


def failed(failure: Failure) -> Outcome:
    return Outcome(Result.FAILED, failure)


def held(delay: float = 0.0, failure: Failure | None = None) -> Outcome:
    return Outcome(Result.HELD, failure, delay)


class Call(Protocol):
    """A message that has passed its steps. Nothing has reached the target yet."""

    envelope: Envelope
    branch: int  # its index in the route's `to`
    destination: str
    repeat_safe: bool  # for this message: `idempotent: true`, or `by_key` with a key that survives a crash
    dedupe_key: str | None
    verify_after: float | None  # the target names a `verify` lookup, to be asked this long after the doubt

    async def send(self, transaction: Any = None) -> Outcome:
        """Check the expiry, call the target, and classify the answer. Never raises.

        A failure is final in its category: where a repeat is not safe and the call may have had
        an effect, it is `unknown_outcome`. A `postgres` target writes on `transaction`, an asyncpg
        connection, when it is given one.
        """

    async def verify(self) -> bool | None:
        """Whether the target already has this message; None if it cannot tell."""

    async def send_reply(self) -> Outcome:
        """Publish the envelope's `pending_reply`, and make no call."""

    def preview(self) -> list[dict[str, Any]]:
        """What `send` would send, one entry a request; credentials are left out."""


# Breakers, pacing and dedupe each wrap the one inside them; the innermost is `send` below.
Through = Callable[[Call], Awaitable[Outcome]]


def send(call: Call) -> Awaitable[Outcome]:
    return call.send()
