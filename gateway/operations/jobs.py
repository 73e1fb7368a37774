"""Making, watching and cancelling replay jobs. Workers run them."""

import math
from dataclasses import dataclass

from gateway.model.failures import Category
from gateway.model.jsontext import showable
from gateway.operations import filters
from gateway.operations.context import OperatorContext
from gateway.operations.filters import Chosen
from gateway.operations.paging import Page, page_of, read_cursor, rows_to_fetch
from gateway.store import audit
from gateway.store.database import Row
from gateway.store.selection import SLOW
from gateway.store.workers import live_workers
from gateway.util.errors import Conflict, InvalidInput, NotFound
from gateway.views import Json, iso


@dataclass(frozen=True)
class Plan:
    """What a replay would take."""

    chosen: Chosen
    count: int
    routes: list[str]
    left_out: int  # unknown outcomes, which the filter did not name


async def plan(ctx: OperatorContext, chosen: Chosen) -> Plan:
    selection, left_out = chosen.selection, 0
    if not selection.ids:
        if "resolved" in selection.states:
            raise InvalidInput("state: a resolved message has been delivered; replay `parked` or `discarded`")
        if Category.UNKNOWN_OUTCOME not in selection.categories:
            if not selection.categories:
                doubtful = filters.narrowed(chosen, categories=(Category.UNKNOWN_OUTCOME,))
                left_out = await filters.count(ctx, Chosen(doubtful.selection, None, ""))
            chosen = filters.narrowed(chosen, but_category=Category.UNKNOWN_OUTCOME)
    tally = await filters.tally(ctx, chosen)
    routes = await ctx.database.fetch(
        "SELECT DISTINCT route FROM {schema}.causes WHERE id = ANY($1::text[]) ORDER BY 1", list(tally)
    )
    return Plan(chosen, sum(count for count, _, _ in tally.values()), [row[0] for row in routes], left_out)


def replayable(row: Row, chosen: Chosen) -> bool:
    """A discarded message comes back only if that state is named."""
    return not row["erased"] and (
        row["state"] in ("parked", "replaying")
        or (row["state"] == "discarded" and "resolved" not in chosen.selection.states)
    )


async def unserved(ctx: OperatorContext, routes: list[str]) -> list[str]:
    """Those of the routes that no worker runs."""
    live = await live_workers(ctx.database)
    return [route for route in routes if not live.get(route)]


def read_rate(text: str) -> float:
    """Messages a second, from `20/s`, `600/m` or a bare `20`."""
    from gateway.config.units import parse_rate

    try:
        return parse_rate(text if "/" in text else f"{text}/s")
    except ValueError:
        raise InvalidInput(f"rate: `{showable(text)}` is not a rate. Write it as 20/s or 600/m.") from None


async def start(
    ctx: OperatorContext,
    plan: Plan,
    *,
    rate: float | None = None,
    canary: int = 0,
    ignore_expiry: bool = False,
    keep_going: bool = False,
) -> Json:
    """Freezes the messages as they are now. The job waits for a worker if there is none."""
    if rate is not None and not (math.isfinite(rate) and rate > 0):
        raise InvalidInput(f"rate: {rate} is not above 0")
    if not 0 <= canary < 2**31:
        raise InvalidInput(f"canary: {canary} is not a count")
    database, chosen = ctx.database, plan.chosen
    job = await database.fetchval(
        "INSERT INTO {schema}.replay_jobs (actor, selection, rate, canary, ignore_expiry, keep_going) "
        "VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
        *(ctx.actor, chosen.description, rate, canary, ignore_expiry, keep_going),
    )
    total = skipped = 0
    routes: set[str] = set()
    async for batch in filters.rows(ctx, chosen, whole=False):
        items = [
            (
                row["seq"],
                row["version"],
                row["route"],
                row["size"],
                row["state"].replace("replaying", "parked"),
            )
            for row in batch
            if replayable(row, chosen)
        ]
        total, skipped = total + len(batch), skipped + len(batch) - len(items)
        if items:
            routes.update(item[2] for item in items)
            await database.execute(
                "INSERT INTO {schema}.replay_items (job, seq, version, route, size, was) "
                "SELECT $1, * FROM unnest($2::bigint[], $3::int[], $4::text[], $5::int[], $6::text[])",
                job,
                *zip(*items, strict=True),
            )
    async with database.transaction() as connection:
        await connection.execute(
            database.sql(
                """
                UPDATE {schema}.replay_jobs SET total = $2, skipped = $3, routes = $4,
                    state = CASE WHEN $5 THEN 'running' ELSE 'done' END,
                    finished_at = CASE WHEN NOT $5 THEN now() END
                WHERE id = $1 AND state = 'preparing'
                """
            ),
            *(job, total, skipped, sorted(routes), total > skipped),
        )
        detail: Json = {"count": total, "filter": chosen.description, "ignore_expiry": ignore_expiry}
        if chosen.selection.ids:
            detail["ids"] = chosen.selection.ids
        await audit(database, ctx.actor, "replay", f"job {job}", detail, connection=connection)
    return await get(ctx, job)


