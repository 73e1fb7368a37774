"""`gateway migrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.common import AsJson, ProjectDir, app
from gateway.cli.output import print_json, say
from gateway.cli.services import broker_of, with_store

if TYPE_CHECKING:
    from gateway.operations.context import OperatorContext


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
            from gateway.engine.namespace import claim_namespace
            from gateway.store.coverage import note_gap

            async with broker_of(project, database.namespace) as broker:
                await claim_namespace(broker, database, take_over=True)
            await note_gap(database)
            await store.audit(database, ctx.actor, "take_over", database.namespace)
            say(f"On the broker, the namespace `{database.namespace}` now belongs to this database.")
        return applied

    applied = with_store(project, work)
    if as_json:
        print_json({"applied": applied})
    else:
        print(f"Applied {', '.join(applied)}." if applied else "The tables are up to date.")
