"""Exactly once: with a `postgres` target in the store's own database, claim and write are one transaction.

No lease is needed and nothing is ever in doubt, because the claim is there if and only if the write is.
Messages share a transaction where they can. A group that fails is halved, until the bad one goes alone.
"""

import asyncio
import time
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
import msgspec
import structlog

from gateway.clients.sqlgroup import StatementGroup
from gateway.config.models.route import Route
from gateway.model.classify import sqlstate_category
from gateway.model.failures import Category
from gateway.model.outcome import Call, Outcome, Result, failed, held
from gateway.pipeline.doubts import verdict
from gateway.queues.once.keys import STORE_DELAY, claim_for, maybe_this_one, turned_away
from gateway.store import Connection, Database, GroupWriter
from gateway.store.claims import NEVER, NEW, Action, Claim, apply, change
from gateway.util.errors import InvalidInput, StoreUnreachable

log = structlog.get_logger()

_GROUP_TIMEOUT = 1.0
_ALONE_FOR = 10.0

# A copy of a database has the same identity row, but another name or another server.
_WHERE = "SELECT current_database(), pg_postmaster_start_time()"
_MAY_CLAIM = """
SELECT count(*) = 4 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
    unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
WHERE nspname = $1 AND relname = 'dedupe_claims'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, needed)
"""


class _Undo(Exception):
    """Rolls the transaction back."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class SharedDatabase:
    """A `postgres` target's database, which may be the store's under another URL.

    The connections are the target's own, so its statement runs as its role, and a slow one takes
    nothing from the store's pool.
    """

    def __init__(self, store: Database, url: str) -> None:
        self._store = store
        self._url = url
        self.database = Database(url, store.namespace, size=10)
        self._shared: bool | None = True if url == store.url else None
        self._asking: asyncio.Task[None] | None = None
        self._groups: GroupWriter[tuple[Call, Claim], Outcome | None] = GroupWriter(
            self._send_group, max_items=500
        )
        self._slow_until = 0.0

    async def is_the_store(self) -> bool:
        """False, too, while that cannot be told: an ordinary claim is safe with any target."""
        if self._shared is None:
            if self._asking is None or self._asking.done():
                self._asking = asyncio.create_task(self._ask())
            await asyncio.shield(self._asking)
        return bool(self._shared)

    async def _ask(self) -> None:
        try:
            same = await self.database.fetchrow(_WHERE, timeout=3) == await self._store.fetchrow(_WHERE)
            self._shared = same and await self.database.fetchval(_MAY_CLAIM, self._store.namespace)
        except (StoreUnreachable, InvalidInput):
            return
        if same and not self._shared:
            log.warning(
                "a postgres target in the gateway's database is not exactly once: "
                "grant its role USAGE on the gateway's schema and ALL on `dedupe_claims`",
                role=urlsplit(self._url).username,
            )
        if not self._shared:
            await self.database.close()

    async def send(self, route: Route, call: Call, timeout: float) -> Outcome | None:
        """None if the key has a past that only an ordinary claim can deal with."""
        branch = route.to[call.branch]
        # Only a lone statement can wait for its group; a reply must not go out for a group that is undone.
        lone = branch.for_each is None and branch.reply is None
        patient = branch.postgres is not None and branch.postgres.timeout >= _GROUP_TIMEOUT
        if lone and patient and time.monotonic() > self._slow_until:
            with suppress(StoreUnreachable, _Undo, asyncpg.PostgresError):
                if (outcome := await self._groups.submit((call, _claim(route, call)))) is not None:
                    return outcome
        return await self._send_alone(call, _claim(route, call), timeout)

    async def _send_group(self, group: list[tuple[Call, Claim]]) -> list[Outcome | None]:
        """None for each call that is to go alone."""
        if time.monotonic() > self._slow_until:
            try:
                async with self.database.transaction() as connection:
                    return await self._write_group(connection, group)
            except (StoreUnreachable, asyncpg.InterfaceError):
                # Slow statements, or rows that others have locked, do better side by side.
                self._slow_until = time.monotonic() + _ALONE_FOR
        return [None] * len(group)

    async def _write_group(
        self, connection: Connection, group: list[tuple[Call, Claim]]
    ) -> list[Outcome | None]:
        outcomes: list[Outcome | None] = [None] * len(group)
        together, sends, settled = StatementGroup(), {}, []
        async with asyncio.timeout(_GROUP_TIMEOUT):
            # The server must give up too, or it would keep the keys locked after we have left.
            await connection.execute(f"SET LOCAL statement_timeout = {int(_GROUP_TIMEOUT * 1100)}")
            known = await apply(
                self.database, connection, [change(Action.CLAIM, claim) for _, claim in group]
            )
            for index, (call, claim) in enumerate(group):
                found = known.get(claim.token, NEW)
                if found.parts or maybe_this_one(call, found):
                    raise _Undo(held())
                if found.taken:
                    sends[index] = asyncio.create_task(call.send(together))
                elif found.wait > 0:
                    outcomes[index] = turned_away(call, found)
            await asyncio.sleep(0)  # each call now adds its statement, or fails at once
            if not await together.run(connection, _GROUP_TIMEOUT):
                raise _Undo(held())
        for index, sending in sends.items():
            outcomes[index] = outcome = await sending
            # A call that failed by itself, as with a value that does not fit, wrote nothing.
            action = Action.DONE if outcome.result is Result.DELIVERED else Action.RELEASE
            settled.append(change(action, group[index][1]))
        if settled:
            await apply(self.database, connection, settled)
        return outcomes

    async def _send_alone(self, call: Call, claim: Claim, timeout: float) -> Outcome | None:
        outcome = None
        try:
            async with self.database.transaction(timeout) as connection:
                # A copy waits here until this transaction ends.
                known = await apply(self.database, connection, [change(Action.CLAIM, claim)])
                found = known.get(claim.token, NEW)
                if found.parts or maybe_this_one(call, found) or (not found.taken and found.wait <= 0):
                    raise _Undo(held())
                if (refusal := turned_away(call, found)) is not None:
                    return refusal
                outcome = await call.send(connection)
                if outcome.result is not Result.DELIVERED:
                    raise _Undo(outcome)
                await apply(self.database, connection, [change(Action.DONE, claim)])
        except _Undo as undo:
            return outcome and _without_doubt(undo.outcome)
        except (StoreUnreachable, asyncpg.InterfaceError):
            # Whether it committed, the next try will see.
            return _without_doubt(outcome) if outcome and outcome.failure else held(STORE_DELAY)
        except asyncpg.PostgresError as error:
            # A deferred constraint is checked only by the commit.
            code = error.sqlstate or ""
            return verdict(call, sqlstate_category(code), code, f"the commit failed: {type(error).__name__}")
        return outcome


def _claim(route: Route, call: Call) -> Claim:
    # Only its own transaction ever sees this lease.
    return claim_for(route, call, _ALONE_FOR, NEVER)


def _without_doubt(outcome: Outcome) -> Outcome:
    """A statement that got no answer was rolled back, so it is safe to try again."""
    if outcome.failure and outcome.failure.category is Category.UNKNOWN_OUTCOME:
        error = "the statement did not finish, and was rolled back"
        return failed(msgspec.structs.replace(outcome.failure, category=Category.TIMEOUT, error=error))
    return outcome
