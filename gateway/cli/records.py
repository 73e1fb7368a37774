"""`gateway find`, `gateway audit` and `gateway migrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.cli.common import (
    AsJson,
    Limit,
    ProjectDir,
    app,
    print_json,
    print_listing,
    print_table,
    printable,
    rows_wanted,
    say,
)
from gateway.cli.services import brief, broker_of, with_store

if TYPE_CHECKING:
    from gateway.operations.context import OperatorContext


@app.command()
def find(
    id: Annotated[str, typer.Argument(metavar="ID", help="A business, message or correlation id.")],
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Tell where a message is, or what became of it."""
    from gateway.operations import find as operations

    found = with_store(project, lambda ctx: operations.find(ctx, id, None if as_json else operations.MOST))
    if as_json:
        print_json(found)
    elif found:
        columns = ("at", "state", "route", "business_id", "message_id", "id", "detail")
        print_table(columns, ([brief(item[column]) for column in columns] for item in found))
    if not found:
        say(
            f"Nothing is known of `{printable(id)}`: it is neither parked nor held. "
            "Only a route with `journal` keeps track of messages that are retrying or delivered."
        )
    elif not as_json and len(found) >= operations.MOST:
        say("There may be more: only the latest are listed. --json gives all.")


@app.command()
def audit(
    subject: Annotated[
        str | None,
        typer.Argument(metavar="SUBJECT", help="A parked message's id, a route, or `job N`."),
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as edit, replay or read_raw.")
    ] = None,
    actor: Annotated[str | None, typer.Option(metavar="NAME", help="Who acted.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, or an age such as 2h.")] = None,
    before: Annotated[int | None, typer.Option(metavar="N", help="Only entries older than this one.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """List who edited, replayed, discarded, erased, paused, exported or read what, the latest first."""
    from gateway.operations import audit_trail

    found = with_store(
        project,
        lambda ctx: audit_trail.entries(
            ctx,
            action=action,
            actor=actor,
            subject=subject,
            since=since,
            before=before,
            limit=rows_wanted(limit, as_json),
        ),
    )
    if as_json:
        print_json(found)
    elif found:
        columns = ("id", "at", "actor", "action", "subject")
        rows = [[*(entry[key] for key in columns), _detail(entry)] for entry in found]
        print_listing((*columns, "detail"), rows, limit)
    else:
        say("No entry matches.")


def _detail(entry: dict[str, Any]) -> str:
    return brief(", ".join(f"{key}: {value}" for key, value in entry["detail"].items() if key != "ids"), 200)


@app.command()
def migrate(
    take_over: Annotated[
        bool, typer.Option("--take-over", help="This database replaces the one that had the namespace.")
    ] = False,
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Make or update the gateway's tables. `run` does this too."""
    from gateway import store

    async def work(ctx: "OperatorContext") -> list[str]:
        database = ctx.database
        applied = await store.migrate(database)
        if take_over:
            from gateway.runtime.ownership import claim_namespace

            async with broker_of(project) as broker:
                await claim_namespace(broker, database, take_over=True)
            await store.audit(database, ctx.actor, "take_over", database.namespace)
            say(f"On the broker, the namespace `{database.namespace}` now belongs to this database.")
        return applied

    applied = with_store(project, work)
    if as_json:
        print_json({"applied": applied})
    else:
        print(f"Applied {', '.join(applied)}." if applied else "The tables are up to date.")
