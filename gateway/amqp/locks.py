"""Picks one worker without the store: an exclusive queue belongs to one connection, and ends with it.

Whoever has a lock can leave a record for the next one: the only message of a durable queue.
"""

from typing import Any

from pamqp.commands import Basic

from gateway.amqp.connection import Connection, Refused, ask
from gateway.amqp.names import Names

_TIMEOUT = 3.0
_ONLY_THE_LATEST: dict[str, Any] = {"x-queue-type": "classic", "x-max-length": 1}


class Locks:
    def __init__(self, connection: Connection, publishing: Connection, names: Names) -> None:
        self._connection = connection
        self._publishing = publishing
        self._names = names

    async def take(self, subject: str) -> bool:
        """False if another connection has it."""
        try:
            async with self._connection.throwaway() as channel:
                await ask(channel.queue_declare(self._names.note(subject), exclusive=True), _TIMEOUT)
        except Refused as refused:
            if not refused.locked:
                raise
            return False
        return True

    async def give_up(self, subject: str) -> None:
        """The record goes first, so that nobody inherits what is finished."""
        try:
            async with self._connection.throwaway() as channel:
                for queue in (self._record(subject), self._names.note(subject)):
                    await ask(channel.queue_delete(queue), _TIMEOUT)
        except Refused as refused:
            if not refused.locked:  # else it was lost with a connection, and taken since
                raise

    async def leave_record(self, subject: str, record: bytes) -> None:
        queue = self._record(subject)
        async with self._publishing.throwaway(confirms=True) as channel:
            await ask(channel.queue_declare(queue, durable=True, arguments=_ONLY_THE_LATEST), _TIMEOUT)
            persistent = Basic.Properties(delivery_mode=2)
            await ask(channel.basic_publish(record, routing_key=queue, properties=persistent), _TIMEOUT)

    async def read_record(self, subject: str) -> bytes | None:
        """It is not acknowledged, so it stays."""
        try:
            async with self._connection.throwaway() as channel:
                found = await ask(channel.basic_get(self._record(subject)), _TIMEOUT)
        except Refused as refused:
            if not refused.missing:
                raise
            return None
        return found.body or None

    def _record(self, subject: str) -> str:
        return self._names.note(f"{subject}.record")
