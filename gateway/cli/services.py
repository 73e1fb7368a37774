"""What the commands on the services share: their filters, their connections, and a progress bar."""

import functools
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from gateway.cli.common import run_async, say
from gateway.core.errors import InvalidInput

if TYPE_CHECKING:
    from gateway.broker import Broker
    from gateway.operations.context import OperatorContext
    from gateway.pipeline import Pipeline

T = TypeVar("T")


def _option(kind: Any, metavar: str, help: str) -> Any:
    return Annotated[kind, typer.Option(metavar=metavar, help=help, show_default=False)]


_FILTERS = {
    "route": _option(list[str] | None, "NAME", "Of this route. May be repeated, like the next three."),
    "category": _option(list[str] | None, "NAME", "Of this category, such as validation."),
    "code": _option(list[str] | None, "CODE", "With this code, such as 503."),
    "group": _option(list[str] | None, "ID", "Of this cause, from `parked groups`."),
    "business_id": _option(str | None, "ID", "With this business id."),
    "message_id": _option(str | None, "ID", "With this message id."),
    "since": _option(
        str | None, "TIME", "Parked since: ISO 8601 (UTC unless it says), or an age such as 2h."
    ),
    "until": _option(str | None, "TIME", "Parked until."),
    "search": _option(str | None, "TEXT", "With this text in its ids, error, response or body."),
    "state": _option(str | None, "STATE", "parked (default), replaying, resolved, discarded or all."),
    "limit": _option(int | None, "N", "At most this many, the oldest first."),
}
Ids = Annotated[
    list[str] | None, typer.Argument(metavar="ID", help="Parked messages, by id.", show_default=False)
]


def filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the shared options. It receives them, and its `ids`, as one `given: Filter`."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        from gateway.operations.filters import Filter

        values = {name: options.pop(name) for name in ("ids", *_FILTERS)}
        command(Filter(**{name: value for name, value in values.items() if value is not None}), **options)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(name, keyword, default=None, annotation=annotation)
        for name, annotation in {"ids": Ids, **_FILTERS}.items()
    ]
    parameters += [
        own.replace(kind=keyword) for own in list(inspect.signature(command).parameters.values())[1:]
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def with_store(project: Path, work: Callable[["OperatorContext"], Awaitable[T]]) -> T:
    from gateway.config import service_urls
    from gateway.config.store_settings import read_store_settings
    from gateway.operations.context import OperatorContext
    from gateway.store import Database, migrate
    from gateway.store.audit import local_actor
    from gateway.store.database import NotMigrated

    namespace, max_body, sensitive = read_store_settings(project)

    async def run() -> T:
        database = Database(service_urls(project).database, namespace)
        ctx = OperatorContext(database, local_actor(), sensitive, max_body)
        try:
            return await work(ctx)
        except NotMigrated:
            # In the wrong folder, an empty store of the default namespace would look like good news.
            if not (project / "routes").is_dir():
                raise InvalidInput(
                    f"{project.resolve()} has no routes/ folder, and PostgreSQL at {database.address} has no "
                    f"tables of the namespace `{namespace}`. Name the project's folder with --project."
                ) from None
            await migrate(database)
            say(f"note: made the tables of the namespace `{namespace}` in PostgreSQL at {database.address}.")
            return await work(ctx)
        finally:
            await database.close()

    return run_async(run())


def broker_of(project: Path) -> "Broker":
    from gateway.broker import Broker
    from gateway.config import service_urls
    from gateway.config.store_settings import read_store_settings
    from gateway.telemetry.logs import configure_logging

    configure_logging()  # or what a connection logs would land among the data on stdout
    return Broker(service_urls(project).amqp, read_store_settings(project).namespace)


@asynccontextmanager
async def pipelines_of(directory: Path) -> AsyncIterator[dict[str, "Pipeline"]]:
    """The project's routes, for work that calls no target, and so may lack the targets' secrets."""
    from gateway.clients import Clients
    from gateway.config import ProjectInvalid, load_project
    from gateway.pipeline import compile_project

    try:
        project = load_project(directory)
    except ProjectInvalid:
        project = load_project(directory, lenient=True)
        say("warning: some of the project's variables or secret files are missing here, and have stand-ins.")
    clients = Clients(lambda name: _NoPublisher())
    try:
        yield compile_project(project, clients)
    finally:
        await clients.close()


class _NoPublisher:
    async def publish(self, exchange: str, routing_key: str, raw_properties: bytes, body: bytes) -> None:
        raise RuntimeError("this command publishes nothing")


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


@contextmanager
def file_errors(path: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None


def messages(count: int) -> str:
    return f"{count:,} message{'' if count == 1 else 's'}"


def brief(text: object, width: int = 100) -> str:
    line = " ".join(str(text or "").split())
    return line if len(line) <= width else line[: width - 1] + "…"
