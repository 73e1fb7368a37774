"""One channel in confirm mode: it frames each publish, and gives it its own confirm."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from typing import Any

import aiormq
import msgspec
from pamqp.commands import Basic
from pamqp.frame import marshal

from gateway.amqp.adapter import content_frames
from gateway.amqp.channel import Channel
from gateway.amqp.connection import LOST, Connection, Refused, as_refusal
from gateway.model.failures import Category, Failure, Stage
from gateway.model.properties import ROUTING_HEADERS, read_headers, read_properties
from gateway.model.publishing import BROKER_AWAY

Confirm = asyncio.Future[Failure | None]

_CONFIRM_TIMEOUT = 30.0
_SWEEP = 5.0
_HEADER_FRAME_OVERHEAD = 20


class Outgoing(msgspec.Struct):
    exchange: str
    routing_key: str
    raw_properties: bytes
    body: bytes
    confirm: Confirm
    suspect: bool = False  # it was on a channel that the broker closed

    def settle(self, failure: Failure | None) -> None:
        if not self.confirm.done():
            self.confirm.set_result(failure)

    def same_as(self, other: "_Returned") -> bool:
        return (self.exchange, self.routing_key, self.body) == other[:3] and (
            self.raw_properties == other[3] or _meaning(self.raw_properties) == _meaning(other[3])
        )


_Returned = tuple[str, str, bytes, bytes]


def _meaning(raw_properties: bytes) -> tuple[dict[str, Any], str]:
    """The broker may encode a returned message's properties anew."""
    headers = read_headers(raw_properties)
    return read_properties(raw_properties), repr(
        sorted((k, headers[k]) for k in headers.keys() - ROUTING_HEADERS)
    )


def _failure(category: Category, code: str, error: str, detail: str = "") -> Failure:
    return Failure(category, Stage.DELIVER, code, error, detail)


def broker_away(why: str = LOST) -> Failure:
    return _failure(Category.UNAVAILABLE, BROKER_AWAY, why)


def refusal(refused: Refused) -> Failure:
    if refused.missing:
        return _failure(Category.CONFIGURATION, "no_exchange", "the exchange does not exist", str(refused))
    if refused.forbidden:
        return _failure(Category.AUTH, "access_refused", "RabbitMQ does not allow this publish", str(refused))
    return _failure(Category.REJECTED, "refused", "RabbitMQ refused the message", str(refused))


@lru_cache(maxsize=1024)
def _publish_frame(channel: int, exchange: str, routing_key: str) -> bytes:
    return marshal(Basic.Publish(exchange=exchange, routing_key=routing_key, mandatory=True), channel)


class Confirming(Channel):
    def __init__(
        self,
        connection: Connection,
        channel: aiormq.abc.AbstractChannel,
        refused: Callable[[Refused, list[Outgoing]], None],
        linger: float = 0.0,
    ) -> None:
        """`refused` is given the unconfirmed messages when the broker closes the channel over one of them."""
        super().__init__(channel, linger)
        self._connection = connection
        self._refused = refused
        self._frame_size = self.methods.max_content_size
        self._tag = 0
        self._pending: dict[int, Outgoing] = {}
        self._returned: list[_Returned] = []
        self._sweeping: asyncio.TimerHandle | None = None
        self._tags_by_age: list[int] = []

    def send(self, message: Outgoing) -> None:
        raw_properties, number, size = message.raw_properties, self.methods.number, self._frame_size
        if len(raw_properties) + _HEADER_FRAME_OVERHEAD > size + 8:
            # The broker would close the whole connection.
            message.settle(_failure(Category.REJECTED, "headers_too_large", "the headers do not fit a frame"))
            return
        try:
            method = _publish_frame(number, message.exchange, message.routing_key)
        except ValueError:
            message.settle(
                _failure(Category.REJECTED, "name_too_long", "the exchange or routing key is too long")
            )
            return
        self.write(method, *content_frames(number, raw_properties, message.body, size))
        self._tag += 1
        self._pending[self._tag] = message
        if self._sweeping is None:
            self._sweeping = self.loop.call_later(_SWEEP, self._sweep)

    def on_message(self, method: Any, raw_properties: bytes, body: bytes) -> None:
        self._returned.append((method.exchange, method.routing_key, body, raw_properties))

    def on_confirm(self, method: Basic.Ack | Basic.Nack) -> None:
        last = method.delivery_tag
        nack = None
        if isinstance(method, Basic.Nack):
            nack = _failure(
                Category.UNAVAILABLE, "nack", "RabbitMQ did not take the message; is the queue full?"
            )
        for tag in list(takewhile(last.__ge__, self._pending)) if method.multiple else [last]:
            if (message := self._pending.pop(tag, None)) is not None:
                message.settle((self._returned and self._unroutable(message)) or nack)

    def _unroutable(self, message: Outgoing) -> Failure | None:
        """A return comes just ahead of its confirm, and only its content says whose it is."""
        for position, returned in enumerate(self._returned):
            if message.same_as(returned):
                del self._returned[position]
                detail = f"exchange {message.exchange!r}, routing key {message.routing_key!r}"
                return _failure(
                    Category.CONFIGURATION, "unroutable", "no queue takes this routing key", detail
                )
        return None

    def _sweep(self) -> None:
        """One timer stands in for a deadline on each message. Under an alarm the clock stands still."""
        if self._connection.blocked:
            self._tags_by_age.clear()
        self._tags_by_age.append(self._tag)
        if len(self._tags_by_age) > _CONFIRM_TIMEOUT / _SWEEP:
            for tag in list(takewhile(self._tags_by_age.pop(0).__ge__, self._pending)):
                self._pending.pop(tag).settle(
                    _failure(Category.TIMEOUT, "no_confirm", "RabbitMQ did not confirm")
                )
        self._sweeping = self.loop.call_later(_SWEEP, self._sweep) if self._pending else None
        if not self._pending:
            self._tags_by_age.clear()
            self._returned.clear()

    def on_close(self, error: BaseException | None) -> None:
        if self._sweeping is not None:
            self._sweeping.cancel()
        unconfirmed = list(self._pending.values())
        self._pending.clear()
        if refused := as_refusal(error):
            self._refused(refused, unconfirmed)
        else:
            for message in unconfirmed:
                message.settle(broker_away())
