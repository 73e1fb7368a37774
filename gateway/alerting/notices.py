"""Who hears what of an open incident, and when."""

from collections.abc import Mapping, Sequence

from gateway.model.alerts import Event, Kind, Level, Listener, Rules, rank
from gateway.model.incident import Incident, Notice

# These ask for another action than the one that the first alert gave, so they do not wait for a reminder.
_NEWS = frozenset({Kind.MASS_FAILURE, Kind.UNKNOWN_OUTCOME})


def hears(listener: Listener, level: Level, escalated: bool = False) -> bool:
    return rank(level) >= rank(listener.min_level) and (escalated or not listener.escalation)


def tell(
    incident: Incident,
    due: Mapping[Kind, Level],
    rules: Sequence[Rules],
    listeners: Sequence[Listener],
    now: float,
) -> list[Notice]:
    if incident.state == "resolved":
        return [Notice(incident, "resolved", channel) for channel in incident.heard]

    level = max([incident.level, *due.values()], key=rank)
    graver, incident.level = level != incident.level, level
    if incident.silenced(now):
        return []
    news = _NEWS & due.keys() - set(incident.told) and not incident.down_seconds
    incident.told = sorted({*incident.told, *due})
    if rank(level) >= rank("error"):
        incident.calling_since = incident.calling_since or now

    event: Event | None = None
    # While it is only waiting out `resolve_after`, nobody needs waking.
    pressing = not incident.acknowledged_at and (
        bool(due) or incident.needs_person or incident.troubled_at >= now
    )
    overdue = incident.calling_since and now - incident.calling_since >= min(r.escalate_after for r in rules)
    if pressing and overdue and not incident.escalated_at and incident.notified_at:
        incident.escalated_at, incident.level = now, "critical"
        event = "escalated"
    elif graver:
        event = "escalated"
    elif news or (pressing and now - incident.notified_at >= min(r.remind_after for r in rules)):
        event = "reminder"

    notices = [Notice(incident, event, channel) for channel in incident.heard] if event else []
    escalated = bool(incident.escalated_at)
    first_event: Event = "escalated" if incident.escalated_at == now else "opened"
    for listener in listeners:
        if listener.name not in incident.heard and hears(listener, incident.level, escalated):
            incident.heard.append(listener.name)
            notices.append(Notice(incident, first_event, listener.name))
    if event or not incident.notified_at:
        incident.notified_at = now
    return notices
