"""Reading the audit trail."""

from contextlib import suppress
from datetime import UTC, datetime

from gateway.core import jsontext
from gateway.core.errors import InvalidInput, NotFound
from gateway.operations.context import OperatorContext
from gateway.operations.filters import full_ids, read_time
from gateway.store.selection import SLOW
from gateway.views import Json, iso

_ENTRIES = """
SELECT * FROM {schema}.audit
WHERE ($1::text IS NULL OR action = $1) AND ($2::text IS NULL OR actor = $2)
    AND ($3::text IS NULL OR subject = $3 OR strpos((detail -> 'ids')::text, '"' || $3 || '"') > 0)
    AND ($4::timestamptz IS NULL OR at >= $4) AND ($5::bigint IS NULL OR id < $5)
ORDER BY id DESC LIMIT $6
"""


async def entries(
    ctx: OperatorContext,
    *,
    action: str | None = None,
    actor: str | None = None,
    subject: str | None = None,
    since: str | None = None,
    before: int | None = None,
    limit: int | None = 100,
) -> list[Json]:
    """The newest first. For the next page, give the last entry's id as `before`."""
    if limit is not None and not 1 <= limit <= 10_000:
        raise InvalidInput(f"limit: {limit} is not from 1 to 10000")
    if before is not None and not 0 <= before < 2**63:
        raise InvalidInput(f"before: {before} is not an entry's id")
    start = datetime.fromtimestamp(max(read_time("since", since), 0), UTC) if since else None
    if subject:
        with suppress(NotFound):  # lists show the start of an id
            [subject] = await full_ids(ctx, [subject])
    texts = (text and jsontext.showable(text) for text in (action, actor, subject))
    rows = await ctx.database.fetch(_ENTRIES, *texts, start, before, limit, timeout=SLOW)
    return [{**row, "at": iso(row["at"]), "detail": jsontext.loads(row["detail"])} for row in rows]
