"""What commands share: the application, the common options, and reading a file that is named."""

import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from gateway.cli.output import TABLE_ROWS
from gateway.util.errors import InvalidInput

T = TypeVar("T")

app = typer.Typer(
    help="Routes messages from RabbitMQ to their targets; retries what may pass, and parks the rest.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ProjectDir = Annotated[Path, typer.Option("--project", metavar="DIR", help="The project's folder.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
# Commands that never ask take it all the same, so that a script can give it to every change.
IgnoredYes = Annotated[bool, typer.Option("--yes", "-y", hidden=True)]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why; kept in the history and the audit trail.")]
Limit = Annotated[
    int | None,
    typer.Option("--limit", metavar="N", help=f"At most this many; else {TABLE_ROWS}, or all with --json."),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gateway {version('esb-gateway')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def run_async(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)


@contextmanager
def file_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None


def read_input(name: Path | str) -> bytes:
    """A file, or stdin for `-`."""
    with file_errors(name):
        return sys.stdin.buffer.read() if str(name) == "-" else Path(name).read_bytes()
