"""Publishing with many confirms in flight, where a message that the broker refuses harms no other.

Some publishes make the broker close the channel (a missing exchange, a body over its limit), and
then nothing is known of the others on it. So the first message to an exchange, and any larger
than all before it, goes alone on a second channel.
"""

import asyncio

from msgspec.structs import replace

from gateway.amqp.confirms import Confirm, Confirming, Outgoing, broker_away, refusal
from gateway.amqp.connection import Connection, Refused
from gateway.util.errors import BrokerUnreachable

_ANY_BROKER_TAKES = 128 * 1024


class Publisher:
    def __init__(self, connection: Connection, linger: float = 0.0) -> None:
        self._connection = connection
        self._linger = linger
        self._shared: Confirming | None = None
        self._alone: Confirming | None = None
        self._proven: dict[str, int] = {}  # exchange: the largest body that it has taken
        self._careful: list[Outgoing] = []
        self._carrying: asyncio.Task[None] | None = None

    def publish(self, exchange: str, routing_key: str, raw_properties: bytes, body: bytes) -> Confirm:
        """See `gateway.model.publishing.Publishes`."""
        confirm: Confirm = asyncio.get_running_loop().create_future()
        message = Outgoing(exchange, routing_key, raw_properties, body, confirm)
        shared = self._shared
        if self._carrying is None and shared and shared.open and len(body) <= self._proven.get(exchange, -1):
            shared.send(message)
        else:
            self._carry([message])
        return confirm

    def _carry(self, messages: list[Outgoing]) -> None:
        self._careful += messages
        if self._carrying is None:
            self._carrying = asyncio.create_task(self._carry_in_order())

    async def _carry_in_order(self) -> None:
        while self._careful:
            messages, self._careful = self._careful, []
            for position, message in enumerate(messages):
                try:
                    await self._carry_one(message)
                except (BrokerUnreachable, Refused) as error:
                    for unsent in messages[position:]:
                        unsent.settle(broker_away(str(error)))
                    break
        self._carrying = None

    async def _carry_one(self, message: Outgoing) -> None:
        if message.confirm.done():
            return
        if not message.suspect and len(message.body) <= self._proven.get(message.exchange, -1):
            if not (self._shared and self._shared.open):
                channel = await self._connection.channel(confirms=True)
                self._shared = Confirming(self._connection, channel, self._sort_out, self._linger)
            self._shared.send(message)
            return
        if not (self._alone and self._alone.open):
            self._alone = Confirming(
                self._connection, await self._connection.channel(confirms=True), self._blame
            )
        attempt = replace(message, confirm=asyncio.get_running_loop().create_future())
        self._alone.send(attempt)
        failure = await attempt.confirm
        if failure is None or failure.code in ("unroutable", "nack"):
            self._proven[message.exchange] = max(len(message.body), _ANY_BROKER_TAKES)
        message.settle(failure)

    def _blame(self, refused: Refused, messages: list[Outgoing]) -> None:
        for message in messages:
            message.settle(refusal(refused))

    def _sort_out(self, _: Refused, messages: list[Outgoing]) -> None:
        """One of these closed the shared channel. Send each again, alone, to find out which."""
        self._proven.clear()
        self._carry([replace(message, suspect=True) for message in messages])

    async def close(self) -> None:
        for channel in (self._shared, self._alone):
            if channel is not None:
                await channel.close()
