"""Facts kept in the broker, for a worker that starts while the store is down.

A note is an exchange that nothing is bound to, whose one argument the broker compares on each declare.
"""

from typing import Any

from gateway.amqp.connection import Connection, Refused, ask
from gateway.amqp.names import Names


class Notes:
    def __init__(self, connection: Connection, names: Names) -> None:
        self._connection = connection
        self._name = names.note

    async def claim(self, subject: str, value: str = "set") -> bool:
        """Write the note unless there is one. Gives whether it now has this value."""
        arguments: dict[str, Any] = {"alternate-exchange": self._name(f"{subject}.{value}")}
        try:
            await self._declare(subject, durable=True, internal=True, arguments=arguments)
        except Refused as refused:
            if not refused.mismatch:
                raise
            return False
        return True

    async def exists(self, subject: str) -> bool:
        try:
            await self._declare(subject, passive=True)
        except Refused as refused:
            if not refused.missing:
                raise
            return False
        return True

    async def remove(self, subject: str) -> None:
        async with self._connection.throwaway() as channel:
            await ask(channel.exchange_delete(self._name(subject)))

    async def _declare(self, subject: str, **how: Any) -> None:
        async with self._connection.throwaway() as channel:
            await ask(channel.exchange_declare(self._name(subject), **how))
