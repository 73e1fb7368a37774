"""Every rule against acting twice: `idempotent: false`, `dedupe` and `verify`.

A call claims its `dedupe` key just before it goes out. One that is not safe to repeat, and has
come through a queue or table of ours, claims its envelope's id instead, since it may come twice.
A claim that is neither done nor released is a doubt, which only `verify` or an operator can end.
"""

import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from gateway.config.models.route import Branch, Route
from gateway.core.errors import InvalidInput, StoreUnreachable
from gateway.core.failures import Failure
from gateway.core.outcome import Call, Outcome, Result, Through, held
from gateway.pipeline import doubts
from gateway.runtime.once import keys
from gateway.runtime.once.exactly import SharedDatabase
from gateway.runtime.once.keys import STORE_DELAY, claim_for, maybe_this_one, turned_away
from gateway.runtime.waiting import wait_for_event
from gateway.store import Database
from gateway.store.claims import NEVER, NEW, PURGE_BATCH, Action, Claims, State, purge

if TYPE_CHECKING:
    from gateway.runtime.context import Context

# Over the target's timeout: a call that began just before a renewal was missed still ends inside its lease.
_LEASE_MARGIN = 3.0
_DEFAULT_TIMEOUT = 10.0
_LONG_TRANSACTION = 600.0
_PURGE_EVERY = 30.0
_NO_CALL = frozenset({doubts.IN_DOUBT, keys.OTHER_BODY, doubts.UNVERIFIED, doubts.ABSENT})

# Shared by a store's routes, and by their versions across a reload.
_claims: dict[Database, Claims] = {}
_shared: dict[tuple[Database, str], SharedDatabase] = {}


def needs_store(route: Route) -> bool:
    """Whether the route must stop while the store is down. On others, only single messages wait for it."""
    return route.dedupe is not None


def made_no_call(failure: Failure) -> bool:
    """Such a failure says nothing about the target's health."""
    return failure.code in _NO_CALL


def guard_repeats(route: Route, database: Database) -> Through:
    guarded = _Guard(route, database).send

    def through(call: Call) -> Awaitable[Outcome]:
        if call.dedupe_key is None:
            if call.repeat_safe:
                return call.send()
            envelope = call.envelope
            if not (envelope.id or envelope.maybe_sent) and call.verify_after is None:
                return call.send()
        return guarded(call)

    return through


async def close(database: Database) -> None:
    """Once the routes have drained: record the last deliveries, and drop our connections."""
    if claims := _claims.pop(database, None):
        await claims.flush()
    for key in [key for key in _shared if key[0] is database]:
        await _shared.pop(key).database.close()


async def run(context: "Context") -> None:
    """Purge old keys, a batch at a time."""
    while not context.stopping.is_set():
        more = await purge(context.database) == PURGE_BATCH
        await wait_for_event(context.stopping, 0.05 if more else _PURGE_EVERY)


def _shared_database(database: Database, branch: Branch) -> SharedDatabase | None:
    if branch.postgres is None:
        return None
    key = database, branch.postgres.url.get_secret_value()
    if key not in _shared:
        try:
            _shared[key] = SharedDatabase(*key)
        except InvalidInput:
            return None  # the target reports its own URL
    return _shared[key]


def _claim_knows_more(call: Call) -> bool:
    """A `dedupe` key is claimed before every call, unless it is made of an id that a crash changes."""
    envelope, key = call.envelope, call.dedupe_key
    return not (key is None or envelope.verify_at or (envelope.id_generated and envelope.message_id in key))


class _Guard:
    def __init__(self, route: Route, database: Database) -> None:
        self.route = route
        self.doubts = doubts.Doubts(route.retry.max_attempts)
        self.claims = _claims.setdefault(database, Claims(database))
        self.shared = [_shared_database(database, branch) for branch in route.to]
        self.leases = [
            (getattr(branch.target, "timeout", None) or _DEFAULT_TIMEOUT) + _LEASE_MARGIN
            for branch in route.to
        ]

    async def send(self, call: Call) -> Outcome:
        envelope = call.envelope
        branch = self.route.to[call.branch]
        if envelope.pending_reply is not None and branch.for_each is None:
            return await call.send()
        keyed = call.dedupe_key is not None
        doubt = envelope.maybe_sent and not call.repeat_safe and not _claim_knows_more(call)
        if not keyed and not envelope.id:
            return await (self.doubts.resolve(call) if doubt else self.doubts.send(call))

        shared = self.shared[call.branch]
        if shared and (not doubt or envelope.replaying) and await shared.is_the_store():
            # Each statement has its own timeout, and a `for_each` has any number of them.
            timeout = _LONG_TRANSACTION if branch.for_each else 2 * self.leases[call.branch]
            if (outcome := await shared.send(self.route, call, timeout)) is not None:
                return outcome

        if call.repeat_safe or doubts.is_overruled(envelope):
            take_over_after = 0.0
        else:
            take_over_after = NEVER if call.verify_after is None else call.verify_after
        claim = claim_for(self.route, call, self.leases[call.branch], take_over_after)
        try:
            found = await self.claims.claim(claim)
        except StoreUnreachable:
            return held(STORE_DELAY)

        if found is not NEW:
            if (refusal := turned_away(call, found)) is not None:
                if found.taken:
                    self.claims.settle(
                        claim, Action.DOUBT if found.state is State.LAPSED else Action.RELEASE, found.parts
                    )
                return refusal
            if found.parts and found.same_body:
                envelope.parts_done = sorted({*envelope.parts_done, *found.parts})
            if (found.state is State.LAPSED and not call.repeat_safe) or maybe_this_one(call, found):
                doubt = True
                envelope.verify_at = envelope.verify_at or time.time()

        action = Action.DOUBT  # stands if the call is cancelled
        try:
            envelope.maybe_sent = doubt
            outcome = await (self.doubts.resolve(call) if doubt else self.doubts.send(call))
            if outcome.result is Result.DELIVERED or (
                envelope.pending_reply is not None and not branch.for_each
            ):
                action = Action.DONE
            elif not envelope.maybe_sent:
                action = Action.RELEASE
        finally:
            self.claims.settle(claim, action, envelope.parts_done)
        # A new message's ack need not wait for the record: if a crash loses it, the key is in doubt,
        # just as if the message had come again. A retry or a replay must find its key settled.
        if action is not Action.DONE or envelope.id:
            await self.claims.flush()
        return outcome
