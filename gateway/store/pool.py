"""Connections to a PostgreSQL server: the store, or a database that a route names.

A connection in any doubt is dropped rather than fixed: that takes no round trip, so neither a
release nor a close can hang on a silent socket. (asyncpg's pool waits for both.)
"""

import asyncio
import os
from urllib.parse import parse_qs, urlsplit

import asyncpg

DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_MAX_IDLE = 60.0  # firewalls forget idle connections without a word


class Pool:
    """Raises one of DRIVER_ERRORS, or ValueError for a URL that cannot be used."""

    def __init__(self, url: str, size: int, connect_timeout: float) -> None:
        self._url, self._connect_timeout = url, connect_timeout
        self._slots = asyncio.Semaphore(size)
        self._idle: dict[asyncpg.Connection, asyncio.TimerHandle] = {}
        self._closed = False

    async def connect(self) -> asyncpg.Connection:
        return await asyncpg.connect(
            self._url,
            timeout=self._connect_timeout,
            ssl=_implied_sslmode(self._url),
            statement_cache_size=0,
            server_settings={"application_name": "gateway"},
        )

    async def begin(self, statement: str) -> asyncpg.Connection:
        """A connection that has run `statement`. The caller sets the deadline, and calls `release`."""
        await self._slots.acquire()
        while True:
            connection, reused = None, bool(self._idle)
            try:
                connection = self._take(next(reversed(self._idle))) if reused else await self.connect()
                await connection.execute(statement)
                return connection
            except BaseException as error:
                if connection is not None:
                    connection.terminate()
                    self.drop_idle()
                # An idle connection may have died with a server that is back by now.
                if not (reused and isinstance(error, Exception)):
                    self._slots.release()
                    raise

    def release(self, connection: asyncpg.Connection, clean: bool) -> None:
        self._slots.release()
        if clean and not self._closed:
            self._idle[connection] = asyncio.get_running_loop().call_later(_MAX_IDLE, self._drop, connection)
        else:
            connection.terminate()

    def drop_idle(self) -> None:
        for connection in list(self._idle):
            self._drop(connection)

    def close(self) -> None:
        """A transaction under way may finish."""
        self._closed = True
        self.drop_idle()

    def _take(self, connection: asyncpg.Connection) -> asyncpg.Connection:
        self._idle.pop(connection).cancel()
        return connection

    def _drop(self, connection: asyncpg.Connection) -> None:
        self._take(connection).terminate()


def _implied_sslmode(url: str) -> str | None:
    """Who names a CA wants it checked. Without an `sslmode` the driver would ignore it, and TLS too."""
    options = parse_qs(urlsplit(url).query)
    unsaid = "sslmode" not in options and "PGSSLMODE" not in os.environ
    return "verify-full" if unsaid and "sslrootcert" in options else None
