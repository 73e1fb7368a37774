"""Moves an ordered route's messages from its source queue into its table, in arrival order.

One worker at a time does this, under a lease. Its window never changes: a quorum queue puts what a
dead consumer held behind what was returned before, so order survives a crash during recovery only
if each consumer takes all the returned messages at once.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from gateway.amqp import Broker
from gateway.model.envelope import new_id
from gateway.model.failures import Failed, Failure
from gateway.model.jsontext import showable
from gateway.model.masking import MASK, reads_sensitive
from gateway.pipeline import Pipeline
from gateway.queues.consumer import Consumer
from gateway.queues.ordered.overlap import overlap
from gateway.queues.settle import Receipt, finish
from gateway.store import Lease, LeaseLost
from gateway.store.ordered import Arrival, OrderedQueue, key_digest
from gateway.util.errors import BrokerUnreachable, StoreUnreachable
from gateway.util.tasks import spawn, wait_for_event

WINDOW = 500
LEASE_SECONDS = 6.0
_GROUP_BYTES = 8 * 2**20
_LABEL_LENGTH = 200


class OrderedIntake:
    def __init__(
        self,
        pipeline: Pipeline,
        queue: OrderedQueue,
        lease: Lease,
        broker: Broker,
        source: Callable[[], Consumer],
        reject: Callable[[Receipt, Failure], None],
        stored: Callable[[], None],
    ) -> None:
        self._source = source
        self.lease = lease
        self._pipeline = pipeline
        self._queue = queue
        self._broker = broker
        self._reject = reject
        self._stored = stored
        route = pipeline.route
        assert route.ordering
        read = [path.parts for path in route.ordering.key.paths]
        self._secret_key = reads_sensitive(route.sensitive, read, route.from_.format == "xml")
        self._waiting: deque[tuple[Receipt, Arrival, bytes]] = deque()
        self._writing: asyncio.Task[None] | None = None
        self._last_taken: list[bytes] = []
        self._recovering = False
        self._held = False

    def holds_lease(self) -> bool:
        """When it lapses, what is in hand goes back to the queue, for a worker that can reach the store."""
        was_held, self._held = self._held, self.lease.held
        if was_held and not self._held:
            spawn(self._source().close())
        return self._held

    async def keep_lease(self, ending: asyncio.Event) -> None:
        while not ending.is_set():
            epoch = self.lease.epoch
            try:
                await self.lease.acquire()
            except StoreUnreachable:
                pass  # the lease lapses by itself
            else:
                if epoch is not None and self.lease.epoch != epoch:
                    await self._source().close()
            await wait_for_event(ending, 1.0)

    async def prepare(self) -> None:
        """Before each start: no earlier consumer, ours or another's, may still hold a message."""
        while self._source().in_hand:
            await asyncio.sleep(0.05)
        queue = self._source().queue
        if (load := (await self._broker.topology.inspect([queue]))[queue]) and load.consumers:
            raise BrokerUnreachable(
                f"`{queue}` has another consumer, and an ordered route must be its only one"
            )
        try:
            self._last_taken = await self._queue.last_taken()
        except StoreUnreachable as error:
            raise BrokerUnreachable(str(error)) from None
        self._recovering = True

    def admit(self, receipt: Receipt) -> None:
        envelope = receipt.envelope
        try:
            key = self._pipeline.ordering_key(envelope)
        except Failed as failed:
            self._reject(receipt, failed.failure)
            return
        label = MASK if self._secret_key else showable(key[:_LABEL_LENGTH])
        arrival = Arrival(key_digest(envelope.route, key), label, envelope)
        self._waiting.append((receipt, arrival, envelope.fingerprint()))
        if self._writing is None:
            self._writing = spawn(self._write())

    async def _write(self) -> None:
        try:
            if self._recovering:
                self._recovering = False
                await self._drop_what_is_stored()
            while self._waiting:
                await self._write_group()
        except BaseException:
            # Nothing may overtake what we failed to store, so all goes back to the queue.
            await self._source().close()
            while self._waiting:
                finish(self._waiting.popleft()[0])
            raise
        finally:
            self._writing = None

    async def _drop_what_is_stored(self) -> None:
        seen = 0
        while self._waiting[-1][0].delivery.redelivered and seen != len(self._waiting):
            seen = len(self._waiting)
            await asyncio.sleep(0.1)  # until the whole run of redelivered messages is here
        run = [fingerprint for receipt, _, fingerprint in self._waiting if receipt.delivery.redelivered]
        for _ in range(overlap(self._last_taken, run)):
            finish(self._waiting.popleft()[0])

    async def _write_group(self) -> None:
        group: list[tuple[Receipt, Arrival, bytes]] = []
        size = 0
        while self._waiting and size < _GROUP_BYTES:
            entry = receipt, arrival, fingerprint = self._waiting[0]
            envelope = arrival.envelope
            # Only a copy of something stored can have reached the target.
            envelope.maybe_sent = receipt.delivery.redelivered and fingerprint in self._last_taken
            if receipt.void or (envelope.maybe_sent and not envelope.id_generated):
                finish(receipt)
            else:
                group.append(entry)
                size += len(envelope.body)
            self._waiting.popleft()
        try:
            await self._add(group)
        except LeaseLost:
            await self._source().close()
        except BaseException:
            self._waiting.extendleft(reversed(group))
            raise
        for receipt, _, _ in group:
            finish(receipt)
        self._stored()

    async def _add(self, group: list[tuple[Receipt, Arrival, bytes]]) -> None:
        taken = [*self._last_taken, *(fingerprint for _, _, fingerprint in group)][-WINDOW:]
        name = new_id()
        while group and not group[0][0].void:
            try:
                await self._queue.add(self.lease, name, [arrival for _, arrival, _ in group], taken)
            except LeaseLost:
                raise
            except StoreUnreachable:
                await asyncio.sleep(0.5)
            else:
                self._last_taken = taken
                return
