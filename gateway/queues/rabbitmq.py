"""Takes a route's deliveries from arrival to settlement, `concurrency` at a time.

A lane is a task that tries waiting messages until there are none. So a busy route makes no task
for each message, an idle one has none at all, and settling never occupies a lane.
"""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

from gateway.amqp import Delivery
from gateway.amqp.delays import DUE_WITHIN
from gateway.engine.isolation import crash_loop
from gateway.model.envelope import Envelope, NotAnEnvelope, unpack
from gateway.model.failures import Failure
from gateway.model.orphans import unreadable
from gateway.model.outcome import Outcome, held
from gateway.queues.attempts import Attempts, Next
from gateway.queues.consumer import Consumer
from gateway.queues.declarations import Declarations
from gateway.queues.guard import LONGEST_WAIT
from gateway.queues.settle import Receipt, Settler, finish
from gateway.telemetry import RouteObserver
from gateway.util.tasks import spawn

# A message that was in hand at this many crashes goes to the suspect queue. There it is tried once
# like any other and once alone; if it comes a third time, it is what kills the worker.
_SUSPECT_AFTER = 3
_ALONE_AFTER, _GUILTY_AFTER = 1, 2


class Lanes:
    def __init__(
        self,
        attempts: Attempts,
        settler: Settler,
        observer: RouteObserver,
        layout: Declarations,
        isolated: Callable[[], None],
    ) -> None:
        # While stopped, what a consumer still brings is handed back. A probe or a batch is fetched.
        self.stopped = True
        self.admit_in_order: Callable[[Receipt], None] | None = None
        self._route = attempts.route.name
        self._attempts = attempts
        self._concurrency = attempts.capacity.concurrency
        self._settler = settler
        self._observer = observer
        self._layout = layout
        self._isolated = isolated
        self._waiting: deque[Receipt] = deque()
        self._lanes = 0
        self._starting = 0  # lanes that have yet to take their first message

    def from_source(self, intake: Consumer, delivery: Delivery) -> None:
        now = time.time()
        envelope = Envelope(
            self._route, now, delivery.body, delivery.raw_properties, delivery.exchange, delivery.routing_key
        )
        receipt = Receipt(intake, delivery, envelope, now)
        self._observer.received(envelope)
        if delivery.redelivered:
            earlier = delivery.earlier_deliveries()
            envelope.deliveries, envelope.maybe_sent = earlier or 1, True
            if self.admit_in_order is None:
                # On any other queue, a count is one that the message brought along, and never rises.
                if earlier is None or not self._layout.is_quorum(intake.queue):
                    self._hand_back(receipt)  # to a queue that counts
                    return
                if earlier >= _SUSPECT_AFTER:
                    self._isolate(receipt)
                    return
        (self.admit_in_order or self._accept)(receipt)

    def from_retry(self, intake: Consumer, delivery: Delivery) -> None:
        if (receipt := self._open(intake, delivery)) is None:
            return
        if receipt.envelope.due_at - receipt.received_at > DUE_WITHIN:
            self._settler.postpone(receipt)
        elif (delivery.earlier_deliveries() or 0) >= _SUSPECT_AFTER:
            self._isolate(receipt)
        else:
            self._accept(receipt)

    async def try_suspect(self, intake: Consumer, delivery: Delivery) -> None:
        """For one that was delivered before, the caller is inside `Isolation.alone`."""
        if (receipt := self._open(intake, delivery)) is None:
            return
        crashes = delivery.earlier_deliveries() or 0
        if crashes >= _GUILTY_AFTER:
            self.reject(receipt, crash_loop())
        elif crashes >= _ALONE_AFTER:
            self._conclude(receipt, await self._attempts.attempt_alone(receipt.envelope))
        else:
            self._conclude(receipt, await self._attempts.attempt(receipt.envelope))

    def reject(self, receipt: Receipt, failure: Failure) -> None:
        self._conclude(receipt, self._attempts.give_verdict(receipt.envelope, failure))

    def hand_back_waiting(self, now: float) -> None:
        """Those that have waited too long for a lane; with an infinite `now`, all."""
        while self._waiting and now - self._waiting[0].received_at > LONGEST_WAIT:
            self._hand_back(self._waiting.popleft())

    def _open(self, intake: Consumer, delivery: Delivery) -> Receipt | None:
        now = time.time()
        try:
            return Receipt(intake, delivery, unpack(delivery.body), now)
        except NotAnEnvelope as error:
            envelope = unreadable(self._route, delivery.raw_properties, delivery.body, str(error), now)
            self._settler.park(Receipt(intake, delivery, envelope, now), self._observer.parked)
            return None

    def _accept(self, receipt: Receipt) -> None:
        if (self.stopped and not receipt.delivery.fetched) or receipt.intake.overflowing:
            self._hand_back(receipt)
            return
        self._waiting.append(receipt)
        if not self._starting:
            self._add_lanes(1)

    def _add_lanes(self, most: int) -> None:
        for _ in range(min(most, self._concurrency - self._lanes)):
            self._lanes += 1
            self._starting += 1
            spawn(self._lane())

    async def _lane(self) -> None:
        waiting, attempt = self._waiting, self._attempts.attempt
        self._starting -= 1
        # A few at a time: where no try has to wait, as when all fail validation, this lane takes them all.
        self._add_lanes(min(len(waiting) - 1 - self._starting, 8))
        try:
            while waiting:
                receipt = waiting.popleft()
                if receipt.delivery.channel.open:
                    self._conclude(receipt, await attempt(receipt.envelope))
                else:
                    finish(receipt)
        finally:
            self._lanes -= 1

    def _conclude(self, receipt: Receipt, outcome: Outcome) -> None:
        attempts, envelope = self._attempts, receipt.envelope
        then = attempts.decide(envelope, outcome)
        if then is _END:
            finish(receipt)
            attempts.concluded(envelope, outcome, then)
        else:
            settle = self._settler.park if then is Next.PARK else self._settler.postpone
            settle(receipt, partial(attempts.concluded, outcome=outcome, then=then))

    def _hand_back(self, receipt: Receipt) -> None:
        self._conclude(receipt, held())

    def _isolate(self, receipt: Receipt) -> None:
        self._settler.isolate(receipt, lambda _: self._isolated())


_END = Next.END
