"""Sends a call under a claim on its key, and settles the claim by how the call ended."""

import time
from collections.abc import Awaitable

from gateway.components.targets.amqp.reply import part_owed_a_reply
from gateway.config.models.route import Route
from gateway.model.outcome import Call, Outcome, Result, held
from gateway.pipeline import doubts
from gateway.queues.once.exactly import SharedDatabase
from gateway.queues.once.keys import STORE_DELAY, claim_for, maybe_this_one, reply_is_lost, turned_away
from gateway.store.claims import NEVER, NEW, Action, Claim, Claims, Found, State, progress
from gateway.util.errors import StoreUnreachable

# Over the target's timeout: a call that began just before a renewal was missed still ends inside its lease.
_LEASE_MARGIN = 3.0
_DEFAULT_TIMEOUT = 10.0
_LONG_TRANSACTION = 600.0


def _claim_knows_more(call: Call) -> bool:
    """A `dedupe` key is claimed before every call, unless it is made of an id that a crash changes."""
    envelope, key = call.envelope, call.dedupe_key
    return not (key is None or envelope.verify_at or (envelope.id_generated and envelope.message_id in key))


def _take_up(call: Call, found: Found) -> bool:
    """Go on from where the key's last holder left off. Gives whether the next call is in doubt."""
    envelope, lost = call.envelope, reply_is_lost(call, found)
    if found.same_body:
        done = found.items_done - {found.reply_owed} if lost else found.items_done
        envelope.parts_done = sorted({*envelope.parts_done, *done})
    doubt = ((lost or found.state is State.LAPSED) and not call.repeat_safe) or maybe_this_one(call, found)
    if doubt:
        envelope.verify_at = envelope.verify_at or time.time()
    return doubt


class Claiming:
    def __init__(self, route: Route, claims: Claims, shared: list[SharedDatabase | None]) -> None:
        self.route = route
        self.doubts = doubts.Doubts(route.retry.max_attempts)
        self.claims = claims
        self.shared = shared  # by branch
        self.leases = [
            (getattr(branch.target, "timeout", None) or _DEFAULT_TIMEOUT) + _LEASE_MARGIN
            for branch in route.to
        ]

    async def send(self, call: Call) -> Outcome:
        envelope = call.envelope
        branch = self.route.to[call.branch]
        if envelope.pending_reply is not None:
            # Only this envelope has the response, so it is published whatever a copy has done meanwhile.
            replied = await call.send_reply()
            if replied.result is not Result.DELIVERED:
                return replied
            if branch.for_each is None:
                return await self._note_replied(call, replied)
        doubt = envelope.maybe_sent and not call.repeat_safe and not _claim_knows_more(call)
        if call.dedupe_key is None and not envelope.id:
            return await self._send(call, doubt)

        shared = self.shared[call.branch]
        if shared and (not doubt or envelope.replaying) and await shared.is_the_store():
            # Each statement has its own timeout, and a `for_each` has any number of them.
            timeout = _LONG_TRANSACTION if branch.for_each else 2 * self.leases[call.branch]
            if (outcome := await shared.send(self.route, call, timeout)) is not None:
                return outcome
        return await self._claim_and_send(call, doubt)

    async def _claim_and_send(self, call: Call, doubt: bool) -> Outcome:
        envelope, branch, claim = call.envelope, self.route.to[call.branch], self._claim(call)
        try:
            found = await self.claims.claim(claim)
        except StoreUnreachable:
            return held(STORE_DELAY)
        if found is not NEW:
            if found.state is State.DONE and reply_is_lost(call, found):
                return await self._note_replied(call, await self._send(call, not call.repeat_safe))
            if (refusal := turned_away(call, found)) is not None:
                if found.taken:
                    self.claims.settle(claim, found.undo, found.parts)
                return refusal
            doubt |= _take_up(call, found)

        action = Action.DOUBT  # stands if the call is cancelled
        try:
            envelope.maybe_sent = doubt
            outcome = await self._send(call, doubt)
            only_reply_left = envelope.pending_reply is not None and not branch.for_each
            if outcome.result is Result.DELIVERED or only_reply_left:
                action = Action.DONE
            elif not envelope.maybe_sent:
                action = Action.RELEASE
        finally:
            owed = None if envelope.pending_reply is None else part_owed_a_reply(envelope) or 0
            self.claims.settle(
                claim, action, progress([] if action is Action.DONE else envelope.parts_done, owed)
            )
        # A new message's ack need not wait for the record: if a crash loses it, the key is in doubt,
        # just as if the message had come again. A retry or a replay must find its key settled.
        if action is not Action.DONE or envelope.id or owed is not None:
            await self.claims.flush()
        return outcome

    def _claim(self, call: Call) -> Claim:
        if call.repeat_safe or doubts.is_overruled(call.envelope):
            take_over_after = 0.0
        else:
            take_over_after = NEVER if call.verify_after is None else call.verify_after
        return claim_for(self.route, call, self.leases[call.branch], take_over_after)

    def _send(self, call: Call, doubt: bool) -> Awaitable[Outcome]:
        return self.doubts.resolve(call) if doubt else self.doubts.send(call)

    async def _note_replied(self, call: Call, outcome: Outcome) -> Outcome:
        if outcome.result is Result.DELIVERED:
            self.claims.settle(self._claim(call), Action.DONE)
            await self.claims.flush()
        return outcome
