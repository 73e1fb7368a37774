"""`gateway doctor`."""

import time
from pathlib import Path

import typer

from gateway.cli.common import AsJson, ProjectDir, app, run_async
from gateway.cli.output import print_json, printable, with_fixes
from gateway.util.errors import Unreachable


@app.command()
def doctor(project: ProjectDir = Path(), as_json: AsJson = False) -> None:
    """Check connections, versions, permissions, migrations, certificates and queue settings."""
    from gateway.amqp import Broker
    from gateway.config import load_project, service_urls
    from gateway.operations.doctor import examine
    from gateway.store import Database
    from gateway.telemetry.logs import configure_logging

    configure_logging()
    loaded, urls = load_project(project, lenient=True), service_urls(project)
    namespace = loaded.settings.namespace
    findings = run_async(
        examine(loaded, Broker(urls.amqp, namespace), Database(urls.database, namespace), time.time())
    )
    if as_json:
        print_json(with_fixes(findings))
    else:
        for finding in findings:
            print(printable(f"{finding.level:<12}{finding.subject}: {finding.text}"))
            if finding.fix:
                print(printable(f"{'':<12}fix: {finding.fix}"))
    levels = {finding.level for finding in findings}
    raise typer.Exit(Unreachable.exit_code if "unreachable" in levels else int("problem" in levels))
