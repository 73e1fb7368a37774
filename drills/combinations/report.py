"""A violation in words: its route, and what happened to its message among which faults."""

import time
from collections.abc import Mapping

from drills.combinations.ledger import History, Violation, message_of, route_of
from drills.combinations.routes import Route

_LINES = 30


def clock(at: float) -> str:
    """In UTC, as the workers' logs are."""
    return f"{time.strftime('%X', time.gmtime(at))}.{int(at % 1 * 1000):03}"


def account(violation: Violation, routes: Mapping[str, Route], history: History) -> str:
    own = message_of(violation.name)
    messages = {own, *violation.others}
    events = [
        (
            p.at,
            p.message,
            f"published{' again' * p.copy}, {len(p.names)} calls{', no confirm' * (not p.confirmed)}",
        )
        for p in history.publishes
    ]
    events += [
        (c.at, c.name, f"call {c.worker} {c.answer} {c.key and f'key {c.key[-12:]}'}") for c in history.calls
    ]
    events += [(reply.at, reply.name, "reply") for reply in history.replies]
    events += [
        (
            a.at,
            a.message,
            f"operator: {a.what}, {a.category} row {a.row[:8]}" + f", {len(a.found)} found" * bool(a.found),
        )
        for a in history.actions
    ]
    events = sorted(event for event in events if message_of(event[1]) in messages)
    first, last = (events[0][0], events[-1][0]) if events else (0, 0)
    if len(events) > _LINES:  # keep what is near the call in question, and all that is not an item's
        marks = [place for place, event in enumerate(events) if event[1] == violation.name] or [len(events)]
        near = {place + step for place in marks[:8] for step in range(-4, 5)}
        events = [event for place, event in enumerate(events) if place in near or "." not in event[1]]
    lines = [(at, f"{name:<12}{text}".rstrip()) for at, name, text in events]
    lines += [
        (spell.at, f"FAULT {spell.name}, until {clock(spell.until)}")
        for spell in history.spells
        if spell.at <= last + 5 and spell.until >= first - 2
    ]
    head = f"{violation.kind}: {violation.name}: {violation.detail}\n  route {routes.get(route_of(own))}"
    return "\n".join([head, *(f"    {clock(at)}  {text}" for at, text in sorted(lines))])
