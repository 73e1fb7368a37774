"""Deletes what has been kept long enough. A message that is still parked is never deleted."""

from gateway.store import Database, claims

_JOBS_KEPT = 30 * 86400.0
_BATCH = 1000

_CLOSED = """
DELETE FROM {schema}.parked WHERE seq = ANY(ARRAY(
    SELECT seq FROM {schema}.parked WHERE state = $2 AND closed_at < now() - $3 * interval '1 second'
    ORDER BY closed_at LIMIT $1 FOR UPDATE SKIP LOCKED
))
"""
_JOURNAL = """
DELETE FROM {schema}.journal WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM {schema}.journal WHERE keep_until < date_part('epoch', now())
    ORDER BY keep_until LIMIT $1
))
"""
_ABANDONED = """
UPDATE {schema}.replay_jobs
SET state = 'cancelled', why = 'its command ended before it began', finished_at = now()
WHERE state = 'preparing' AND created_at < now() - interval '1 hour'
"""
_OLD_JOB = "SELECT id FROM {schema}.replay_jobs WHERE finished_at < now() - $1 * interval '1 second' LIMIT 1"
_ITEMS = """
DELETE FROM {schema}.replay_items
WHERE job = $2 AND seq = ANY(ARRAY(SELECT seq FROM {schema}.replay_items WHERE job = $2 LIMIT $1))
"""


async def purge(database: Database, keep: dict[str, float]) -> bool:
    """One batch of each kind; True if more may be due."""
    counts = [await database.execute(_CLOSED, _BATCH, state, age, timeout=60) for state, age in keep.items()]
    counts.append(await database.execute(_JOURNAL, _BATCH * 10, timeout=60))
    counts.append(await claims.purge(database))
    await database.execute(_ABANDONED)
    job = await database.fetchval(_OLD_JOB, _JOBS_KEPT)
    if job is not None and not await database.execute(_ITEMS, _BATCH * 10, job, timeout=60):
        await database.execute(
            "WITH job AS (DELETE FROM {schema}.replay_jobs WHERE id = $1) "
            "DELETE FROM {schema}.leases WHERE name = 'replay job ' || $1",
            job,
        )
    return job is not None or max(counts) >= _BATCH
