"""Lets many messages' statements share a transaction that the caller holds, and a round trip."""

import asyncio
from collections import defaultdict
from typing import Any

import asyncpg

from gateway.clients.calls import BUSY, CallError, Rows
from gateway.clients.sqlrun import Runner
from gateway.model.failures import Category

Pending = asyncio.Future[Rows | CallError]


class StatementGroup:
    """Given to each call in place of a connection. Once all have added their statement, `run` runs them."""

    def __init__(self) -> None:
        self._added: defaultdict[Runner, list[tuple[dict[str, Any], Pending]]] = defaultdict(list)

    def add(self, runner: Runner, values: dict[str, Any]) -> Pending:
        pending: Pending = asyncio.get_running_loop().create_future()
        self._added[runner].append((values, pending))
        return pending

    async def run(self, connection: Any, timeout: float) -> bool:
        """False if a statement failed: the caller rolls back, and no call's outcome counts."""
        try:
            for runner, added in self._added.items():
                results = await runner.run(connection, [values for values, _ in added], lambda: timeout)
                for (_, pending), result in zip(added, results, strict=True):
                    pending.set_result(result)
        except (CallError, asyncpg.PostgresError):
            return False
        finally:
            for added in self._added.values():
                for _, pending in added:
                    if not pending.done():
                        pending.set_result(CallError(Category.UNAVAILABLE, BUSY, "its group was rolled back"))
        return True
