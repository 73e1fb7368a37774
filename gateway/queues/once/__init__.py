"""Every rule against acting twice: `idempotent: false`, `dedupe` and `verify`.

A call claims its `dedupe` key just before it goes out. One that is not safe to repeat, and has
come through a queue or table of ours, claims its envelope's id instead, since it may come twice.
A claim that is neither done nor released is a doubt, which only `verify` or an operator can end.
"""

from collections.abc import Awaitable

from gateway.config.models.route import Branch, Route
from gateway.model.failures import Failure
from gateway.model.outcome import Call, Outcome, Through
from gateway.pipeline import doubts
from gateway.queues.once.claiming import Claiming
from gateway.queues.once.exactly import SharedDatabase
from gateway.queues.once.keys import OTHER_BODY
from gateway.store import Database
from gateway.store.claims import Claims
from gateway.util.errors import InvalidInput

_NO_CALL = frozenset({doubts.IN_DOUBT, doubts.UNVERIFIED, doubts.ABSENT, OTHER_BODY})


def made_no_call(failure: Failure) -> bool:
    """Such a failure says nothing about the target's health."""
    return failure.code in _NO_CALL


class RepeatGuards:
    """One for a worker: its routes, and their versions across a reload, share one group commit."""

    def __init__(self, database: Database) -> None:
        self.claims = Claims(database)
        self._database = database
        self._targets: dict[str, SharedDatabase] = {}

    def of(self, route: Route) -> Through:
        guarded = Claiming(route, self.claims, [self._target_database(branch) for branch in route.to]).send

        def through(call: Call) -> Awaitable[Outcome]:
            if call.dedupe_key is None:
                if call.repeat_safe:
                    return call.send()
                envelope = call.envelope
                if not (envelope.id or envelope.maybe_sent) and call.verify_after is None:
                    return call.send()
            return guarded(call)

        return through

    async def close(self) -> None:
        """Once the routes have drained: record the last deliveries, and drop our connections."""
        await self.claims.flush()
        for target in self._targets.values():
            await target.database.close()

    def _target_database(self, branch: Branch) -> SharedDatabase | None:
        if branch.postgres is None:
            return None
        url = branch.postgres.url.get_secret_value()
        if url not in self._targets:
            try:
                self._targets[url] = SharedDatabase(self._database, url)
            except InvalidInput:
                return None  # the target reports its own URL
        return self._targets[url]
