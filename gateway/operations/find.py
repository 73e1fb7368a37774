"""Answers "where is order 12345?", by its business, message or correlation id."""

from collections.abc import Awaitable, Callable

from gateway.core.envelope import unpack_context
from gateway.core.errors import InvalidInput
from gateway.operations.context import OperatorContext, map_views
from gateway.store import selection
from gateway.store.rows import id_column
from gateway.views import Json, View, iso

MOST = 200  # from each place, for a person

_COLUMNS = ("business_id", "message_id", "correlation_id")
_PARKED = " UNION ".join(
    f"(SELECT seq FROM (SELECT seq FROM {{schema}}.parked WHERE {column} = $1 OFFSET 0) p "
    "ORDER BY 1 DESC LIMIT $2)"
    for column in ("id", *_COLUMNS)
)
_JOURNAL = " UNION ".join(
    f"(SELECT ctid, * FROM {{schema}}.journal WHERE {column} = $1 ORDER BY at DESC LIMIT $2)"
    for column in _COLUMNS
)
_ORDERED = (
    "SELECT m.*, k.route, k.parked_id FROM ("
    + " UNION ".join(
        "(SELECT key, position, message_id, business_id, correlation_id, context "
        f'FROM {{schema}}.ordered_messages WHERE {column} COLLATE "C" = $1 LIMIT $2)'
        for column in _COLUMNS
    )
    + ") m JOIN {schema}.ordered_keys k USING (key)"
)


def sighting(state: str, route: str, at: str | None, ids: Json, detail: str, **more: object) -> Json:
    """`id` is set for what is in the parking store."""
    named = {column: ids[column] for column in _COLUMNS}
    return {"state": state, "route": route, "at": at, "id": None, **named, "detail": detail, **more}


async def _parked(ctx: OperatorContext, id: str, most: int | None) -> list[Json]:
    seqs = [row[0] for row in await ctx.database.fetch(_PARKED, id, most)]
    viewer = await ctx.viewer()
    found = []
    async for batch in selection.load(ctx.database, seqs):
        for item in await map_views(viewer, batch, View.summary):
            more = {key: item[key] for key in ("id", "attempts", "category")}
            at = item["closed_at"] or item["parked_at"]
            detail = "delivered by a replay" if item["state"] == "resolved" else item["error"]
            found.append(sighting(item["state"], item["route"], at, item, detail, **more))
    return found


async def _ordered(ctx: OperatorContext, id: str, most: int | None) -> list[Json]:
    found = []
    for row in await ctx.database.fetch(_ORDERED, id, most):
        envelope = unpack_context(row["context"], b"", b"")
        if row["parked_id"]:
            state, detail = "held", f"its key is held by the parked message {row['parked_id']}"
        elif envelope.history:
            state, detail = "retrying", f"next try at {iso(envelope.due_at)}"
        else:
            state, detail = "waiting", "for its key's turn"
        at = iso(envelope.last_attempt_at or envelope.first_seen_at)
        more = {"attempts": envelope.attempts, "held_by": row["parked_id"]}
        found.append(sighting(state, row["route"], at, row, detail, **more))
    return found


async def _journal(ctx: OperatorContext, id: str, most: int | None) -> list[Json]:
    return [
        sighting(
            row["outcome"],
            row["route"],
            iso(row["at"]),
            row,
            f"next try at {iso(row['due_at'])}: {row['error'] or 'it was held back'}"
            if row["due_at"]
            else "",
            attempts=row["attempts"],
            due_at=iso(row["due_at"]),
        )
        for row in await ctx.database.fetch(_JOURNAL, id, most)
    ]


# Each gets the id as it is indexed, and gives sightings.
_PLACES: list[Callable[[OperatorContext, str, int | None], Awaitable[list[Json]]]] = [
    _parked,
    _ordered,
    _journal,
]


async def find(ctx: OperatorContext, id: str, most: int | None = MOST) -> list[Json]:
    """Each message with that id, the latest first."""
    if not (key := id_column(id)):
        raise InvalidInput("the id to find is empty")
    found = [item for place in _PLACES for item in await place(ctx, key, most)]
    # A retry is old news once the message has been heard of again.
    latest, seen = [], set()
    for item in sorted(found, key=lambda item: (item["at"], item["state"] != "retrying"), reverse=True):
        message = (item["route"], item["message_id"], item["business_id"])
        if item["state"] != "retrying" or message not in seen:
            latest.append(item)
        seen.add(message)
    return latest
