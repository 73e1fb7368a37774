"""Replay, dry run, discard and erase. Each change is asked about first, with its count."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from gateway.operations import closing, dryrun, filters, jobs, parked
from gateway.operations.filters import Chosen
from gateway.operations.wording import counted
from gateway.util.errors import InvalidInput
from gateway.web.console.pages import filter_values, form_of, go_to, page
from gateway.web.inputs import Closing, DryRun, Filters, Input, Replay
from gateway.web.user import Operator, User, status_of

router = APIRouter()

_FIRST_DRY_RUN = 500
_CANARY = 5


class _AskedAt(Input):
    newest: int | None = Field(None, ge=0, lt=2**63 - 1)


async def _choose(user: User) -> Chosen:
    """What was parked after the question was asked is no part of the answer."""
    form = form_of(user.request)
    chosen = await filters.select(user.ctx, Filters.from_form(form).filter())
    newest = _AskedAt.from_form(form).newest
    if newest is None:
        return chosen
    return filters.narrowed(chosen, newest=newest, before=min(chosen.selection.before, newest + 1))


async def _ask(
    user: User, template: str, chosen: Chosen, count: int, error: InvalidInput | None, **values: Any
) -> Response:
    form = form_of(user.request)
    return await page(
        user,
        template,
        status_of(error) if error else 200,
        error=error and str(error),
        form=form,
        chosen=filter_values(Filters.from_form(form)),
        newest=chosen.selection.newest,
        count=count,
        # With a limit, only some of each cause are meant.
        causes=[] if chosen.limit else await parked.groups(user.ctx, replace(chosen, limit=8)),
        **values,
    )


async def _ask_replay(
    user: User, plan: jobs.Plan, error: InvalidInput | None = None, **values: Any
) -> Response:
    return await _ask(
        user,
        "replay.html",
        plan.chosen,
        plan.count,
        error,
        left_out=plan.left_out,
        unserved=await jobs.unserved(user.ctx, plan.routes),
        canary=min(_CANARY, plan.count - 1),
        **{"report": None, **values},
    )


@router.get("/replay")
async def ask_replay(user: Operator) -> Response:
    return await _ask_replay(user, await jobs.plan(user.ctx, await _choose(user)))


@router.post("/dry-run")
async def dry_run(user: Operator) -> Response:
    form = form_of(user.request)
    plan = tried = await jobs.plan(user.ctx, await _choose(user))
    if plan.count > _FIRST_DRY_RUN and "all" not in form:
        tried = replace(plan, chosen=replace(plan.chosen, limit=_FIRST_DRY_RUN))
    report = await dryrun.dry_run(
        user.ctx,
        user.backend.pipelines(),
        tried,
        ignore_expiry=DryRun.from_form(form).ignore_expiry,
        samples=3,
    )
    return await _ask_replay(user, plan, report=report)


@router.post("/replay")
async def replay(user: Operator) -> Response:
    plan = await jobs.plan(user.ctx, await _choose(user))
    try:
        asked = Replay.from_form(form_of(user.request))
        asked.check_count(plan.count)
        job = await jobs.start(user.ctx, plan, **asked.options())
    except InvalidInput as error:
        return await _ask_replay(user, plan, error)
    return go_to(f"/jobs/{job['id']}")


@router.api_route("/discard", methods=["GET", "POST"])
async def discard(user: Operator) -> Response:
    return await _close(user, erase=False)


@router.api_route("/erase", methods=["GET", "POST"])
async def erase(user: Operator) -> Response:
    return await _close(user, erase=True)


async def _close(user: User, *, erase: bool) -> Response:
    chosen = await _choose(user)
    count = await filters.count(user.ctx, chosen)
    if user.request.method == "GET":
        return await _ask(user, "close.html", chosen, count, None, erase=erase)
    try:
        asked = Closing.from_form(form_of(user.request))
        asked.check_count(count)
        done = await (closing.erase if erase else closing.discard)(user.ctx, chosen, asked.reason)
    except InvalidInput as error:
        return await _ask(user, "close.html", chosen, count, error, erase=erase)
    verb = "erased" if erase else "discarded"
    skipped = f"; skipped {done['skipped']:,} that had changed or were not parked" if done["skipped"] else ""
    ids = chosen.selection.ids
    return go_to(
        f"/parked/{ids[0]}" if len(ids) == 1 else "/causes", f"{verb} {counted(done[verb])}{skipped}"
    )
