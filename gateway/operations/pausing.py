"""Pausing and resuming a route."""

import asyncio
import time
from collections.abc import Iterable

from gateway.core.condition import State
from gateway.core.errors import Conflict, NotFound
from gateway.core.spelling import nearest
from gateway.store import Database, pauses
from gateway.store.routes import known_routes
from gateway.store.workers import heartbeats


def no_such_route(route: str, routes: Iterable[str]) -> NotFound:
    names = sorted(routes)
    return NotFound(
        f"there is no route `{route}`" + (f"; {nearest(route, names, 'routes')}" if names else "")
    )


async def _require(database: Database, route: str, in_project: Iterable[str]) -> None:
    """A route counts if its file is here, or if a worker has run it."""
    routes = {*in_project, *await known_routes(database)}
    if route not in routes:
        raise no_such_route(route, routes)


async def pause_route(
    database: Database, actor: str, route: str, reason: str, in_project: Iterable[str]
) -> None:
    await _require(database, route, in_project)
    await pauses.pause(database, route, actor, reason)


async def resume_route(
    database: Database, actor: str, route: str, batch: int | None, in_project: Iterable[str]
) -> bool:
    """With a batch, the route stays paused and lets that many through. False if it was not paused."""
    await _require(database, route, in_project)
    was_paused = await pauses.resume(database, route, actor, batch)
    if batch and not was_paused:
        raise Conflict(f"`{route}` is not paused, so all its messages pass; to let only some, pause it first")
    return was_paused


async def until_workers_stand_still(database: Database, route: str, seconds: float) -> bool:
    """Whether every worker has heard of the pause, and settled what it had in hand, within that time."""
    give_up = time.monotonic() + seconds
    while True:
        conditions = [
            beat.report.condition.routes.get(route) for beat in await heartbeats(database) if beat.alive
        ]
        if all(State.PAUSED in it.reasons and not it.in_hand for it in conditions if it):
            return True
        if time.monotonic() > give_up:
            return False
        await asyncio.sleep(0.1)
