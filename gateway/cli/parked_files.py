"""`gateway parked edit`, `export` and `import`."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import typer

from gateway.cli.common import AsJson, ProjectDir, Yes, confirm, print_json, printable, say, to_paste
from gateway.cli.parked import Reason, parked
from gateway.cli.services import (
    broker_of,
    file_errors,
    filtered,
    messages,
    pipelines_of,
    progress_bar,
    with_store,
)
from gateway.core.errors import InvalidInput

if TYPE_CHECKING:
    from gateway.operations.context import OperatorContext
    from gateway.operations.filters import Filter


def _read(name: str) -> bytes:
    with file_errors(name):
        return sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()


@parked.command()
def edit(
    id: Annotated[str, typer.Argument(metavar="ID")],
    file: Annotated[
        str | None, typer.Option("--file", metavar="FILE", help="The new body; - is stdin.")
    ] = None,
    patch: Annotated[
        str | None, typer.Option("--patch", metavar="JSON|FILE", help="A JSON patch (RFC 6902), or its file.")
    ] = None,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="Refuse unless the message is still at this `version`.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Save it even if the route would refuse it.")
    ] = False,
    reason: Reason = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Mend a message's body: in $EDITOR, from a file, or by a patch. The original is kept."""
    from gateway.operations import edits
    from gateway.operations.parked import show

    body = None if file is None else _read(file)
    steps = None
    if patch is not None:
        steps = os.fsencode(patch) if patch.lstrip().startswith(("[", "{")) else _read(patch)

    async def work(ctx: "OperatorContext") -> tuple[dict[str, Any], dict[str, Any]]:
        before = await show(ctx, id)
        based_on = before["version"] if version is None else version
        async with pipelines_of(project) as pipelines:

            async def save(body: bytes | None) -> tuple[dict[str, Any], dict[str, Any]]:
                return before, await edits.edit(
                    ctx, pipelines, id, body=body, patch=steps, version=based_on, force=force, reason=reason
                )

            if file is not None or patch is not None:
                return await save(body)
            text = opened = edits.editable_text(before).encode()
            while (text := _in_editor(text, before["body_format"])) != opened:
                try:
                    return await save(text)
                except InvalidInput as error:
                    if not sys.stdin.isatty():
                        raise
                    say(printable(error))
                    typer.confirm("Edit again?", default=True, abort=True, err=True)
            return before, before

    try:
        before, after = with_store(project, work)
    except edits.StillFails as error:
        raise InvalidInput(f"{printable(error)}\nMend that, or add --force to save it as it is.") from None
    if as_json:
        print_json(after)
    elif after["revision"] == before["revision"]:
        print("Nothing was changed.")
    else:
        replay = to_paste(f"replay {after['id']}", project)
        print(f"Saved as revision {after['revision']}. To send it: {replay}")


def _in_editor(text: bytes, kind: str) -> bytes:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("vi" if sys.stdin.isatty() else None)
    if editor is None:
        raise InvalidInput("there is no terminal and no $EDITOR: give --file or --patch")
    with tempfile.TemporaryDirectory(prefix="gateway-") as folder:
        path = Path(folder) / f"body.{kind if kind in ('json', 'xml') else 'txt'}"
        path.write_bytes(text)
        if subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True):
            raise InvalidInput(f"the editor `{editor}` failed, so nothing was changed")
        return _read(str(path))


@contextmanager
def _private_file(path: Path) -> Iterator[BinaryIO]:
    """Only its owner can read it, and it takes its name only once it is whole."""
    with file_errors(path):
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        descriptor, name = tempfile.mkstemp(dir=path.resolve().parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(name).replace(path.resolve())
        finally:
            Path(name).unlink(missing_ok=True)


@parked.command()
@filtered
def export(
    given: "Filter",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Where to write; else stdout.")
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="jsonl|csv", help="By default jsonl, or csv for a FILE named so.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="The same as --format csv.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With a FILE, print the count as JSON.")] = False,
    project: ProjectDir = Path(),
) -> None:
    """Write whole, unmasked messages as JSON Lines, or a masked report as CSV. Audited."""
    from gateway.operations import exports, filters

    format = format or ("csv" if csv or (output and output.suffix.lower() == ".csv") else "jsonl")
    if format not in ("jsonl", "csv"):
        raise InvalidInput(f"format: there is no `{format}`. Choose from: jsonl, csv")

    path = None if str(output) == "-" else output

    async def work(ctx: "OperatorContext") -> int:
        chosen = await filters.select(ctx, given)
        done = 0
        place = _private_file(path) if path else nullcontext(sys.stdout.buffer)
        with place as file, progress_bar("export") as progress:
            async for count, data in (exports.export_csv if format == "csv" else exports.export_lines)(
                ctx, chosen
            ):
                file.write(data)
                progress(done := done + count)
            file.flush()
        return done

    count = with_store(project, work)
    if as_json and path:
        print_json({"exported": count, "file": str(path)})
    else:
        say(f"Exported {messages(count)}.")


@parked.command("import")
def import_(
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="An export; - is stdin.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Instead, empty this dead-letter queue into the store.")
    ] = None,
    route: Annotated[
        str | None, typer.Option(metavar="NAME", help="The route of the queue's messages; else by x-death.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
    project: ProjectDir = Path(),
) -> None:
    """Add messages from an export, or adopt a RabbitMQ dead-letter queue. Nothing is added twice."""
    from gateway.store import migrate

    if (file is None) == (queue is None) or (route and not queue):
        raise InvalidInput("give either a FILE, or --queue NAME with an optional --route")

    async def from_file(ctx: "OperatorContext") -> dict[str, Any]:
        from gateway.operations.exports import import_lines

        assert file is not None
        with (
            file_errors(file),
            nullcontext(sys.stdin.buffer) if file == "-" else Path(file).open("rb") as lines,
        ):
            await migrate(ctx.database)
            with progress_bar("import") as progress:
                return await import_lines(ctx, lines, progress)

    async def from_queue(ctx: "OperatorContext") -> dict[str, Any]:
        from gateway.operations.dead_letters import import_queue

        assert queue is not None
        async with pipelines_of(project) as pipelines, broker_of(project) as broker:
            if depth := await broker.topology.depth(queue):
                confirm(f"Move {messages(depth)} from the queue `{queue}` into the parking store?", yes)
            await migrate(ctx.database)
            with progress_bar("import", depth) as progress:
                return await import_queue(ctx, broker, pipelines, queue, route, progress)

    report = with_store(project, from_queue if file is None else from_file)
    if as_json:
        print_json(report)
    else:
        known = f" {report['already_there']:,} were already there." if report.get("already_there") else ""
        print(f"Imported {messages(report['imported'])}.{known}")
    if report.get("damaged"):
        for problem in report["problems"]:
            say(printable(f"{file}: line {problem['line']}: {problem['problem']}"))
        raise InvalidInput(f"damaged lines were left out: {report['damaged']:,}. Mend them and import again.")