def _shown(job: Row) -> Json:
    tried = job["resolved"] + job["failed"] + job["skipped"]
    return {
        **job,
        "id": str(job["id"]),
        "created_at": iso(job["created_at"]),
        "finished_at": iso(job["finished_at"]),
        "remaining": job["total"] - tried,
        "succeeded": job["state"] == "done" and job["resolved"] + job["overtaken"] == job["total"],
    }


async def recent(ctx: OperatorContext, limit: int | None = 50, cursor: str | None = None) -> Page:
    """Unfinished jobs first, then the newest."""
    finished, id = map(int, read_cursor(cursor, r"([01])_(\d{1,18})")) if cursor is not None else (-1, 0)
    rows = await ctx.database.fetch(
        "SELECT * FROM {schema}.replay_jobs WHERE ((finished_at IS NOT NULL)::int, -id) > ($2, $3) "
        "ORDER BY finished_at IS NOT NULL, id DESC LIMIT $1",
        *(rows_to_fetch(limit), finished, -id),
    )
    return page_of(rows, limit, _shown, lambda job: f"{job['finished_at'] is not None:d}_{job['id']}")


async def get(ctx: OperatorContext, id: int | str) -> Json:
    """A job is over when it has `finished_at`."""
    text, row = str(id), None
    if text.isascii() and text.isdigit() and len(text) < 19:
        row = await ctx.database.fetchrow("SELECT * FROM {schema}.replay_jobs WHERE id = $1", int(text))
    if row is None:
        raise NotFound(f"there is no job `{text}`; `gateway jobs` lists them")
    return _shown(row)


async def show(ctx: OperatorContext, id: int | str) -> Json:
    """With why its messages were parked again, by cause, and those of its routes that no worker runs."""
    job = await get(ctx, id)
    return {
        **job,
        "causes": await _causes(ctx, int(job["id"])) if job["failed"] else [],
        "unserved": [] if job["finished_at"] else await unserved(ctx, job["routes"]),
    }


async def _causes(ctx: OperatorContext, job: int) -> list[Json]:
    rows = await ctx.database.fetch(
        """
        SELECT c.id AS group, c.route, stage, category, code, error, count FROM (
            SELECT cause, count(*) FROM {schema}.replay_items WHERE job = $1 AND state = 'failed' GROUP BY 1
        ) i JOIN {schema}.causes c ON c.id = cause ORDER BY count DESC, c.id
        """,
        job,
        timeout=SLOW,
    )
    return [dict(row) for row in rows]


async def cancel(ctx: OperatorContext, id: int | str) -> Json:
    """Calls under way are finished and settled; the rest stay parked."""
    job = int((await get(ctx, id))["id"])
    sql = ctx.database.sql
    async with ctx.database.transaction(SLOW) as connection:
        if not await connection.fetchval(
            sql(
                "UPDATE {schema}.replay_jobs SET state = 'cancelled', why = $2 "
                "WHERE id = $1 AND state IN ('preparing', 'running') RETURNING true"
            ),
            job,
            f"cancelled by {ctx.actor}",
        ):
            raise Conflict(f"job {job} has already ended")
        await connection.execute(
            sql(
                "UPDATE {schema}.replay_jobs SET finished_at = now() WHERE id = $1 "
                "AND NOT EXISTS (SELECT FROM {schema}.replay_items WHERE job = $1 AND state = 'running')"
            ),
            job,
        )
        await audit(ctx.database, ctx.actor, "cancel", f"job {job}", connection=connection)
    return await get(ctx, job)
