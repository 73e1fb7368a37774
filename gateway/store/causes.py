"""A cause is what many parked messages have in common: route, stage, category, code, and the error's gist."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gateway.model.failures import Failure
from gateway.model.jsontext import showable
from gateway.store.database import Connection, Database, Row

# A word with a digit in it: an index, a size, a duration, a position, an id.
_VARIABLE = re.compile(
    r"(?<!UTF-)(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]*\d[0-9a-f]*\b|(?<![\w])\d+)"
)
_INDEX = re.compile(r"\.\d+\b")
_NUMBER = re.compile(r"#(?:[.,:]#)+")


class Cause(NamedTuple):
    id: str
    route: str
    stage: str
    category: str
    code: str
    error: str


def cause_of(route: str, failure: Failure) -> Cause:
    code, error = failure.code[:200], failure.error[:1000]
    if len(failure.fields) > 1 and (at := error.find("{}: {}".format(*failure.fields[0]))) >= 0:
        # The same fault in three items of a list, or in one, is one cause.
        faults = {f"{_INDEX.sub('.#', path)}: {rule}" for path, rule in failure.fields}
        error = (error[:at] + "; ".join(sorted(faults)))[:1000]
    return _cause(route, failure.stage, failure.category, code, error, failure.destination)


@lru_cache(maxsize=1024)
def _cause(route: str, stage: str, category: str, code: str, error: str, destination: str) -> Cause:
    def blank(text: str) -> str:
        return _NUMBER.sub("#", _VARIABLE.sub(lambda found: code if found[0] == code else "#", text))

    # An address has numbers in it, but they do not vary.
    address = answered[0] if (answered := re.match(r"\S+(?= answered )", error)) else destination
    gist = address.join(map(blank, error.split(address))) if address else blank(error)
    parts = [showable(str(part)) for part in (route, stage, category, code, gist)]
    return Cause(hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12], *parts)


async def save_causes(database: Database, connection: Connection, causes: Iterable[Cause]) -> None:
    # Sorted, so that two writers with the same new causes cannot deadlock.
    if distinct := sorted(set(causes)):
        await connection.execute(
            database.sql(
                "INSERT INTO {schema}.causes SELECT * FROM "
                "unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[]) "
                "ON CONFLICT DO NOTHING"
            ),
            *zip(*distinct, strict=True),
        )


async def fold_counts(database: Database) -> None:
    """Sum up the changes that writers have appended, so that reading the counts stays quick."""
    await database.execute(
        """
        WITH gone AS (
            DELETE FROM {schema}.count_changes WHERE (cause, state, seen) IN (
                SELECT cause, state, seen FROM {schema}.count_changes GROUP BY 1, 2, 3 HAVING count(*) > 1
            ) RETURNING *
        )
        INSERT INTO {schema}.count_changes
        SELECT cause, state, seen, sum(change) FROM gone GROUP BY 1, 2, 3 HAVING sum(change) <> 0
        """
    )


async def read_causes(database: Database, ids: list[str]) -> dict[str, Row]:
    rows = await database.fetch("SELECT * FROM {schema}.causes WHERE id = ANY($1::text[])", ids)
    return {row["id"]: row for row in rows}
