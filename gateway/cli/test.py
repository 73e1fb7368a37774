"""`gateway test`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli.common import AsJson, ProjectDir, app, run_async
from gateway.cli.output import Json, print_json, printable

if TYPE_CHECKING:
    from gateway.pipeline.testing.runner import CaseResult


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

    async def run_all() -> list["CaseResult"]:
        return [result async for result in run_cases(project, routes or (), matching)]

    # What a hook prints is not the report.
    with contextlib.redirect_stdout(sys.stderr):
        results = run_async(run_all())
    failed = sum(not result.passed for result in results)
    if as_json:
        print_json({"passed": len(results) - failed, "failed": failed, "cases": [*map(_as_data, results)]})
    else:
        for result in results:
            print(printable("\n".join(_as_lines(result))))
        print(f"\n{len(results) - failed} passed, {failed} failed")
    raise typer.Exit(1 if failed else 0)


def _as_data(result: "CaseResult") -> Json:
    failure = result.failure
    return {
        "route": result.route,
        "name": result.case.name,
        "file": result.case.place.file,
        "line": result.case.place.line,
        "passed": result.passed,
        "outcome": result.outcome,
        "failure": failure
        and {key: getattr(failure, key) for key in ("category", "stage", "code", "error", "detail", "place")},
        "differences": result.differences,
        "problems": result.mistakes,
    }


def _as_lines(result: "CaseResult") -> list[str]:
    title = f"{result.route}: {result.case.name}"
    if result.passed:
        return [f"ok    {title}"]
    lines = list(result.mistakes)
    for difference in result.differences:
        lines += [f"{difference.key} (- expected, + actual)", *(f"  {line}" for line in difference.lines())]
    if failure := result.failure:
        lines.append(f"last failure: {failure.category} at stage {failure.stage}, {failure.place}")
        lines += [f"  {text}" for text in (failure.error, failure.detail) if text]
    return [f"FAIL  {title} ({result.case.place})", *(f"      {line}" for line in lines)]
