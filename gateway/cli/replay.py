"""`gateway replay` and `gateway jobs`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli.common import (
    AsJson,
    Limit,
    ProjectDir,
    Yes,
    app,
    confirm,
    print_json,
    print_listing,
    print_table,
    printable,
    rows_wanted,
    say,
    to_paste,
)
from gateway.cli.services import brief, filtered, messages, pipelines_of, progress_bar, with_store
from gateway.core.errors import InvalidInput

if TYPE_CHECKING:
    from gateway.operations.context import OperatorContext
    from gateway.operations.filters import Filter

Json = dict[str, Any]
_PATIENCE = 15.0  # with no worker or no store: long enough for a restart


@app.command()
@filtered
def replay(
    given: "Filter",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run the steps, call no target, and change nothing.")
    ] = False,
    rate: Annotated[str | None, typer.Option(metavar="N/s", help="An even pace, such as 20/s.")] = None,
    canary: Annotated[
        int, typer.Option(metavar="N", min=0, help="Try N first, and stop if one of them fails.")
    ] = 0,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Start the job and return.")] = False,
    ignore_expiry: Annotated[
        bool, typer.Option("--ignore-expiry", help="Send expired messages too.")
    ] = False,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Do not stop when most fail.")] = False,
    samples: Annotated[int, typer.Option(metavar="N", min=0, help="How many requests a dry run shows.")] = 5,
    yes: Yes = False,
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Send parked messages through their route again, once each, and report the outcomes."""
    from gateway.operations import filters, jobs

    pace = None if rate is None else _rate(rate)

    async def work(ctx: "OperatorContext") -> Json:
        plan = await jobs.plan(ctx, await filters.select(ctx, given))
        if plan.left_out:
            say(
                f"Left out {messages(plan.left_out)} that may have reached the target. "
                "To replay those, name their ids or --category unknown_outcome."
            )
        elif not plan.count:
            say("No message matches.")
        if dry_run:
            from gateway.operations import dryrun

            async with pipelines_of(project) as pipelines:
                with progress_bar("dry run", plan.count) as progress:
                    return await dryrun.dry_run(
                        ctx, pipelines, plan, ignore_expiry=ignore_expiry, samples=samples, progress=progress
                    )
        if unserved := await jobs.unserved(ctx, plan.routes):
            if not no_wait and unserved == plan.routes:
                raise jobs.NoWorker(
                    f"{jobs.no_worker(unserved)}, so nothing was replayed. "
                    "Start `gateway run`, or add --no-wait to leave a job for it."
                )
            then = "the job waits for one" if unserved == plan.routes else "its messages will be skipped"
            say(f"warning: {jobs.no_worker(unserved)}; {then}.")
        if plan.count > 1:
            confirm(f"Replay {messages(plan.count)}?", yes)
        job = await jobs.start(
            ctx, plan, rate=pace, canary=canary, ignore_expiry=ignore_expiry, keep_going=keep_going
        )
        return {**(job if no_wait else await _follow(ctx, job, project)), "left_out": plan.left_out}

    report = with_store(project, work)
    (print_json if as_json else _print_dry_run if dry_run else _print_job)(report)
    if report["would_fail"] if dry_run else (report["finished_at"] and not report["succeeded"]):
        raise typer.Exit(1)


def _rate(text: str) -> float:
    from gateway.config.models.base import parse_rate

    try:
        return parse_rate(text if "/" in text else f"{text}/s")
    except ValueError:
        raise InvalidInput(f"rate: `{text}` is not a rate. Write it as 20/s or 600/m.") from None


async def _follow(ctx: "OperatorContext", job: Json, project: Path) -> Json:
    import asyncio

    from gateway.core.errors import Unreachable
    from gateway.operations import jobs

    if not job["finished_at"]:
        cancel = to_paste(f"jobs cancel {job['id']}", project)
        say(f"Job {job['id']} goes on if you leave. To stop it: {cancel}")
    well_at = said_at = time.monotonic()
    with progress_bar(f"job {job['id']}", job["total"]) as progress:
        while not job["finished_at"]:
            await asyncio.sleep(0.2)
            try:
                job = await jobs.get(ctx, job["id"])
                if not job["finished_at"] and await jobs.unserved(ctx, job["routes"]) == job["routes"]:
                    raise jobs.NoWorker(
                        f"{jobs.no_worker(job['routes'])}; job {job['id']} goes on once one is"
                    )
                well_at = time.monotonic()
            except Unreachable:
                if time.monotonic() - well_at > _PATIENCE:
                    raise
            progress(job["total"] - job["remaining"])
            if not sys.stderr.isatty() and time.monotonic() - said_at > 10:
                said_at = time.monotonic()
                say(_counts(job))
    return {**job, "causes": await jobs.failures(ctx, job["id"])}


