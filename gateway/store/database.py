"""Connections to the store.

All work is a transaction with a deadline, and sets nothing that outlasts it, so PgBouncer may
stand in between. A connection in any doubt is dropped rather than fixed: that takes no round
trip, so neither a release nor a close can hang on a silent socket. (asyncpg's pool waits for both.)
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeAlias
from urllib.parse import parse_qs, urlsplit

import asyncpg

from gateway.util.database_tls import implied_sslmode
from gateway.util.errors import InvalidInput, StoreUnreachable

Connection: TypeAlias = asyncpg.Connection
Row: TypeAlias = asyncpg.Record

TIMEOUT = 10.0
_CONNECT_TIMEOUT = 5.0
_MAX_IDLE = 60.0  # firewalls forget idle connections without a word

# SQLSTATE prefixes that are no fault of one statement or row: connection, read-only, idle timeouts,
# login, no such database, no permission, resources, lock timeout, shutdown or cancel, system error.
_TROUBLE = ("08", "25006", "25P03", "25P04", "28", "3D", "42501", "53", "55P03", "57", "58")
_NOT_MIGRATED = ("3F000", "42P01")

_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = {0}; SET LOCAL idle_in_transaction_session_timeout = {0}; SET LOCAL jit = off;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""


class NotMigrated(StoreUnreachable):
    """The server answers, but our tables are not there."""


def _address(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = None
    # With an unescaped / ? or # in the password, what looks like the host would be the password's start.
    if not parts or parts.scheme not in ("postgres", "postgresql") or "@" in parts.path + parts.fragment:
        raise InvalidInput(
            "GATEWAY_DATABASE_URL must look like postgresql://user:password@host:5432/database, "
            "with special characters in the password percent-encoded"
        )
    if "@" in parts.query.partition("=")[0]:
        raise InvalidInput("GATEWAY_DATABASE_URL: percent-encode the special characters in the password")
    query = parse_qs(parts.query)
    host = parts.netloc.rpartition("@")[2] or query.get("host", ["localhost"])[0]
    return host if ":" in host.rpartition("]")[2] else f"{host}:{query.get('port', ['5432'])[0]}"


class Database:
    """In SQL given to any method here, `{schema}` stands for the quoted schema."""

    def __init__(self, url: str, namespace: str, *, size: int = 8, timeout: float = TIMEOUT) -> None:
        self.url = url
        self.namespace = namespace
        self.schema = '"' + namespace.replace('"', '""') + '"'
        self.address = _address(url)
        self.timeout = timeout
        self._slots = asyncio.Semaphore(size)
        self._idle: list[tuple[Connection, float]] = []
        self._closed = False

    def sql(self, text: str) -> str:
        """For statements that are run on a transaction's connection."""
        return text.replace("{schema}", self.schema)

    @asynccontextmanager
    async def transaction(self, timeout: float | None = None) -> AsyncIterator[Connection]:
        """Commits durably when the block ends. The deadline covers it all, from the wait for a connection.

        After StoreUnreachable the commit may or may not have happened.
        """
        timeout = timeout or self.timeout
        try:
            async with asyncio.timeout(timeout), self._slots:
                connection = await self._begin(timeout)
                clean = False
                try:
                    try:
                        yield connection
                    except Exception as error:
                        if connection.is_closed() and isinstance(error, asyncpg.InterfaceError):
                            raise ConnectionResetError("the connection was closed") from None
                        if not connection.is_closed() and not isinstance(error, OSError):
                            await connection.execute("ROLLBACK")
                            clean = True
                        raise
                    if connection.is_closed():
                        raise ConnectionResetError("the connection was closed")
                    if await connection.execute("COMMIT") != "COMMIT":
                        raise RuntimeError("a statement failed unnoticed, so the transaction was rolled back")
                    clean = True
                finally:
                    self._release(connection, clean)
        except OSError as error:
            raise self._unreachable(error) from None
        except asyncpg.InternalClientError:
            # What the driver makes of a server that said goodbye between two statements.
            raise self._unreachable(ConnectionResetError("the connection was closed")) from None
        except asyncpg.PostgresError as error:
            if error.sqlstate in _NOT_MIGRATED:
                raise NotMigrated(
                    f"PostgreSQL at {self.address} lacks the tables of the namespace `{self.namespace}`: "
                    "run `gateway migrate`"
                ) from None
            if (error.sqlstate or "").startswith(_TROUBLE):
                # After a failover they lead to the old primary.
                self._drop_idle()
                raise self._unreachable(error) from None
            raise

    async def execute(self, sql: str, *args: Any, timeout: float | None = None) -> int:
        """Gives the number of rows that the statement changed."""
        async with self.transaction(timeout) as connection:
            count = (await connection.execute(self.sql(sql), *args)).rpartition(" ")[2]
        return int(count) if count.isdigit() else 0

    async def fetch(self, sql: str, *args: Any, timeout: float | None = None) -> list[Row]:
        async with self.transaction(timeout) as connection:
            rows: list[Row] = await connection.fetch(self.sql(sql), *args)
        return rows

    async def fetchrow(self, sql: str, *args: Any, timeout: float | None = None) -> Row | None:
        rows = await self.fetch(sql, *args, timeout=timeout)
        return rows[0] if rows else None

    async def fetchval(self, sql: str, *args: Any, timeout: float | None = None) -> Any:
        row = await self.fetchrow(sql, *args, timeout=timeout)
        return None if row is None else row[0]

    async def check_writable(self) -> None:
        """Raises StoreUnreachable unless a write commits."""
        await self.execute("UPDATE {schema}.identity SET id = id")

    async def connect(self) -> Connection:
        """A connection outside the pool, as for LISTEN. The caller ends it with `terminate()`."""
        try:
            return await asyncpg.connect(
                self.url,
                timeout=min(_CONNECT_TIMEOUT, self.timeout),
                ssl=implied_sslmode(self.url),
                statement_cache_size=0,
                server_settings={"application_name": "gateway"},
            )
        except OSError as error:  # ahead of ValueError, which an untrusted certificate is too
            raise self._unreachable(error) from None
        except ValueError as error:
            # The driver's text may quote the URL.
            fault = "has a port or an option that is not valid"
            if "root certificate" in str(error):
                fault = "asks to verify the server: add sslrootcert=PATH, the file of its CA"
            raise InvalidInput(f"GATEWAY_DATABASE_URL {fault}") from None
        except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            raise self._unreachable(error) from None

    async def close(self) -> None:
        """Never waits. A transaction under way may finish."""
        self._closed = True
        self._drop_idle()

    async def _begin(self, timeout: float) -> Connection:
        while True:
            if self._idle and time.monotonic() - self._idle[-1][1] > _MAX_IDLE:
                self._drop_idle()
            reused = bool(self._idle)
            connection = self._idle.pop()[0] if reused else await self.connect()
            try:
                await connection.execute(_BEGIN.format(int(timeout * 1000)))
            except BaseException as error:
                connection.terminate()
                self._drop_idle()
                if not isinstance(error, Exception):
                    raise
                # An idle connection may have died with a server that is back by now.
                if not reused:
                    raise self._unreachable(error) from None
            else:
                return connection

    def _release(self, connection: Connection, clean: bool) -> None:
        if clean and not self._closed:
            self._idle.append((connection, time.monotonic()))
        else:
            connection.terminate()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].terminate()

    def _unreachable(self, error: Exception) -> StoreUnreachable:
        if isinstance(error, TimeoutError):
            why = "no answer in time"
        elif isinstance(error, ConnectionError) and error.errno:
            why = os.strerror(error.errno).lower()
        else:
            why = str(error).partition("\n")[0] or type(error).__name__
        return StoreUnreachable(f"PostgreSQL at {self.address} is unreachable: {why}")
