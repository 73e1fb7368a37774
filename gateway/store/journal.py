"""The table of what became of each message."""

from typing import Any

from gateway.store.database import Database

_INSERT = """
INSERT INTO {schema}.journal SELECT * FROM unnest($1::float8[], $2::float8[], $3::text[], $4::text[],
    $5::text[], $6::text[], $7::text[], $8::int[], $9::float8[], $10::text[])
"""
_PURGE = """
DELETE FROM {schema}.journal WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {schema}.journal WHERE keep_until < date_part('epoch', now())
    ORDER BY keep_until LIMIT $1
))
"""


async def append(database: Database, rows: list[tuple[Any, ...]]) -> None:
    await database.execute(_INSERT, *zip(*rows, strict=True))


async def purge(database: Database, most: int) -> int:
    return await database.execute(_PURGE, most, timeout=60)