def _counts(job: Json) -> str:
    names = {"resolved": "resolved", "failed": "parked again", "skipped": "skipped", "remaining": "not tried"}
    counts = [f"{job[key]:,} {name}" for key, name in names.items() if job[key] or key == "resolved"]
    return f"{', '.join(counts)}, of {messages(job['total'])}"


def _print_causes(causes: list[Json]) -> None:
    if causes:
        columns = ("count", "route", "stage", "category", "code", "error")
        print_table(columns, ([brief(cause[column]) for column in columns] for cause in causes))


def _print_job(job: Json) -> None:
    why = f" ({job['why']})" if job["why"] else ""
    print(printable(f"Job {job['id']} is {job['state']}{why}: {_counts(job)}."))
    _print_causes(job.get("causes", []))
    if job["skipped"]:
        say("A message is skipped if it is resolved or erased, changed after the job began, or has no route.")
    if any(cause["category"] == "expired" for cause in job.get("causes", [])):
        say("To send expired messages, add --ignore-expiry.")


def _print_dry_run(report: Json) -> None:
    from gateway.core import jsontext

    for sample in report["samples"]:
        print(f"{sample['id']} would send:")
        for request in sample["requests"]:
            print(printable(jsontext.dumps(request, indent=True).decode()), end="\n\n")
    print(
        f"Dry run of {messages(report['total'])}: {report['would_send']:,} would be sent, "
        f"{report['would_filter']:,} filtered, and {report['would_fail']:,} would still fail. "
        "Nothing was changed."
    )
    _print_causes(report["causes"])


jobs_app = typer.Typer(invoke_without_command=True, rich_markup_mode=None)
app.add_typer(jobs_app, name="jobs")
JobId = Annotated[str, typer.Argument(metavar="JOB")]


@jobs_app.callback()
def _default(
    context: typer.Context, limit: Limit = None, as_json: AsJson = False, project: ProjectDir = Path()
) -> None:
    """List replay jobs; show or cancel one."""
    if context.invoked_subcommand is None:
        list_(limit, as_json, project)
    else:
        # Options written before the subcommand count for it too.
        given = {"limit": limit, "as_json": as_json, "project": project}
        context.default_map = {context.invoked_subcommand: given}


@jobs_app.command("list")
def list_(limit: Limit = None, as_json: AsJson = False, project: ProjectDir = Path()) -> None:
    """List jobs: the unfinished ones first, then the newest."""
    from gateway.operations import jobs

    found = with_store(project, lambda ctx: jobs.recent(ctx, rows_wanted(limit, as_json)))
    if as_json:
        print_json(found)
    elif found:
        columns = (
            "id",
            "state",
            "total",
            "resolved",
            "failed",
            "skipped",
            "created_at",
            "actor",
            "selection",
            "why",
        )
        print_listing(columns, [[job[column] for column in columns] for job in found], limit)
    else:
        say("There are no replay jobs.")


@jobs_app.command()
def show(id: JobId, as_json: AsJson = False, project: ProjectDir = Path()) -> None:
    """Show a job, and why its messages failed."""
    from gateway.operations import jobs

    async def work(ctx: "OperatorContext") -> Json:
        return {**await jobs.get(ctx, id), "causes": await jobs.failures(ctx, id)}

    (print_json if as_json else _print_job)(with_store(project, work))


@jobs_app.command()
def cancel(
    id: JobId,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Stop a job. Calls under way are finished; the other messages stay parked."""
    from gateway.operations import jobs

    (print_json if as_json else _print_job)(with_store(project, lambda ctx: jobs.cancel(ctx, id)))
