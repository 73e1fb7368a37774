"""`gateway test`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.common import AsJson, ProjectDir, app, run_async
from gateway.cli.output import Json, print_json, printable

if TYPE_CHECKING:
    from gateway.pipeline.testing.runner import Verdict


@app.command("test")
def test_routes(
    routes: Annotated[list[str] | None, typer.Argument(metavar="ROUTE", help="Only these routes.")] = None,
    matching: Annotated[
        str, typer.Option("--case", "-k", metavar="TEXT", help="Only cases with this in their name.")
    ] = "",
    project: ProjectDir = Path(),
    as_json: AsJson = False,
) -> None:
    """Run the project's route tests, offline."""
    from gateway.pipeline.testing.runner import run_cases

    async def run_all() -> list["Verdict"]:
        return [verdict async for verdict in run_cases(project, routes or (), matching)]

    # What a hook prints is not the report.
    with contextlib.redirect_stdout(sys.stderr):
        verdicts = run_async(run_all())
    failed = sum(not verdict.passed for verdict in verdicts)
    if as_json:
        print_json({"passed": len(verdicts) - failed, "failed": failed, "cases": [*map(_as_data, verdicts)]})
    else:
        for verdict in verdicts:
            print(printable("\n".join(_as_lines(verdict))))
        print(f"\n{len(verdicts) - failed} passed, {failed} failed")
    raise typer.Exit(1 if failed else 0)


def _as_data(verdict: "Verdict") -> Json:
    failure = verdict.failure
    return {
        "route": verdict.route,
        "name": verdict.case.name,
        "file": verdict.case.place.file,
        "line": verdict.case.place.line,
        "passed": verdict.passed,
        "outcome": verdict.outcome,
        "failure": failure
        and {key: getattr(failure, key) for key in ("category", "stage", "code", "error", "detail", "place")},
        "differences": verdict.differences,
        "problems": verdict.mistakes,
    }


def _as_lines(verdict: "Verdict") -> list[str]:
    title = f"{verdict.route}: {verdict.case.name}"
    if verdict.passed:
        return [f"ok    {title}"]
    lines = list(verdict.mistakes)
    for difference in verdict.differences:
        lines += [f"{difference.key} (- expected, + actual)", *(f"  {line}" for line in difference.lines())]
    if failure := verdict.failure:
        lines.append(f"last failure: {failure.category} at stage {failure.stage}, {failure.place}")
        lines += [f"  {text}" for text in (failure.error, failure.detail) if text]
    return [f"FAIL  {title} ({verdict.case.place})", *(f"      {line}" for line in lines)]
