"""`gateway init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import ProjectDir, app
from gateway.cli.output import printable, say


@app.command()
def init(
    directory: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="The folder to write it in; made if need be.")
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Write a small working project. No file is ever overwritten."""
    from gateway.operations.init import write_project

    folder = project / (directory or "")
    for name in write_project(folder):
        print(printable(folder / name))
    say("\nNext:")
    if folder.resolve() != Path.cwd():
        say(f"  cd {shlex.quote(str(folder))}")
    say("  gateway test                             # the route's cases, offline")
    say("  gateway dev                              # run it, on a local RabbitMQ and PostgreSQL")
    say("  gateway send orders samples/order.json   # in another terminal")
