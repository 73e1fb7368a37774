"""`gateway incidents`: list, show, acknowledge and silence them, and send a test alert."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.common import AsJson, Limit, ProjectDir, app, run_async
from gateway.cli.output import Json, print_json, print_page, print_table, printable, rows_wanted
from gateway.cli.services import with_store
from gateway.util.errors import InvalidInput

incidents = typer.Typer(rich_markup_mode=None)
app.add_typer(incidents, name="incidents")

IncidentId = Annotated[str, typer.Argument(metavar="ID", help="An incident's id, or the start of it.")]
StateOption = Annotated[str, typer.Option("--state", metavar="STATE", help="open, resolved or all.")]


class Level(StrEnum):
    info = "info"
    warning = "warning"
    error = "error"
    critical = "critical"


@incidents.callback(invoke_without_command=True)
def _default(
    context: typer.Context,
    state: StateOption = "all",
    limit: Limit = None,
    project: ProjectDir = Path(),
    as_json: AsJson = False,
) -> None:
    """List incidents, the open ones first; or show, acknowledge or silence one."""
    if context.invoked_subcommand is None:
        list_(state, limit, project, as_json)
    else:
        # Options written before the subcommand count for it too.
        given = {"state": state, "limit": limit, "project": project, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: given}


@incidents.command("list")
def list_(
    state: StateOption = "all", limit: Limit = None, project: ProjectDir = Path(), as_json: AsJson = False
) -> None:
    """List incidents: the open ones first, then the newest."""
    from gateway.operations.incidents import recent

    found = with_store(project, lambda ctx: recent(ctx, state, rows_wanted(limit, as_json)))
    if as_json:
        print_json(found.items)
    else:
        columns = ("id", "state", "level", "started", "lasted", "affected", "what")
        none = "There are no incidents." if state == "all" else f"There are no {state} incidents."
        print_page(found, columns, _row, if_empty=none)


def _row(incident: Json) -> list[str]:
    from gateway.model.alerts import duration

    return [
        incident["id"],
        _state(incident),
        incident["level"],
        incident["started_at"],
        duration(incident["duration"]),
        f"{incident['counts']['affected']:,}",
        incident["title"],
    ]


def _state(incident: Json) -> str:
    flags = [flag for flag in ("acknowledged", "silenced") if incident[flag + "_by"]]
    return ", ".join([incident["state"], *flags]) if incident["state"] == "open" else "resolved"


def _report(incident: Json, as_json: bool, text: str) -> None:
    if as_json:
        print_json(incident)
    else:
        print(printable(text))


@incidents.command()
def show(incident: IncidentId, project: ProjectDir = Path(), as_json: AsJson = False) -> None:
    """Show an incident, and which alerts went to which channel."""
    from gateway.operations import incidents as operations

    found = with_store(project, lambda ctx: operations.show(ctx, incident))
    _report(found, as_json, _in_full(found))


def _in_full(incident: Json) -> str:
    from gateway.alerting.wording import lines

    out = [f"{incident['title']} ({incident['level']}, {_state(incident)})", *lines(incident)[:-1]]
    if incident["acknowledged_by"]:
        out.append(f"Acknowledged by {incident['acknowledged_by']} at {incident['acknowledged_at']}")
    if incident["silenced_by"]:
        out.append(f"Silenced by {incident['silenced_by']} until {incident['silenced_until']}")
    for alert in incident["alerts"]:
        why = f" ({alert['error']}; tries: {alert['attempts']})" if alert["error"] else ""
        out.append(f"Alert `{alert['event']}` to {alert['channel']}: {alert['state']}{why}")
    return "\n".join(out)


@incidents.command()
def ack(incident: IncidentId, project: ProjectDir = Path(), as_json: AsJson = False) -> None:
    """Say that you are on it. It then neither escalates nor reminds."""
    from gateway.operations.incidents import acknowledge

    found = with_store(project, lambda ctx: acknowledge(ctx, incident))
    _report(found, as_json, f"Incident {found['id']} is acknowledged by {found['acknowledged_by']}.")


@incidents.command()
def silence(
    incident: IncidentId,
    for_: Annotated[
        str, typer.Option("--for", metavar="DURATION", help="How long; 0 ends a silence.")
    ] = "1h",
    project: ProjectDir = Path(),
    as_json: AsJson = False,
) -> None:
    """Send nothing but a recovery notice about this cause for a time, even if it comes again."""
    from gateway.config.units import parse_duration
    from gateway.expressions import Invalid
    from gateway.operations import incidents as operations

    try:
        seconds = parse_duration(for_)
    except Invalid:
        raise InvalidInput(f"--for {for_!r} is not a duration; write one such as 30m or 2h") from None
    found = with_store(project, lambda ctx: operations.silence(ctx, incident, seconds))
    how = f"silenced until {found['silenced_until']}" if seconds else "no longer silenced"
    _report(found, as_json, f"Incident {found['id']} is {how}.")


@incidents.command("test")
def send_test(
    channels: Annotated[
        list[str] | None, typer.Argument(metavar="CHANNEL", help="Only these.", show_default=False)
    ] = None,
    level: Annotated[Level, typer.Option(help="The level of the alert.")] = Level.info,
    project: ProjectDir = Path(),
    as_json: AsJson = False,
) -> None:
    """Send a test alert to each channel, whatever its min_level."""
    from gateway.config import load_settings
    from gateway.operations.incidents import send_test_alert

    settings = load_settings(project, only=("namespace", "alerts"))
    results = run_async(send_test_alert(settings.alerts, settings.namespace, channels or [], level.value))
    if as_json:
        print_json(results)
    else:
        print_table(("channel", "result"), [(r["channel"], r["error"] or "sent") for r in results])
    if not all(result["sent"] for result in results):
        raise typer.Exit(1)
