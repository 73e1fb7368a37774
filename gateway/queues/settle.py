"""Puts a message somewhere durable, and only then acknowledges it. No other module acknowledges."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from gateway.amqp import Broker, Delivery, Refused
from gateway.amqp.delays import DUE_WITHIN, choose_tier
from gateway.engine.controls import Controls
from gateway.model.envelope import Envelope, pack
from gateway.model.failures import Failure
from gateway.model.properties import write_properties
from gateway.model.publishing import BROKER_AWAY
from gateway.queues.consumer import Consumer
from gateway.queues.declarations import Declarations
from gateway.store import ParkingWriter
from gateway.util.errors import BrokerUnreachable, StoreUnreachable
from gateway.util.tasks import spawn

log = structlog.get_logger()

_ENVELOPE = write_properties({"content_type": "application/vnd.gateway.envelope"})
_LONGEST_BACKOFF = 5.0
# These messages are about to wait anyway, and the broker takes them far more cheaply in groups.
_LINGER = 0.02

Then = Callable[[Envelope], None] | None


class Receipt:
    """A message in hand, and the delivery to acknowledge for it."""

    __slots__ = ("delivery", "envelope", "intake", "received_at")

    def __init__(self, intake: Consumer, delivery: Delivery, envelope: Envelope, received_at: float) -> None:
        self.intake = intake
        self.delivery = delivery
        self.envelope = envelope
        self.received_at = received_at

    @property
    def void(self) -> bool:
        """Its channel has closed, so the broker delivers it again, whatever we do."""
        return not self.delivery.channel.open


def finish(receipt: Receipt) -> None:
    """For a message that has reached its end, or that is safe elsewhere, or whose receipt is void."""
    receipt.intake.release(receipt.delivery)


async def park_fetched(parking: ParkingWriter, group: list[tuple[Delivery, Envelope]]) -> None:
    """For emptying a queue outside any route. If it raises, nothing of the group is acknowledged."""
    await asyncio.gather(*(parking.park(envelope) for _, envelope in group))
    for delivery, _ in group:
        delivery.channel.ack(delivery)


class Settler:
    """Each method returns at once, calls `then` when the message is durable, and does not give up."""

    def __init__(
        self, broker: Broker, layout: Declarations, parking: ParkingWriter, controls: Controls
    ) -> None:
        self._names = broker.names
        self._publisher = broker.publisher("", _LINGER)
        self._layout = layout
        self._parking = parking
        self._controls = controls

    def postpone(self, receipt: Receipt, then: Then = None) -> None:
        """Back to the route's retry queue, at the envelope's due time."""
        self._move(receipt, self._to_retry, then)

    def isolate(self, receipt: Receipt, then: Then = None) -> None:
        self._move(receipt, self._to_suspects, then)

    def park(self, receipt: Receipt, then: Then = None) -> None:
        """Into the store or, while that takes no writes, the parking queue."""
        if self._controls.store_problem:
            self._move(receipt, self._to_parking_queue, then)
        elif receipt.void:
            finish(receipt)
        else:
            self._parking.park(receipt.envelope).add_done_callback(partial(self._stored, receipt, then))

    def store(self, receipt: Receipt, then: Then = None) -> None:
        """For the parking queue's own messages. One that the store does not take goes to the queue's end."""
        stored = partial(self._stored, receipt, then, pause=1.0)
        self._parking.park(receipt.envelope).add_done_callback(stored)

    def _stored(self, receipt: Receipt, then: Then, write: "asyncio.Future[Any]", pause: float = 0) -> None:
        error = asyncio.CancelledError() if write.cancelled() else write.exception()
        if error is None:
            self._durable(receipt, then)
            return
        if isinstance(error, StoreUnreachable):
            self._controls.store_failed(error)
        else:
            log.error("the store refuses a message", route=receipt.envelope.route, exc_info=error)
        # If the write did commit after all, the store knows this copy by the envelope's id.
        write.get_loop().call_later(pause, self._move, receipt, self._to_parking_queue, then)

    def _to_retry(self, envelope: Envelope) -> "asyncio.Future[Failure | None]":
        wait = envelope.due_at - time.time()
        if wait <= DUE_WITHIN:
            return self._publish("", self._names.retry(envelope.route), envelope)
        return self._publish(
            self._names.delay(choose_tier(self._layout.tiers, wait)), envelope.route, envelope
        )

    def _to_suspects(self, envelope: Envelope) -> "asyncio.Future[Failure | None]":
        return self._publish("", self._names.suspect(envelope.route), envelope)

    def _to_parking_queue(self, envelope: Envelope) -> "asyncio.Future[Failure | None]":
        return self._publish("", self._names.parking, envelope)

    def _publish(self, exchange: str, key: str, envelope: Envelope) -> "asyncio.Future[Failure | None]":
        return self._publisher.publish(exchange, key, _ENVELOPE, pack(envelope))

    def _move(
        self, receipt: Receipt, send: Callable[[Envelope], "asyncio.Future[Failure | None]"], then: Then
    ) -> None:
        def sent(verdict: "asyncio.Future[Failure | None]") -> None:
            if (failure := verdict.result()) is None:
                self._durable(receipt, then)
            else:
                spawn(self._insist(receipt, send, failure, then))

        if receipt.void:
            finish(receipt)
        else:
            send(receipt.envelope).add_done_callback(sent)

    async def _insist(
        self,
        receipt: Receipt,
        send: Callable[[Envelope], Awaitable[Failure | None]],
        failure: Failure | None,
        then: Then,
    ) -> None:
        envelope = receipt.envelope
        backoff = 0.1
        while failure is not None:
            if failure.code != BROKER_AWAY and backoff == 0.1:
                log.warning(
                    "cannot move a message to our own queue",
                    route=envelope.route,
                    message_id=envelope.message_id,
                    error=failure.error,
                )
            await asyncio.sleep(backoff)
            backoff = min(backoff * 2, _LONGEST_BACKOFF)
            if receipt.void:
                finish(receipt)
                return
            if failure.code in ("unroutable", "no_exchange"):
                try:
                    await self._layout.fix(envelope.route)
                except (BrokerUnreachable, Refused):
                    continue
            elif failure.code == "refused":
                # With its context it is over the broker's size limit, so only the store can hold it.
                if envelope.failure is None:
                    envelope.failure, envelope.reason = failure, "permanent"
                if not self._controls.store_problem:
                    self.park(receipt, then)
                    return
                continue
            failure = await send(envelope)
        self._durable(receipt, then)

    def _durable(self, receipt: Receipt, then: Then) -> None:
        finish(receipt)
        if then is not None:
            then(receipt.envelope)
