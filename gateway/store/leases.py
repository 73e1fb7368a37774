"""One holder at a time for a job that must not run twice. The database's clock decides."""

import time
from contextlib import suppress

from gateway.store.database import Connection, Database
from gateway.util.errors import StoreUnreachable

_RENEW = """
UPDATE {schema}.leases SET expires_at = clock_timestamp() + $4 * interval '1 second'
WHERE name = $1 AND holder = $2 AND epoch = $3 RETURNING epoch
"""
_TAKE = """
WITH taken AS (
    UPDATE {schema}.leases
    SET holder = $2, epoch = epoch + 1, expires_at = clock_timestamp() + $3 * interval '1 second'
    WHERE name = $1 AND (holder = $2 OR expires_at <= clock_timestamp()) RETURNING epoch
), made AS (
    INSERT INTO {schema}.leases VALUES ($1, $2, 1, clock_timestamp() + $3 * interval '1 second')
    ON CONFLICT DO NOTHING RETURNING epoch
)
SELECT epoch FROM taken UNION ALL SELECT epoch FROM made
"""


class LeaseLost(StoreUnreachable):
    """Another worker holds the lease now. As with an outage, no item of the write is at fault."""


class Lease:
    def __init__(self, database: Database, name: str, holder: str, ttl: float = 15.0) -> None:
        self.database = database
        self.name = name
        self.holder = holder
        self.ttl = ttl
        self.epoch: int | None = None  # rises with each change of hands
        self._until = 0.0

    def held(self, seconds: float = 0.0) -> bool:
        """For that much longer, as far as this process can tell without asking."""
        return time.monotonic() + seconds < self._until

    async def acquire(self) -> bool:
        """Take the lease if it is free, or renew it. Call it about three times in each `ttl`."""
        return await self.renew() or await self._write(_TAKE, self.name, self.holder)

    async def renew(self) -> bool:
        """False if the lease has changed hands since we last held it."""
        return self.epoch is not None and await self._write(_RENEW, self.name, self.holder, self.epoch)

    async def _write(self, sql: str, *args: object) -> bool:
        asked = time.monotonic()
        self.epoch = await self.database.fetchval(sql, *args, float(self.ttl))
        self._until = 0.0 if self.epoch is None else asked + self.ttl
        return self.epoch is not None

    async def check(self, connection: Connection) -> None:
        """Raises LeaseLost, or keeps the lease from changing hands until this transaction ends."""
        if not await connection.fetchval(
            self.database.sql(
                "SELECT true FROM {schema}.leases WHERE name = $1 AND epoch = $2 FOR KEY SHARE"
            ),
            self.name,
            self.epoch,
        ):
            self._until = 0.0
            raise LeaseLost(f"another worker has taken over `{self.name}`")

    async def release(self) -> None:
        """Spare the next holder the wait. Never raises: a lease expires by itself."""
        epoch, self.epoch, self._until = self.epoch, None, 0.0
        if epoch is not None:
            with suppress(StoreUnreachable):
                await self.database.execute(_RENEW, self.name, self.holder, epoch, 0.0, timeout=2)
