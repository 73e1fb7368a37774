"""`gateway outbox ddl`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import ProjectDir, app
from gateway.util.errors import InvalidInput, NotFound

outbox = typer.Typer(help="The table that an application writes messages to.", no_args_is_help=True)
app.add_typer(outbox, name="outbox")


@outbox.command()
def ddl(
    route: Annotated[str | None, typer.Argument(help="Only this route's table.")] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="A table of this name, with no project.")
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Print the SQL that creates the project's outbox tables."""
    from gateway.components.sources.outbox import table as tables
    from gateway.components.sources.outbox.config import Outbox, table_name
    from gateway.config import load_project
    from gateway.config.models.base import Invalid
    from gateway.config.registry import FORMATS

    if route and table:
        raise InvalidInput("give a route or --table, not both")
    if table is None and (route or any((project / "routes").glob("*.y*ml"))):
        sources = {
            name: tables.ddl(source.table, binary=FORMATS[each.from_.format].binary)
            for name, each in load_project(project, lenient=True).routes.items()
            if (source := each.from_.given("outbox"))
        }
        if route and route not in sources:
            raise NotFound(f"no route `{route}` has an outbox; those that do: {', '.join(sources) or 'none'}")
        if sources:
            print(sources[route] if route else "\n".join(dict.fromkeys(sources.values())), end="")
            return
    try:
        print(tables.ddl(Outbox().table if table is None else table_name(table)), end="")
    except Invalid:
        raise InvalidInput("--table must be `name` or `schema.name`, in letters, digits and `_`") from None
