"""Connections to the store.

All work is a transaction with a deadline, and sets nothing that outlasts it, so PgBouncer may
stand in between.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias
from urllib.parse import parse_qs, urlsplit

import asyncpg

from gateway.store.pool import DRIVER_ERRORS, Pool
from gateway.util.errors import InvalidInput, StoreUnreachable

Connection: TypeAlias = asyncpg.Connection
Row: TypeAlias = asyncpg.Record

TIMEOUT = 10.0
SLOW = 120.0  # the deadline of a query that may have to read much
_CONNECT_TIMEOUT = 5.0

# SQLSTATE prefixes that are no fault of one statement or row: connection, read-only, idle timeouts,
# login, no such database, no permission, resources, lock timeout, shutdown or cancel, system error.
_TROUBLE = ("08", "25006", "25P03", "25P04", "28", "3D", "42501", "53", "55P03", "57", "58")
_NOT_MIGRATED = ("3F000", "42P01", "42703", "42883")  # no such schema, table, column or function

_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = {0}; SET LOCAL idle_in_transaction_session_timeout = {0}; SET LOCAL jit = off;
SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""


class NotMigrated(StoreUnreachable):
    """The server answers, but our tables are not there, or are an earlier version's."""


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
        self._pool = Pool(url, size, min(_CONNECT_TIMEOUT, timeout))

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
            async with asyncio.timeout(timeout):
                connection = await self._connected(self._pool.begin(_BEGIN.format(int(timeout * 1000))))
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
                    self._pool.release(connection, clean)
        except OSError as error:
            raise self._unreachable(error) from None
        except asyncpg.InternalClientError:
            # What the driver makes of a server that said goodbye between two statements.
            raise self._unreachable(ConnectionResetError("the connection was closed")) from None
        except asyncpg.PostgresError as error:
            if error.sqlstate in _NOT_MIGRATED:
                raise NotMigrated(
                    f"PostgreSQL at {self.address} lacks the tables of the namespace `{self.namespace}`, "
                    "or has older ones: run `gateway migrate`"
                ) from None
            if (error.sqlstate or "").startswith(_TROUBLE):
                # After a failover they lead to the old primary.
                self._pool.drop_idle()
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
        return await self._connected(self._pool.connect())

    async def _connected(self, connecting: Awaitable[Connection]) -> Connection:
        try:
            return await connecting
        except OSError as error:  # ahead of ValueError, which an untrusted certificate is too
            raise self._unreachable(error) from None
        except ValueError as error:
            # The driver's text may quote the URL.
            fault = "has a port or an option that is not valid"
            if "root certificate" in str(error):
                fault = "asks to verify the server: add sslrootcert=PATH, the file of its CA"
            raise InvalidInput(f"GATEWAY_DATABASE_URL {fault}") from None
        except DRIVER_ERRORS as error:
            raise self._unreachable(error) from None

    async def close(self) -> None:
        """Never waits. A transaction under way may finish."""
        self._pool.close()

    def _unreachable(self, error: Exception) -> StoreUnreachable:
        if isinstance(error, TimeoutError):
            why = "no answer in time"
        elif isinstance(error, ConnectionError) and error.errno:
            why = os.strerror(error.errno).lower()
        else:
            why = str(error).partition("\n")[0] or type(error).__name__
        return StoreUnreachable(f"PostgreSQL at {self.address} is unreachable: {why}")
