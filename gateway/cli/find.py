"""`gateway find`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.common import AsJson, ProjectDir, app
from gateway.cli.output import brief, print_json, print_table, printable, say
from gateway.cli.services import project_with_sound_routes, with_store

if TYPE_CHECKING:
    from collections.abc import Mapping

    from gateway.config.models.route import Route


@app.command()
def find(
    id: Annotated[str, typer.Argument(metavar="ID", help="A business, message or correlation id.")],
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Tell where a message is, or what became of it."""
    from gateway.operations import find as operations

    def routes() -> "Mapping[str, Route]":
        return project_with_sound_routes(project).routes

    most = None if as_json else operations.MOST
    found = with_store(project, lambda ctx: operations.find(ctx, routes, id, most))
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
