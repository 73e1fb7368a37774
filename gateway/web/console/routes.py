"""The first page, with every route; and one route's page."""

from fastapi import APIRouter, Response

from gateway.core.alerting.terms import rank
from gateway.operations import filters, incidents, parked, pausing, status
from gateway.web import lookups
from gateway.web.console.pages import form_of, go_to, page
from gateway.web.console.wording import counted, tone
from gateway.web.inputs import Pause, Resume
from gateway.web.user import Anyone, Operator

router = APIRouter()

_TROUBLE_FIRST = {"bad": 0, "warn": 1}


@router.get("/")
@router.get("/routes")
async def overview(user: Anyone) -> Response:
    routes = await lookups.routes(user)
    opened = await incidents.list_incidents(user.database, "open")
    return await page(
        user,
        "routes.html",
        routes=sorted(routes, key=lambda route: _TROUBLE_FIRST.get(tone(route["state"]), 2)),
        history=await status.route_history(user.database, 900),
        incidents=sorted(opened, key=lambda it: (bool(it["acknowledged_by"]), -rank(it["level"]))),
        causes=await parked.groups(user.ctx, await filters.select(user.ctx, filters.Filter(limit=3))),
    )


@router.get("/routes/{name}")
async def one_route(user: Anyone, name: str) -> Response:
    route = await lookups.route(user, name)
    causes = []
    if route["parked"]:
        chosen = await filters.select(user.ctx, filters.Filter(route=[name], limit=5))
        causes = await parked.groups(user.ctx, chosen)
    history = await status.route_history(user.database)
    opened = await incidents.list_incidents(user.database, "open") if route["incidents"] else []
    opened = [incident for incident in opened if name in incident["routes"]]
    return await page(
        user, "route.html", route=route, points=history.get(name, []), causes=causes, incidents=opened
    )


@router.post("/routes/{name}/pause")
async def pause(user: Operator, name: str) -> Response:
    form = form_of(user.request)
    reason = Pause.from_form(form).reason
    await pausing.pause_route(user.database, user.token.name, name, reason, user.project.routes)
    return go_to(form.get("then", "/"), f"paused `{name}`; its messages wait in RabbitMQ")


@router.post("/routes/{name}/resume")
async def resume(user: Operator, name: str) -> Response:
    form = form_of(user.request)
    batch = Resume.from_form(form).batch
    was = await pausing.resume_route(user.database, user.token.name, name, batch, user.project.routes)
    notice = f"resumed `{name}`" if was else f"`{name}` was not paused"
    if batch:
        notice = f"`{name}` lets {counted(batch)} through, and stays paused"
    return go_to(form.get("then", "/"), notice)
