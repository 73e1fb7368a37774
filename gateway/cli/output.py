"""What commands print and ask. Data goes to stdout, and all else to stderr."""

import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from gateway.util.errors import InvalidInput

if TYPE_CHECKING:
    from gateway.operations.paging import Page

Json = dict[str, Any]
TABLE_ROWS = 50


def say(text: str) -> None:
    """For progress and remarks."""
    print(text, file=sys.stderr)


def to_paste(command: str, project: Path) -> str:
    """A command to suggest, which works from where this one was run."""
    return f"gateway {command}" + ("" if project == Path() else f" --project {shlex.quote(str(project))}")


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InvalidInput(f"{question} Nothing was changed: there is no terminal to ask on, so add --yes.")
    ask(question)


def ask(question: str, *, default: bool = False) -> None:
    """Ends the command unless the answer is yes."""
    with interruptible():
        typer.confirm(question, default=default, abort=True, err=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """For reading stdin in a coroutine, where asyncio would put Ctrl-C off until the read returns."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def brief(text: object, width: int = 100) -> str:
    line = " ".join(str(text or "").split())
    return line if len(line) <= width else line[: width - 1] + "…"


def print_json(data: Any) -> None:
    from gateway.model import jsontext

    sys.stdout.buffer.write(jsontext.dumps(data, indent=True) + b"\n")
    sys.stdout.flush()


def printable(value: object) -> str:
    """A producer's text must not steer the terminal, so control characters are spelled out."""
    text = "" if value is None else str(value)
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.upper(), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Into a pipe a row stays one line, for grep.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def rows_wanted(limit: int | None, as_json: bool) -> int | None:
    """A table is cut to what a person can read. A script gets all, unless it asks for less."""
    return TABLE_ROWS if limit is None and not as_json else limit


def print_page(
    page: "Page", columns: Sequence[str], row: Callable[[Json], Sequence[object]], *, if_empty: str
) -> None:
    """A table that says so when it is cut."""
    if not page.items:
        say(if_empty)
        return
    print_table(columns, map(row, page.items))
    if page.next_cursor:
        say(f"Only the first {len(page.items):,} are listed. Add --limit N, or --json for all.")


@contextmanager
def progress_bar(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """On a terminal only. Gives a function that takes the number done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda done: bar.update(task, completed=done)


def with_fixes(problems: Iterable[Any]) -> list[dict[str, Any]]:
    """As JSON objects, where the documented name of `fix` is `mend`."""
    return [{"mend" if key == "fix" else key: value for key, value in vars(it).items()} for it in problems]
