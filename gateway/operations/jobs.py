"""Making, watching and cancelling replay jobs. Workers run them."""

import math
from dataclasses import dataclass

from gateway.model.failures import ITEMS_CHANGED, Category
from gateway.model.jsontext import showable
from gateway.operations import filters
from gateway.operations.context import OperatorContext
from gateway.operations.filters import Chosen
from gateway.operations.paging import Page, page_of, read_cursor, rows_to_fetch
from gateway.store import audit, jobs
from gateway.store.causes import read_causes
from gateway.store.database import SLOW, Row
from gateway.store.workers import live_workers
from gateway.util.errors import Conflict, InvalidInput, NotFound
from gateway.views import Json, iso


@dataclass(frozen=True)
class Plan:
    """What a replay would take."""

    chosen: Chosen
    count: int
    routes: list[str]
    left_out: int  # those that a replay could repeat, and that the filter did not name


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
        if ITEMS_CHANGED not in selection.codes:
            if not selection.codes:
                changed = filters.narrowed(chosen, codes=(ITEMS_CHANGED,))
                left_out += await filters.count(ctx, Chosen(changed.selection, None, ""))
            chosen = filters.narrowed(chosen, but_code=ITEMS_CHANGED)
    tally = await filters.tally(ctx, chosen)
    routes = {cause["route"] for cause in (await read_causes(ctx.database, list(tally))).values()}
    return Plan(chosen, sum(count for count, _, _ in tally.values()), sorted(routes), left_out)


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
    job = await jobs.create(database, ctx.actor, chosen.description, rate, canary, ignore_expiry, keep_going)
    total = skipped = 0
    routes: set[str] = set()
    async for batch in filters.rows(ctx, chosen, whole=False):
        items = [row for row in batch if replayable(row, chosen)]
        total, skipped = total + len(batch), skipped + len(batch) - len(items)
        if items:
            routes.update(row["route"] for row in items)
            await jobs.add(database, job, items)
    async with database.transaction() as connection:
        await jobs.begin(database, connection, job, total, skipped, sorted(routes))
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
    rows = await jobs.recent(ctx.database, rows_to_fetch(limit), finished, id)
    return page_of(rows, limit, _shown, lambda job: f"{job['finished_at'] is not None:d}_{job['id']}")


async def get(ctx: OperatorContext, id: int | str) -> Json:
    """A job is over when it has `finished_at`."""
    text, row = str(id), None
    if text.isascii() and text.isdigit() and len(text) < 19:
        row = await jobs.read(ctx.database, int(text))
    if row is None:
        raise NotFound(f"there is no job `{text}`; `gateway jobs` lists them")
    return _shown(row)


async def show(ctx: OperatorContext, id: int | str) -> Json:
    """With why its messages were parked again, by cause, and those of its routes that no worker runs."""
    job = await get(ctx, id)
    return {
        **job,
        "causes": await jobs.causes(ctx.database, int(job["id"])) if job["failed"] else [],
        "unserved": [] if job["finished_at"] else await unserved(ctx, job["routes"]),
    }


async def cancel(ctx: OperatorContext, id: int | str) -> Json:
    """Calls under way are finished and settled; the rest stay parked."""
    job = int((await get(ctx, id))["id"])
    async with ctx.database.transaction(SLOW) as connection:
        if not await jobs.cancel(ctx.database, connection, job, f"cancelled by {ctx.actor}"):
            raise Conflict(f"job {job} has already ended")
        await audit(ctx.database, ctx.actor, "cancel", f"job {job}", connection=connection)
    return await get(ctx, job)
