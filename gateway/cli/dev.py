"""`gateway dev` and `gateway demo`: a project on a local RabbitMQ and PostgreSQL."""

import os
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import ProjectDir, app
from gateway.cli.output import say

Listen = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Where to listen. [default: 127.0.0.1:8080, or a free port]"),
]


@app.command()
def dev(project: ProjectDir = Path(), listen: Listen = None) -> None:
    """Run the project on a local RabbitMQ and PostgreSQL, and reload it on save.

    Their data is kept in the project's .gateway folder, where other commands find them.
    """
    from gateway.dev.services import until_interrupted
    from gateway.dev.session import check_project, choose_address, open_session

    check_project(project)  # a bad project is told at once, not after the services have started
    address = choose_address(listen)
    for name in ("AMQP_URL", "AMQP_URL_FILE", "DATABASE_URL", "DATABASE_URL_FILE"):
        if os.environ.get(f"GATEWAY_{name}"):
            say(f"warning: GATEWAY_{name} is set. `dev` ignores it, but other commands will follow it.")
    say("Starting RabbitMQ and PostgreSQL...")
    with until_interrupted(), open_session(project, address) as session:

        def started() -> None:
            # The links hold this run's own credentials, so they are output and not log.
            print(f"Console     {session.console_link}")
            print(f"RabbitMQ    {session.services.broker.url}")
            print(f"PostgreSQL  {session.services.database.url}", flush=True)
            say("Save a file to reload. Ctrl-C stops everything, and keeps the data.")

        raise typer.Exit(session.reload_on_save(started, say))


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Keep it running afterwards, until Ctrl-C.")] = False,
    listen: Listen = None,
    project: Annotated[Path, typer.Option(hidden=True)] = Path(),  # every command takes it; this has its own
) -> None:
    """Watch orders flow to a flaky target, be retried, be parked, and be replayed."""
    from gateway.dev.demo import run_demo
    from gateway.dev.session import choose_address

    raise typer.Exit(run_demo(choose_address(listen), keep=keep))
