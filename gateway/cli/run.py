"""`gateway run`."""

import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import ProjectDir, app, run_async
from gateway.util.addresses import CONSOLE_URL, listen_option
from gateway.util.errors import InvalidInput


@app.command()
def run(
    project: ProjectDir = Path(),
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Run N worker processes, and restart any that dies."),
    ] = None,
    listen: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where to serve health, metrics, the API and the console."),
    ] = "127.0.0.1:8080",
    drain_timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a stop may take to finish the calls in flight.")
    ] = "30s",
) -> None:
    """Run the routes. SIGTERM drains and stops; SIGHUP reloads the project."""
    from gateway.app.signals import hold_signals

    hold_signals()

    import structlog

    from gateway.config import load_project
    from gateway.telemetry.logs import configure_logging

    seconds = _seconds(drain_timeout)
    configure_logging()
    os.environ.setdefault(CONSOLE_URL, _console_url(listen))
    loaded = load_project(project)
    listener = _listen(listen)
    structlog.get_logger().info("starting", listen="http://{}:{}".format(*listener.getsockname()))
    if workers is None:
        from gateway.app import single

        run_async(single.run(loaded, listener, seconds))
    else:
        from gateway.app.supervisor import Supervisor

        run_async(Supervisor(loaded, workers, seconds).run(listener))


def _seconds(text: str) -> float:
    from gateway.config.units import parse_duration

    try:
        # Bare seconds are what process managers take, so here they need no unit.
        return parse_duration(f"{text}s" if text.replace(".", "", 1).isdigit() else text)
    except ValueError:
        raise InvalidInput(f"--drain-timeout {text!r} is not a duration, such as 30s or 2m") from None


def _console_url(address: str) -> str:
    host, port = listen_option(address)
    return f"http://{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else f"http://{address}"


def _listen(address: str) -> socket.socket:
    host, port = listen_option(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        why = (error.strerror or str(error)).partition(" (")[0].lower()
        raise InvalidInput(
            f"cannot listen on {address}: {why}. Choose another address with --listen."
        ) from None
